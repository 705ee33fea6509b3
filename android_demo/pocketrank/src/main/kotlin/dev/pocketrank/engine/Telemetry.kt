package dev.pocketrank.engine

/** ONNX Runtime reads this once, as its library loads. A bundle sets it, and so does pocketbench. */
internal const val ONNX_TELEMETRY_SWITCH = "ORT_DISABLE_TELEMETRY"

internal fun isOnnxTelemetryOff() = System.getenv(ONNX_TELEMETRY_SWITCH) == "1"
