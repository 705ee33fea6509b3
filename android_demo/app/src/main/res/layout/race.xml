<?xml version="1.0" encoding="utf-8"?>
<LinearLayout xmlns:android="http://schemas.android.com/apk/res/android"
    style="@style/Column"
    android:paddingTop="16dp">

    <LinearLayout style="@style/Row">

        <TextView android:id="@+id/race_backend" style="@style/Heading" android:layout_width="0dp" android:layout_weight="1" />

        <TextView
            android:id="@+id/verdict"
            android:layout_width="wrap_content"
            android:layout_height="wrap_content"
            android:textAppearance="?attr/textAppearanceTitleMedium" />
    </LinearLayout>

    <LinearLayout android:id="@+id/times" style="@style/Column" />

    <dev.pocketrank.demo.IntervalChart
        android:id="@+id/chart"
        style="@style/Column"
        android:layout_height="56dp"
        android:layout_marginTop="12dp"
        android:importantForAccessibility="no" />

    <TextView android:id="@+id/remark" style="@style/Note" android:textIsSelectable="true" />
</LinearLayout>
