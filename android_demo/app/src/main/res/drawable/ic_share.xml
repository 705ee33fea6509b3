<?xml version="1.0" encoding="utf-8"?>
<vector xmlns:android="http://schemas.android.com/apk/res/android"
    android:width="24dp" android:height="24dp" android:viewportWidth="24" android:viewportHeight="24">
    <path
        android:pathData="M12,15v-11 M8,8l4,-4l4,4 M5,13v5a2,2 0,0 0,2 2h10a2,2 0,0 0,2 -2v-5"
        android:strokeColor="#000000" android:strokeLineCap="round" android:strokeLineJoin="round" android:strokeWidth="2" />
</vector>
