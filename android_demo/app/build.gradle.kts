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
        ndk { abiFilters += listOf("arm64-v8a", "x86_64") }
        testInstrumentationRunner = "androidx.test.runner.AndroidJUnitRunner"
    }
    buildTypes {
        getByName("release") {
            // Lets you race a release build. Use your own key before you publish.
            signingConfig = signingConfigs.getByName("debug")
        }
    }
}

dependencies {
    implementation(project(":runner"))
    testImplementation(libs.junit)
    testImplementation(libs.android.json)
    androidTestImplementation(libs.junit)
    androidTestImplementation(libs.androidx.test.runner)
}
