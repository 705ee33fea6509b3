<?xml version="1.0" encoding="utf-8"?>
<com.google.android.material.card.MaterialCardView xmlns:android="http://schemas.android.com/apk/res/android"
    xmlns:app="http://schemas.android.com/apk/res-auto"
    style="@style/Card">

    <LinearLayout style="@style/Column" android:padding="16dp">

        <TextView style="@style/Heading" android:text="@string/race_title" android:textAppearance="?attr/textAppearanceTitleLarge" />

        <TextView android:id="@+id/race_note" style="@style/Note" />

        <LinearLayout android:id="@+id/races" style="@style/Column" />

        <LinearLayout style="@style/Row" android:layout_marginTop="12dp">

            <Button
                android:id="@+id/race"
                style="@style/Widget.Material3.Button.Icon"
                android:layout_width="wrap_content"
                android:layout_height="wrap_content"
                android:text="@string/race"
                app:icon="@drawable/ic_race" />

            <Button
                android:id="@+id/share"
                style="@style/Widget.Material3.Button.OutlinedButton.Icon"
                android:layout_width="wrap_content"
                android:layout_height="wrap_content"
                android:layout_marginStart="8dp"
                android:text="@string/share"
                app:icon="@drawable/ic_share" />
        </LinearLayout>
    </LinearLayout>
</com.google.android.material.card.MaterialCardView>
