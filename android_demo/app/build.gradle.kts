plugins {
    alias(libs.plugins.android.application)
}

android {
    namespace = "dev.pocketrank.demo"
    compileSdk = 36
    defaultConfig {
        applicationId = "dev.pocketrank.demo"
        minSdk = 28
        targetSdk = 36
        versionCode = 1
        versionName = "1.0"
        testInstrumentationRunner = "androidx.test.runner.AndroidJUnitRunner"
    }
    buildTypes {
        getByName("release") {
            // Lets you race a release build. Use your own key before you publish.
            signingConfig = signingConfigs.getByName("debug")
        }
    }
    // One APK for phones and one for emulators, since the runtimes are most of an APK.
    splits.abi {
        isEnable = true
        reset()
        include("arm64-v8a", "x86_64")
    }
    lint.checkReleaseBuilds = false
    testOptions.unitTests {
        isIncludeAndroidResources = true
        all {
            it.maxHeapSize = "2g"
            it.environment("ORT_DISABLE_TELEMETRY", "1") // Robolectric cannot set it.
        }
    }
}

// Local tests run ONNX files in the desktop build of the runtime, which has the same classes.
configurations.named { it.endsWith("UnitTestRuntimeClasspath") }.configureEach {
    exclude(module = "onnxruntime-android")
}

dependencies {
    implementation(project(":pocketrank"))
    implementation(libs.activity)
    implementation(libs.material)
    testImplementation(libs.android.json)
    testImplementation(libs.junit)
    testImplementation(libs.onnxruntime.desktop)
    testImplementation(libs.robolectric)
    androidTestImplementation(libs.androidx.test.runner)
    androidTestImplementation(libs.junit)
}
