package dev.pocketrank.engine

import java.io.File
import org.tensorflow.lite.Interpreter
import org.tensorflow.lite.TensorFlowLite
import org.tensorflow.lite.Tensor as LiteTensor

internal fun LiteTensor.spec() = TensorSpec(shape().toList(), DType.named(dataType().name.lowercase()))

internal val Interpreter.inputTensors get() = List(inputTensorCount, ::getInputTensor)

internal val Interpreter.outputTensors get() = List(outputTensorCount, ::getOutputTensor)

private fun LiteTensor.copyTo(target: Tensor) = target.expecting(spec()).apply { data.put(asReadOnlyBuffer()) }

/** LiteRT's interpreter with its default XNNPACK delegate. */
private class LiteRtEngine(model: File, threads: Int) : Engine {
    private val interpreter = Interpreter(model, Interpreter.Options().setNumThreads(threads))
    private var feed = emptyArray<Any>()

    override val inputSpecs = interpreter.inputTensors.map { it.spec() }

    override fun bind(inputs: List<Tensor>) {
        inputs.forEachIndexed { index, tensor ->
            if (interpreter.getInputTensor(index).spec() != tensor.spec) {
                interpreter.resizeInput(index, tensor.spec.shape.toIntArray(), true)
            }
        }
        interpreter.allocateTensors()
        feed = Array(inputs.size) { inputs[it].data }
    }

    // With no output buffers given, the outputs stay in the interpreter's tensors.
    override fun run() = interpreter.runForMultipleInputsOutputs(feed, emptyMap())

    override fun outputs() = interpreter.outputTensors.map { it.copyTo(Tensor(it.spec())) }

    override fun runInto(outputs: List<Tensor>) {
        run()
        outputs.forEachIndexed { index, output -> interpreter.getOutputTensor(index).copyTo(output) }
    }

    override fun close() = interpreter.close()
}

internal class LiteRtModels : ModelRuntime {
    init {
        TensorFlowLite.init()
    }

    override val version = builtInRuntimes.getValue("litert")

    override fun load(model: File, threads: Int, accelerator: String?): Engine = when (accelerator) {
        null -> LiteRtEngine(model, threads)
        "gpu" -> LiteRtGpuEngine(model)
        else -> noAccelerator(accelerator)
    }
}
