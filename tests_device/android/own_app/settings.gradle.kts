pluginManagement.repositories {
    mavenCentral()
    google()
}
dependencyResolutionManagement.repositories {
    mavenCentral()
    google()
}

include(":app", ":pocketrank")
