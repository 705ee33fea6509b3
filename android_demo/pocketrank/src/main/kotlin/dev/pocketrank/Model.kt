package dev.pocketrank

import dev.pocketrank.engine.Tensor
import dev.pocketrank.engine.TensorSpec
import dev.pocketrank.engine.dtype
import dev.pocketrank.engine.runtimeFor
import dev.pocketrank.engine.shape
import org.json.JSONObject

/** The caller's tensor, and the runtime's. They share their memory unless the file has another type. */
private class Binding(port: Port, batchSize: Int?) {
    private val batch = batchSize.takeIf { port.hasDynamicBatch }
    private val declared = specOf(port.declared)

    val name = port.name
    val own = Tensor(specOf(port.own))
    val needsCast = declared.dtype != own.spec.dtype
    val passed = if (needsCast) Tensor(declared) else own.reshaped(declared.shape)

    private fun specOf(json: JSONObject) =
        TensorSpec(batch?.let { listOf(it) + json.shape().drop(1) } ?: json.shape(), json.dtype())
}

/**
 * A model that stays loaded. Write into its inputs, [run] it, and read its outputs, as often as you
 * like. The tensors have the manifest's names, shapes and types on every backend, and each run
 * reuses them. Use a model from one thread, which on the GPU must be the one that loaded it.
 */
class Model internal constructor(file: ModelFile, val backend: Backend, threads: Int, batchSize: Int?) : AutoCloseable {
    init {
        require(threads >= 1) { "The thread count must be 1 or more, not $threads." }
        require(batchSize == null || batchSize >= 1) { "The batch size must be 1 or more, not $batchSize." }
        require(batchSize == null || file.hasDynamicBatch) { "This model's batch is fixed. Export it with --dynamic-batch." }
    }

    private val inputBindings = file.inputs.map { Binding(it, batchSize) }
    private val outputBindings = file.outputs.map { Binding(it, batchSize) }
    private val passedOutputs = outputBindings.map { it.passed }
    private val engine = runtimeFor(backend.format).load(file.file, threads, backend.accelerator)
    private var isClosed = false

    val inputs: Map<String, Tensor> = inputBindings.associate { it.name to it.own }
    val outputs: Map<String, Tensor> = outputBindings.associate { it.name to it.own }

    init {
        runCatching { engine.bind(inputBindings.map { it.passed }) }.onFailure { engine.close() }.getOrThrow()
    }

    fun input(name: String) = requireNotNull(inputs[name]) { "The inputs are ${inputs.keys}, not $name." }

    fun output(name: String) = requireNotNull(outputs[name]) { "The outputs are ${outputs.keys}, not $name." }

    @Synchronized
    fun run() {
        check(!isClosed) { "The model is closed." }
        for (binding in inputBindings) if (binding.needsCast) binding.passed.castFrom(binding.own)
        engine.runInto(passedOutputs)
        for (binding in outputBindings) if (binding.needsCast) binding.own.castFrom(binding.passed)
    }

    @Synchronized
    override fun close() {
        if (!isClosed) engine.close()
        isClosed = true
    }
}
