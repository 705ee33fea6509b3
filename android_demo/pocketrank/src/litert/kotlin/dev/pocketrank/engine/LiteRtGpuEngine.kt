package dev.pocketrank.engine

import com.google.ai.edge.litert.Accelerator
import com.google.ai.edge.litert.CompiledModel
import com.google.ai.edge.litert.CompiledModel.GpuOptions
import com.google.ai.edge.litert.TensorBuffer
import java.io.File
import org.tensorflow.lite.Interpreter

/** LiteRT on the GPU, which only its CompiledModel API reaches. */
internal class LiteRtGpuEngine(model: File) : Engine {
    /** `name` is the signature's for this tensor. A file without a signature has none. */
    private class Port(val spec: TensorSpec, val name: String?)

    private val signature: String?
    private val inputPorts: List<Port>
    private val outputPorts: List<Port>

    init {
        // CompiledModel lists neither names nor shapes, so an interpreter reads them. The graph
        // has PyTorch's order, which a signature need not keep.
        val reader = Interpreter(model, Interpreter.Options().setUseXNNPACK(false))
        try {
            val key = reader.signatureKeys.firstOrNull()
            val inputNames = key?.let(reader::getSignatureInputs).orEmpty()
                .associateBy { reader.getInputTensorFromSignature(it, key).name() }
            val outputNames = key?.let(reader::getSignatureOutputs).orEmpty()
                .associateBy { reader.getOutputTensorFromSignature(it, key).name() }
            signature = key
            inputPorts = reader.inputTensors.map { Port(it.spec(), inputNames[it.name()]) }
            outputPorts = reader.outputTensors.map { Port(it.spec(), outputNames[it.name()]) }
        } finally {
            reader.close()
        }
    }

    // With the GPU alone allowed, an unsupported op fails the load and cannot hide on the CPU.
    // Its default precision, fp16, would miss the tolerance that the file was verified to.
    private val compiled = CompiledModel.create(
        model.path,
        CompiledModel.Options(Accelerator.GPU).apply {
            gpuOptions = GpuOptions(precision = GpuOptions.Precision.FP32)
        },
    )

    private val inputBuffers = signature?.let { key ->
        inputPorts.map { compiled.createInputBuffer(checkNotNull(it.name), key) }
    } ?: compiled.createInputBuffers()
    private val outputBuffers = signature?.let { key ->
        outputPorts.map { compiled.createOutputBuffer(checkNotNull(it.name), key) }
    } ?: compiled.createOutputBuffers()
    private val namedInputs = inputPorts.map { it.name.orEmpty() }.zip(inputBuffers).toMap()
    private val namedOutputs = outputPorts.map { it.name.orEmpty() }.zip(outputBuffers).toMap()
    private var uploads = emptyList<() -> Unit>()
    private var downloaded = emptyList<(Tensor) -> Unit>()

    override val inputSpecs = inputPorts.map { it.spec }

    override fun bind(inputs: List<Tensor>) {
        require(inputs.map { it.spec } == inputSpecs) { "The GPU takes only $inputSpecs." }
        uploads = inputs.zip(inputBuffers, ::upload)
    }

    override fun run() {
        uploads.forEach { it() }
        if (signature == null) {
            compiled.run(inputBuffers, outputBuffers)
        } else {
            compiled.run(namedInputs, namedOutputs, signature)
        }
        // Reading back waits for the GPU, so it is part of the time.
        downloaded = outputPorts.zip(outputBuffers) { port, buffer -> download(port.spec, buffer) }
    }

    override fun outputs() = outputPorts.zip(downloaded) { port, copyTo -> Tensor(port.spec).also(copyTo) }

    override fun runInto(outputs: List<Tensor>) {
        run()
        outputs.forEachIndexed { index, output -> downloaded[index](output.expecting(outputPorts[index].spec)) }
    }

    override fun close() {
        (inputBuffers + outputBuffers).forEach { it.close() }
        compiled.close()
    }
}

// A TensorBuffer takes and gives only arrays.
private fun upload(tensor: Tensor, buffer: TensorBuffer): () -> Unit = when (tensor.spec.dtype) {
    DType.FLOAT32 -> FloatArray(tensor.spec.size).let { values ->
        { buffer.writeFloat(values.also { tensor.floats.get(it) }) }
    }
    DType.INT32 -> IntArray(tensor.spec.size).let { values ->
        { buffer.writeInt(values.also { tensor.data.asIntBuffer().get(it) }) }
    }
    else -> unsupported(tensor.spec)
}

private fun download(spec: TensorSpec, buffer: TensorBuffer): (Tensor) -> Unit = when (spec.dtype) {
    DType.FLOAT32 -> buffer.readFloat().let { values -> { it.floats.put(values) } }
    DType.INT32 -> buffer.readInt().let { values -> { it.data.asIntBuffer().put(values) } }
    else -> unsupported(spec)
}

private fun unsupported(spec: TensorSpec): Nothing =
    error("On the GPU, inputs and outputs are float32 or int32, not ${spec.dtype.numpyName}.")
