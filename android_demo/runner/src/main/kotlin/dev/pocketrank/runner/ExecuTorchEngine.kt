package dev.pocketrank.runner

import java.io.File
import org.pytorch.executorch.EValue
import org.pytorch.executorch.ExecuTorchRuntime
import org.pytorch.executorch.Module
import org.pytorch.executorch.DType as TorchType
import org.pytorch.executorch.Tensor as TorchTensor

/**
 * ExecuTorch. Its thread pool is global and loaded models point at it, so models that are open
 * together must have the same thread count.
 */
class ExecuTorchEngine private constructor(model: File, threads: Int) : Engine {
    private val module = Module.load(model.path, Module.LOAD_MODE_MMAP, threads)
    private var feed = emptyArray<EValue>()
    private var result = emptyArray<EValue>()

    init {
        module.loadMethod("forward") // Otherwise the first run would pack the weights.
    }

    override val inputSpecs by lazy { pteInputSpecs(model) }

    override fun bind(inputs: List<Tensor>) {
        feed = Array(inputs.size) { EValue.from(toTorch(inputs[it])) }
    }

    override fun run() {
        result = module.forward(*feed)
    }

    override fun outputs() = result.map { fromTorch(it.toTensor()) }

    override fun close() = module.destroy()

    companion object : ModelRuntime {
        override fun start(): String {
            ExecuTorchRuntime.getRuntime()
            return BuildConfig.EXECUTORCH_VERSION
        }

        override fun load(model: File, threads: Int, accelerator: String?): Engine =
            if (accelerator == null) ExecuTorchEngine(model, threads) else noAccelerator(accelerator)
    }
}

private fun toTorch(tensor: Tensor): TorchTensor {
    val shape = tensor.spec.shape.map(Int::toLong).toLongArray()
    return when (tensor.spec.dtype) {
        DType.FLOAT32 -> TorchTensor.fromBlob(tensor.data.asFloatBuffer(), shape)
        DType.FLOAT64 -> TorchTensor.fromBlob(tensor.data.asDoubleBuffer(), shape)
        DType.INT32 -> TorchTensor.fromBlob(tensor.data.asIntBuffer(), shape)
        DType.INT64 -> TorchTensor.fromBlob(tensor.data.asLongBuffer(), shape)
        DType.INT8 -> TorchTensor.fromBlob(tensor.data, shape)
        DType.UINT8 -> TorchTensor.fromBlobUnsigned(tensor.data, shape)
        DType.INT16, DType.BOOL -> unsupported(tensor.spec.dtype)
    }
}

private fun fromTorch(source: TorchTensor): Tensor {
    fun copy(dtype: DType, write: Tensor.() -> Unit) =
        Tensor(TensorSpec(source.shape().map(Long::toInt), dtype)).apply(write)
    return when (source.dtype()) {
        TorchType.FLOAT, TorchType.HALF ->
            copy(DType.FLOAT32) { data.asFloatBuffer().put(source.dataAsFloatArray) }
        TorchType.DOUBLE -> copy(DType.FLOAT64) { data.asDoubleBuffer().put(source.dataAsDoubleArray) }
        TorchType.INT32 -> copy(DType.INT32) { data.asIntBuffer().put(source.dataAsIntArray) }
        TorchType.INT64 -> copy(DType.INT64) { data.asLongBuffer().put(source.dataAsLongArray) }
        TorchType.INT8 -> copy(DType.INT8) { data.put(source.dataAsByteArray) }
        TorchType.UINT8 -> copy(DType.UINT8) { data.put(source.dataAsUnsignedByteArray) }
        else -> unsupported(source.dtype())
    }
}

private fun unsupported(dtype: Enum<*>): Nothing =
    error("ExecuTorch's Android API passes no ${dtype.name.lowercase()} tensors. Use int32.")
