import java.util.Properties

plugins {
    id("com.android.application")
}

android {
    namespace = "dev.pocketrank.demo"
    compileSdk = 36
    defaultConfig {
        minSdk = 28
        ndk.abiFilters += "arm64-v8a"
    }
    buildTypes.getByName("release") {
        isMinifyEnabled = true
        proguardFiles(getDefaultProguardFile("proguard-android-optimize.txt"))
    }
    lint.checkReleaseBuilds = false
}

dependencies {
    implementation(project(":pocketrank"))

    // Only for the docs' examples that call a runtime directly.
    val runtimes = Properties()
    file("../pocketrank/src/main/resources/pocketrank-runtimes.properties").reader().use(runtimes::load)
    for (coordinates in runtimes.values) compileOnly("$coordinates") { exclude(group = "com.google.android.play") }
}
