package dev.pocketrank.engine

import ai.onnxruntime.OnnxJavaType
import ai.onnxruntime.OnnxTensor
import ai.onnxruntime.OrtEnvironment
import ai.onnxruntime.OrtSession
import ai.onnxruntime.TensorInfo
import java.io.File

private val TYPES = mapOf(
    DType.FLOAT32 to OnnxJavaType.FLOAT,
    DType.FLOAT64 to OnnxJavaType.DOUBLE,
    DType.INT8 to OnnxJavaType.INT8,
    DType.UINT8 to OnnxJavaType.UINT8,
    DType.INT16 to OnnxJavaType.INT16,
    DType.INT32 to OnnxJavaType.INT32,
    DType.INT64 to OnnxJavaType.INT64,
    DType.BOOL to OnnxJavaType.BOOL,
)

private fun specOf(info: TensorInfo) = TensorSpec(
    info.shape.map { if (it < 0) 1 else it.toInt() },
    TYPES.keys.find { TYPES[it] == info.type } ?: DType.named(info.type.name.lowercase()),
)

/** ONNX Runtime, on its CPU provider or on XNNPACK. */
private class OnnxEngine(
    private val environment: OrtEnvironment,
    private val options: OrtSession.SessionOptions,
    model: File,
) : Engine {
    private val session = environment.createSession(model.path, options)
    private var feed = emptyMap<String, OnnxTensor>()
    private var pinned: Map<String, OnnxTensor>? = null
    private var result: OrtSession.Result? = null

    override val inputSpecs by lazy {
        session.inputNames.map { specOf(session.inputInfo.getValue(it).info as TensorInfo) }
    }

    /** The runtime's tensors share the memory of `tensors`. */
    private fun share(names: Set<String>, tensors: List<Tensor>) = names.zip(tensors).associate { (name, tensor) ->
        val shape = tensor.spec.shape.map(Int::toLong).toLongArray()
        name to OnnxTensor.createTensor(environment, tensor.data, shape, TYPES.getValue(tensor.spec.dtype))
    }

    override fun bind(inputs: List<Tensor>) {
        feed.values.forEach(OnnxTensor::close)
        feed = share(session.inputNames, inputs)
    }

    override fun run() {
        val previous = result
        result = session.run(feed)
        previous?.close()
    }

    override fun outputs() = checkNotNull(result).map { (_, value) ->
        val tensor = value as OnnxTensor
        Tensor(specOf(tensor.info)).apply { data.put(tensor.byteBuffer) }
    }

    override fun runInto(outputs: List<Tensor>) {
        session.run(feed, pinned ?: share(session.outputNames, outputs).also { pinned = it }).close()
    }

    override fun close() {
        result?.close()
        (feed.values + pinned.orEmpty().values).forEach(OnnxTensor::close)
        session.close()
        options.close()
    }
}

internal class OnnxModels : ModelRuntime {
    init {
        check(isOnnxTelemetryOff()) { "Set $ONNX_TELEMETRY_SWITCH=1 first." }
    }

    private val environment = OrtEnvironment.getEnvironment().apply { setTelemetry(false) }

    override val version: String = environment.version

    override fun load(model: File, threads: Int, accelerator: String?): Engine {
        val options = OrtSession.SessionOptions()
        options.setInterOpNumThreads(1)
        when (accelerator) {
            null -> options.setIntraOpNumThreads(threads)
            "xnnpack" -> {
                // XNNPACK brings a thread pool, and two pools would fight for the cores.
                options.setIntraOpNumThreads(1)
                options.addConfigEntry("session.intra_op.allow_spinning", "0")
                options.addXnnpack(mapOf("intra_op_num_threads" to "$threads"))
            }
            else -> noAccelerator(accelerator)
        }
        return OnnxEngine(environment, options, model)
    }
}
