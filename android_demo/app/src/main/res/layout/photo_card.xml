<?xml version="1.0" encoding="utf-8"?>
<com.google.android.material.card.MaterialCardView xmlns:android="http://schemas.android.com/apk/res/android"
    xmlns:app="http://schemas.android.com/apk/res-auto"
    android:id="@+id/photo_card"
    style="@style/Card"
    android:layout_marginBottom="8dp">

    <LinearLayout style="@style/Column">

        <FrameLayout style="@style/Column" android:layout_height="176dp" android:background="?attr/colorSecondaryContainer">

            <ImageView
                android:layout_width="64dp"
                android:layout_height="64dp"
                android:layout_gravity="center"
                android:importantForAccessibility="no"
                android:src="@drawable/ic_photo"
                app:tint="?attr/colorPrimary" />

            <ImageView
                android:id="@+id/photo"
                android:layout_width="match_parent"
                android:layout_height="match_parent"
                android:contentDescription="@string/photo"
                android:scaleType="centerCrop" />
        </FrameLayout>

        <LinearLayout style="@style/Column" android:padding="16dp" android:paddingBottom="12dp">

            <TextView android:id="@+id/photo_title" style="@style/Heading" android:textAppearance="?attr/textAppearanceTitleLarge" />

            <TextView android:id="@+id/photo_note" style="@style/Note" />

            <LinearLayout android:id="@+id/guesses" style="@style/Column" />

            <Button
                android:id="@+id/pick"
                style="@style/Widget.Material3.Button.TonalButton.Icon"
                android:layout_width="wrap_content"
                android:layout_height="wrap_content"
                android:layout_marginTop="12dp"
                android:text="@string/pick"
                app:icon="@drawable/ic_photo" />
        </LinearLayout>
    </LinearLayout>
</com.google.android.material.card.MaterialCardView>
