<?xml version="1.0" encoding="UTF-8"?>
<!-- Fetches what the device tests compile and run the Kotlin with, where there is no Android SDK.
     .ci/install-device-tools passes the versions in android_demo/gradle/libs.versions.toml. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.pocketrank</groupId>
  <artifactId>device-test-tools</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.jetbrains.kotlin</groupId>
      <artifactId>kotlin-compiler-embeddable</artifactId>
      <version>${kotlin}</version>
    </dependency>
    <dependency>
      <groupId>junit</groupId>
      <artifactId>junit</artifactId>
      <version>${junit}</version>
    </dependency>
    <dependency>
      <groupId>org.robolectric</groupId>
      <!-- The newest framework whose classes load on Java 17. -->
      <artifactId>android-all</artifactId>
      <version>15-robolectric-13954326</version>
    </dependency>
    <dependency>
      <groupId>com.microsoft.onnxruntime</groupId>
      <artifactId>onnxruntime-android</artifactId>
      <version>${onnxruntime}</version>
      <type>aar</type>
    </dependency>
    <dependency>
      <groupId>com.microsoft.onnxruntime</groupId>
      <artifactId>onnxruntime</artifactId>
      <version>1.29.0</version>
    </dependency>
    <!-- LiteRT's Interpreter API under its earlier name. -->
    <dependency>
      <groupId>org.tensorflow</groupId>
      <artifactId>tensorflow-lite</artifactId>
      <version>2.16.1</version>
      <type>aar</type>
      <exclusions>
        <exclusion>
          <groupId>*</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.tensorflow</groupId>
      <artifactId>tensorflow-lite-api</artifactId>
      <version>2.16.1</version>
      <type>aar</type>
    </dependency>
  </dependencies>
</project>
