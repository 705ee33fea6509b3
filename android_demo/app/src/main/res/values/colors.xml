<?xml version="1.0" encoding="utf-8"?>
<resources>
    <color name="brand">#00696E</color>
    <color name="primary">#00696E</color>
    <color name="on_primary">#FFFFFF</color>
    <color name="secondary_container">#C6EAEC</color>
    <color name="on_secondary_container">#002022</color>
    <color name="surface">#EFF5F5</color>
    <color name="card">#FFFFFF</color>
    <color name="track">#DDE4E4</color>
    <color name="on_surface">#161D1D</color>
    <color name="on_surface_variant">#3F4949</color>
    <color name="outline">#6F7979</color>
    <color name="outline_variant">#BEC8C9</color>
</resources>
