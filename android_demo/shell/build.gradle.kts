plugins {
    alias(libs.plugins.android.application)
}

// This APK is never installed. pocketbench takes its code and libraries, and starts them over adb.
android {
    namespace = "dev.pocketrank.shell"
    compileSdk = 36
    defaultConfig {
        minSdk = 28
        targetSdk = 36
        ndk { abiFilters += listOf("arm64-v8a", "x86_64") }
    }
    lint {
        checkReleaseBuilds = false
    }
}

dependencies {
    implementation(project(":runner"))
}
