package dev.pocketrank

/** A runtime and the hardware that it uses. The first that a bundle can use is its default. */
enum class Backend(val title: String, val format: String, val accelerator: String? = null) {
    LITERT("LiteRT", "litert"),
    EXECUTORCH("ExecuTorch", "executorch"),
    ONNX("ONNX Runtime", "onnx"),
    LITERT_GPU("LiteRT GPU", "litert", "gpu"),
    ONNX_XNNPACK("ONNX Runtime XNNPACK", "onnx", "xnnpack"),
}
