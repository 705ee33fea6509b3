// A build of its own, because anything that applies the Android plugin needs the Android SDK.
pluginManagement {
    repositories {
        mavenCentral()
    }
}

dependencyResolutionManagement {
    repositories {
        mavenCentral()
        google()
    }
    // A build without the Android plugin has no use for an AAR's variants, so it reads POMs alone.
    repositories.withType<MavenArtifactRepository>().configureEach {
        metadataSources {
            mavenPom()
            ignoreGradleMetadataRedirection()
        }
    }
    versionCatalogs.create("libs") { from(files("../gradle/libs.versions.toml")) }
}

rootProject.name = "runner"
