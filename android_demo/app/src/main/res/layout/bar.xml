<?xml version="1.0" encoding="utf-8"?>
<LinearLayout xmlns:android="http://schemas.android.com/apk/res/android"
    xmlns:app="http://schemas.android.com/apk/res-auto"
    style="@style/Row"
    android:layout_marginTop="8dp"
    android:screenReaderFocusable="true">

    <TextView
        android:id="@+id/label"
        style="@style/Note"
        android:layout_width="0dp"
        android:layout_weight="1"
        android:ellipsize="end"
        android:maxLines="1"
        android:textColor="?attr/colorOnSurface" />

    <com.google.android.material.progressindicator.LinearProgressIndicator
        android:id="@+id/bar"
        android:layout_width="0dp"
        android:layout_height="wrap_content"
        android:layout_marginStart="8dp"
        android:layout_weight="1.2"
        android:importantForAccessibility="no"
        android:max="1000"
        android:saveEnabled="false"
        app:indicatorTrackGapSize="0dp"
        app:trackColor="@color/track"
        app:trackCornerRadius="5dp"
        app:trackStopIndicatorSize="0dp"
        app:trackThickness="10dp" />

    <TextView
        android:id="@+id/value"
        style="@style/Note"
        android:layout_width="wrap_content"
        android:fontFeatureSettings="tnum"
        android:gravity="end"
        android:minWidth="64sp" />
</LinearLayout>
