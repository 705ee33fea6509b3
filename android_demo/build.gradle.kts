plugins {
    alias(libs.plugins.android.application) apply false
    alias(libs.plugins.android.library) apply false
    // The Android plugin compiles Kotlin itself. This line only picks the compiler's version.
    alias(libs.plugins.kotlin.jvm) apply false
}
