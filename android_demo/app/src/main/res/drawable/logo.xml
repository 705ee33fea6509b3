<?xml version="1.0" encoding="utf-8"?>
<!-- A matrix as a tall factor and a wide one. -->
<vector xmlns:android="http://schemas.android.com/apk/res/android"
    android:width="108dp" android:height="108dp" android:viewportWidth="108" android:viewportHeight="108">
    <path android:fillColor="#FFFFFF" android:pathData="M34,48h10v26h-10z M48,34h26v10h-26z" />
    <path android:fillAlpha="0.4" android:fillColor="#FFFFFF" android:pathData="M48,48h26v26h-26z" />
</vector>
