package dev.pocketrank.runner

import java.io.File

/** One model, loaded in one runtime. Use it from the thread that loaded it. */
interface Engine : AutoCloseable {
    /** A dynamic axis counts as 1. */
    val inputSpecs: List<TensorSpec>

    /** Sets the inputs of every later [run]. They have the types in [inputSpecs]. */
    fun bind(inputs: List<Tensor>)

    /** One whole inference, from handing over the inputs until the outputs can be read. */
    fun run()

    /** Copies of the last run's outputs. */
    fun outputs(): List<Tensor>
}

interface ModelRuntime {
    /** Loads the native library, so that no load time includes it, and returns its version. */
    fun start(): String

    fun load(model: File, threads: Int, accelerator: String?): Engine
}

fun runtimeFor(format: String): ModelRuntime = when (format) {
    "executorch" -> ExecuTorchEngine
    "litert" -> LiteRtEngine
    "onnx" -> OnnxEngine
    else -> error("This runner has no runtime for $format.")
}

fun Engine.bindCasting(inputs: List<Tensor>) {
    require(inputs.size == inputSpecs.size) {
        "The model takes ${inputSpecs.size} inputs, not ${inputs.size}."
    }
    bind(inputs.zip(inputSpecs) { tensor, spec -> tensor.castTo(spec.dtype) })
}

internal fun noAccelerator(name: String): Nothing =
    error("This runner has no accelerator named $name.")
