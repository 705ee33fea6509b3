// This module names nothing outside its folder, so that it can be copied into any app.
import java.util.Properties

plugins {
    id("com.android.library")
}

val runtimes = Properties().apply {
    file("src/main/resources/pocketrank-runtimes.properties").reader().use(::load)
}

android {
    namespace = "dev.pocketrank"
    compileSdk = 36
    defaultConfig {
        minSdk = 28
        consumerProguardFiles("consumer-rules.pro")
    }
    sourceSets.getByName("main").kotlin.directories += runtimes.keys.map { "src/$it/kotlin" }
}

dependencies {
    for (coordinates in runtimes.values) implementation("$coordinates") {
        // LiteRT uses these only to download models from Google Play.
        exclude(group = "androidx.lifecycle")
        exclude(group = "com.google.android.play")
        exclude(group = "com.google.guava")
        exclude(group = "org.jetbrains.kotlinx")
    }
    testImplementation("junit:junit:4.13.2")
    // Android's own org.json, which local unit tests otherwise get only as stubs.
    testImplementation("com.vaadin.external.google:android-json:0.0.20131108.vaadin1")
}
