plugins {
    alias(libs.plugins.android.library)
}

android {
    namespace = "dev.pocketrank.runner"
    compileSdk = 36
    defaultConfig {
        minSdk = 28
        // Neither runtime reports its release at run time.
        buildConfigField("String", "EXECUTORCH_VERSION", "\"${libs.versions.executorch.get()}\"")
        buildConfigField("String", "LITERT_VERSION", "\"${libs.versions.litert.get()}\"")
    }
    buildFeatures {
        buildConfig = true
    }
}

dependencies {
    implementation(libs.executorch)
    implementation(libs.onnxruntime)
    implementation(libs.litert) {
        // Only needed to download models from Google Play.
        exclude(group = "com.google.android.play")
    }
    testImplementation(libs.junit)
}
