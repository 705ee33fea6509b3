// Writes build/runner.apk, which is never installed: pocketbench takes the code and the libraries
// out of it, and starts them over adb. It has no resources, so a JDK is enough to build it.
import java.util.Properties
import org.jetbrains.kotlin.gradle.dsl.JvmTarget

plugins {
    alias(libs.plugins.kotlin.jvm)
}

val library = file("../pocketrank/src")
val runtimes = Properties().apply {
    library.resolve("main/resources/pocketrank-runtimes.properties").reader().use(::load)
}
val packaged by configurations.creating
val dexer by configurations.creating

dependencies {
    for (coordinates in runtimes.values) packaged("$coordinates") {
        // None of these is reached without an app around it.
        exclude(group = "androidx.core")
        exclude(group = "androidx.lifecycle")
        exclude(group = "com.google.android.play")
        exclude(group = "com.google.guava")
        exclude(group = "org.jetbrains.kotlinx")
    }
    packaged(kotlin("stdlib", libs.versions.kotlin.get()))
    compileOnly(libs.android.json) // Android has these classes built in.
    dexer(libs.r8)
}

val aars = packaged.filter { it.extension == "aar" }
val jars = packaged.filter { it.extension == "jar" }

val unpackClasses by tasks.registering(Sync::class) {
    for (aar in aars) from(zipTree(aar)) {
        include("classes.jar", "libs/*.jar")
        into(aar.nameWithoutExtension)
    }
    into(layout.buildDirectory.dir("runtimes"))
}
val runtimeJars = files(unpackClasses).asFileTree + jars
dependencies.add("compileOnly", runtimeJars)

java.targetCompatibility = JavaVersion.VERSION_11
java.sourceCompatibility = JavaVersion.VERSION_11
kotlin {
    compilerOptions.jvmTarget = JvmTarget.JVM_11
    compilerOptions.freeCompilerArgs.add("-Xjdk-release=11") // Android 9 lacks what newer JDKs add.
    sourceSets.main {
        for (part in runtimes.keys + "main") kotlin.srcDir("$library/$part/kotlin/dev/pocketrank/engine")
    }
}
sourceSets.main { resources.srcDir("$library/main/resources") }

val dex by tasks.registering(JavaExec::class) {
    val code = files(tasks.jar) + runtimeJars
    val archive = layout.buildDirectory.file("dex.zip").get().asFile
    inputs.files(code)
    outputs.file(archive)
    classpath = dexer
    mainClass = "com.android.tools.r8.D8"
    args("--release", "--min-api", "28", "--lib", System.getProperty("java.home"), "--output", archive)
    argumentProviders.add { code.map(File::getPath) }
}

val apk by tasks.registering(Zip::class) {
    from(zipTree(dex.map { it.outputs.files.singleFile }))
    from(tasks.processResources)
    for (aar in aars) from(zipTree(aar)) {
        include("jni/arm64-v8a/*.so", "jni/x86_64/*.so")
        eachFile { path = path.replaceFirst("jni/", "lib/") }
    }
    includeEmptyDirs = false
    duplicatesStrategy = DuplicatesStrategy.EXCLUDE // Two AARs may both bring the C++ library.
    archiveFileName = "runner.apk"
    destinationDirectory = layout.buildDirectory
}
