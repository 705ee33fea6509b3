<?xml version="1.0" encoding="utf-8"?>
<resources>
    <string name="app_name">pocketrank demo</string>
    <string name="pick">Classify a photo</string>
    <string name="photo">The picked photo</string>
    <string name="race">Race against dense</string>
    <string name="share">Share results</string>
    <string name="working">Working…</string>
    <string name="no_bundle">This project holds no model. Make one that does with: pocketrank app android BUNDLE --out DIR</string>
</resources>
