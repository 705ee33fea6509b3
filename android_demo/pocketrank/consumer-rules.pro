# A runtime is found by its name, since an app may hold only some of them.
-keep class * implements dev.pocketrank.engine.ModelRuntime { <init>(); }

# The runtimes' native code looks these classes up.
-keep class ai.onnxruntime.** { *; }
-keep class com.facebook.jni.** { *; }
-keep class com.google.ai.edge.litert.** { *; }
-keep class org.pytorch.executorch.** { *; }
-keep class org.tensorflow.lite.** { *; }

# Their optional parts name libraries that are left out.
-dontwarn com.facebook.jni.**
-dontwarn com.google.ai.edge.litert.**
-dontwarn org.tensorflow.lite.**
