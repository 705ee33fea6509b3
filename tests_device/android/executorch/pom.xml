<?xml version="1.0" encoding="UTF-8"?>
<!-- The stand-in's POM, with the real AAR's native dependencies. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>org.pytorch</groupId>
  <artifactId>executorch-android</artifactId>
  <version>VERSION</version>
  <packaging>aar</packaging>
  <dependencies>
    <dependency>
      <groupId>com.facebook.fbjni</groupId>
      <artifactId>fbjni</artifactId>
      <version>0.7.0</version>
      <scope>runtime</scope>
    </dependency>
    <dependency>
      <groupId>com.facebook.soloader</groupId>
      <artifactId>nativeloader</artifactId>
      <version>0.10.5</version>
      <scope>runtime</scope>
    </dependency>
  </dependencies>
</project>
