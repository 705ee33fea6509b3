package dev.pocketrank.runner

import java.io.File
import org.tensorflow.lite.Interpreter
import org.tensorflow.lite.TensorFlowLite
import org.tensorflow.lite.Tensor as LiteTensor

internal fun LiteTensor.spec() = TensorSpec(shape().toList(), DType.named(dataType().name.lowercase()))

internal val Interpreter.inputTensors get() = List(inputTensorCount, ::getInputTensor)

internal val Interpreter.outputTensors get() = List(outputTensorCount, ::getOutputTensor)

/** LiteRT's interpreter with its default XNNPACK delegate. */
class LiteRtEngine private constructor(model: File, threads: Int) : Engine {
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

    override fun outputs() = interpreter.outputTensors.map { output ->
        Tensor(output.spec()).apply { data.put(output.asReadOnlyBuffer()) }
    }

    override fun close() = interpreter.close()

    companion object : ModelRuntime {
        override fun start(): String {
            TensorFlowLite.init()
            return BuildConfig.LITERT_VERSION
        }

        override fun load(model: File, threads: Int, accelerator: String?) = when (accelerator) {
            null -> LiteRtEngine(model, threads)
            "gpu" -> LiteRtGpuEngine(model)
            else -> noAccelerator(accelerator)
        }
    }
}
