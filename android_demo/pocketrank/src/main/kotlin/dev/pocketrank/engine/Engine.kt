package dev.pocketrank.engine

import java.io.File
import java.util.Properties

/** One model, loaded in one runtime. Use it from the thread that loaded it. */
interface Engine : AutoCloseable {
    /** A dynamic axis counts as 1. */
    val inputSpecs: List<TensorSpec>

    /** Every later [run] reads what these hold at that time. They have the types in [inputSpecs]. */
    fun bind(inputs: List<Tensor>)

    /** One whole inference, from handing over the inputs until the outputs can be read. */
    fun run()

    /** Copies of the last run's outputs. */
    fun outputs(): List<Tensor>

    /** One inference into tensors that the caller keeps, and passes again the next time. */
    fun runInto(outputs: List<Tensor>)
}

/** Making one loads its native library, so that no model's load time includes that. */
interface ModelRuntime {
    val version: String

    fun load(model: File, threads: Int, accelerator: String?): Engine
}

// By name, because a build compiles only the runtimes that it holds.
private val RUNTIME_CLASSES = mapOf(
    "executorch" to "dev.pocketrank.engine.ExecuTorchModels",
    "litert" to "dev.pocketrank.engine.LiteRtModels",
    "onnx" to "dev.pocketrank.engine.OnnxModels",
)

/** The version of each format's runtime in this build. */
internal val builtInRuntimes: Map<String, String> = Properties()
    .apply { checkNotNull(Engine::class.java.getResourceAsStream("/pocketrank-runtimes.properties")).use(::load) }
    .entries.associate { (format, coordinates) -> "$format" to "$coordinates".substringAfterLast(':') }

// Failures are kept too: on a second try, Java says only that a class could not be initialized.
private val started = HashMap<String, Result<ModelRuntime>>()

@Synchronized
fun runtimeFor(format: String): ModelRuntime = started.getOrPut(format) {
    check(format in builtInRuntimes) { "This build has no runtime for $format." }
    runCatching { Class.forName(RUNTIME_CLASSES.getValue(format)).getConstructor().newInstance() as ModelRuntime }
}.getOrElse { throw IllegalStateException("The $format runtime did not start", it) }

internal fun Engine.bindCasting(inputs: List<Tensor>) {
    require(inputs.size == inputSpecs.size) {
        "The model takes ${inputSpecs.size} inputs, not ${inputs.size}."
    }
    bind(inputs.zip(inputSpecs) { tensor, spec -> tensor.castTo(spec.dtype) })
}

/** This tensor, if it can take an output of `found`. */
internal fun Tensor.expecting(found: TensorSpec) = apply {
    check(spec == found) { "The model gave $found where its manifest says $spec." }
}

internal fun noAccelerator(name: String): Nothing = error("This runtime has no accelerator named $name.")
