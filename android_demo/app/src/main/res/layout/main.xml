<?xml version="1.0" encoding="utf-8"?>
<LinearLayout xmlns:android="http://schemas.android.com/apk/res/android"
    xmlns:app="http://schemas.android.com/apk/res-auto"
    style="@style/Column"
    android:layout_height="match_parent"
    android:fitsSystemWindows="true">

    <com.google.android.material.appbar.MaterialToolbar
        android:id="@+id/toolbar"
        android:layout_width="match_parent"
        android:layout_height="wrap_content"
        app:subtitleTextAppearance="?attr/textAppearanceBodyMedium"
        app:title="@string/app_name" />

    <com.google.android.material.progressindicator.LinearProgressIndicator
        android:id="@+id/progress"
        style="@style/Column"
        android:visibility="invisible" />

    <!-- The choice of runtime and any error stay in view, outside the scrolling part. -->
    <HorizontalScrollView style="@style/Column" android:scrollbars="none">

        <com.google.android.material.chip.ChipGroup
            android:id="@+id/backends"
            android:layout_width="wrap_content"
            android:layout_height="wrap_content"
            android:paddingHorizontal="16dp"
            app:selectionRequired="true"
            app:singleLine="true"
            app:singleSelection="true" />
    </HorizontalScrollView>

    <com.google.android.material.card.MaterialCardView
        android:id="@+id/problem"
        style="@style/Card"
        android:layout_marginBottom="8dp"
        android:visibility="gone"
        app:cardBackgroundColor="?attr/colorErrorContainer">

        <LinearLayout style="@style/Column" android:paddingHorizontal="16dp" android:paddingTop="16dp">

            <TextView
                android:id="@+id/problem_title"
                style="@style/Heading"
                android:accessibilityLiveRegion="polite"
                android:textColor="?attr/colorOnErrorContainer" />

            <TextView
                android:id="@+id/problem_cause"
                style="@style/Note"
                android:maxLines="8"
                android:textColor="?attr/colorOnErrorContainer"
                android:textIsSelectable="true" />

            <Button
                android:id="@+id/dismiss"
                style="@style/Widget.Material3.Button.TextButton"
                android:layout_width="wrap_content"
                android:layout_height="wrap_content"
                android:layout_gravity="end"
                android:text="@string/dismiss"
                android:textColor="?attr/colorOnErrorContainer" />
        </LinearLayout>
    </com.google.android.material.card.MaterialCardView>

    <androidx.core.widget.NestedScrollView android:id="@+id/scroller" style="@style/Column" android:layout_height="match_parent">

        <LinearLayout android:id="@+id/page" style="@style/Column" android:paddingBottom="16dp" android:visibility="gone">

            <TextView android:id="@+id/backend_note" style="@style/Note" android:paddingBottom="8dp" android:paddingHorizontal="16dp" />

            <include layout="@layout/photo_card" />

            <include layout="@layout/race_card" />
        </LinearLayout>
    </androidx.core.widget.NestedScrollView>
</LinearLayout>
