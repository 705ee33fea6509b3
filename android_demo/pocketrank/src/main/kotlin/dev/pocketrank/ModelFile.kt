package dev.pocketrank

import dev.pocketrank.engine.Tensor
import dev.pocketrank.engine.TensorSpec
import dev.pocketrank.engine.dtype
import dev.pocketrank.engine.objects
import dev.pocketrank.engine.shape
import java.io.File
import org.json.JSONObject

/** An input or output: `own` as PyTorch had it, and `declared` as one file has it. */
internal class Port(val own: JSONObject, val declared: JSONObject) {
    val name: String = own.getString("name")
    val hasDynamicBatch = own.optBoolean("dynamic_batch")
}

/** One model file of a bundle, with the values that show whether a device computes it right. */
class ModelFile internal constructor(
    manifest: JSONObject,
    entry: JSONObject,
    backend: Backend,
    private val locate: (JSONObject) -> File,
) {
    // An int8 ONNX file has a twin in the form that the XNNPACK provider takes.
    private val stored = entry.optJSONObject("xnnpack")?.takeIf { backend == Backend.ONNX_XNNPACK } ?: entry

    val path: String = stored.getString("path")
    val tolerance = entry.getDouble("tolerance")
    val file by lazy { locate(stored) }

    // The baseline of a compressed model computes something else, and has its own outputs.
    private val hasOwnOutputs = entry.getString("role") == "dense" && (manifest.optJSONArray("dense_outputs")?.length() ?: 0) > 0

    internal val inputs = manifest.objects("inputs").zip(entry.objects("inputs"), ::Port)
    internal val outputs = manifest.objects(if (hasOwnOutputs) "dense_outputs" else "outputs").zip(entry.objects("outputs"), ::Port)
    internal val hasDynamicBatch = inputs.any { it.hasDynamicBatch }

    private fun read(tensor: JSONObject, port: Port) =
        Tensor.read(locate(tensor), TensorSpec(port.declared.shape(), tensor.dtype()))

    fun referenceInputs() = inputs.map { read(it.own, it) }

    fun referenceOutputs() = outputs.map { port ->
        Reference(read(port.own, port), port.own.optJSONObject("scales")?.let { read(it, port) })
    }
}
