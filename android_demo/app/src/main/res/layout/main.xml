<?xml version="1.0" encoding="utf-8"?>
<ScrollView xmlns:android="http://schemas.android.com/apk/res/android"
    android:layout_width="match_parent"
    android:layout_height="match_parent"
    android:fitsSystemWindows="true"
    android:keepScreenOn="true">

    <LinearLayout
        android:layout_width="match_parent"
        android:layout_height="wrap_content"
        android:orientation="vertical"
        android:padding="16dp">

        <TextView android:id="@+id/title" style="@style/Row" android:textSize="24sp" />

        <Spinner android:id="@+id/backend" style="@style/Row" android:minHeight="48dp" />

        <TextView android:id="@+id/status" style="@style/Row" />

        <Button android:id="@+id/race" style="@style/Row" android:text="@string/race" android:visibility="gone" />

        <TextView android:id="@+id/results" style="@style/Row" android:textIsSelectable="true" />

        <Button android:id="@+id/share" style="@style/Row" android:text="@string/share" android:visibility="gone" />

        <Button android:id="@+id/pick" style="@style/Row" android:text="@string/pick" android:visibility="gone" />

        <ImageView
            android:id="@+id/photo"
            style="@style/Row"
            android:adjustViewBounds="true"
            android:contentDescription="@string/photo"
            android:maxHeight="280dp" />

        <TextView android:id="@+id/guesses" style="@style/Row" android:textSize="18sp" />
    </LinearLayout>
</ScrollView>
