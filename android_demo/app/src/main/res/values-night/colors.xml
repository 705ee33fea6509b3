<?xml version="1.0" encoding="utf-8"?>
<resources>
    <color name="primary">#80D4DA</color>
    <color name="on_primary">#003739</color>
    <color name="secondary_container">#324B4D</color>
    <color name="on_secondary_container">#CCE8E9</color>
    <color name="surface">#0E1415</color>
    <color name="card">#1A2121</color>
    <color name="track">#303637</color>
    <color name="on_surface">#DDE4E4</color>
    <color name="on_surface_variant">#BEC8C9</color>
    <color name="outline">#899393</color>
    <color name="outline_variant">#3F4949</color>
</resources>
