package dev.pocketrank.engine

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
private class ExecuTorchEngine(model: File, threads: Int) : Engine {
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

    override fun outputs() = result.map { it.toTensor() }.map { it.copyTo(Tensor(it.spec())) }

    override fun runInto(outputs: List<Tensor>) {
        run()
        outputs.forEachIndexed { index, output -> result[index].toTensor().copyTo(output) }
    }

    override fun close() = module.destroy()
}

internal class ExecuTorchModels : ModelRuntime {
    init {
        ExecuTorchRuntime.getRuntime()
    }

    override val version = builtInRuntimes.getValue("executorch")

    override fun load(model: File, threads: Int, accelerator: String?): Engine =
        if (accelerator == null) ExecuTorchEngine(model, threads) else noAccelerator(accelerator)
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

private fun TorchTensor.spec() = TensorSpec(
    shape().map(Long::toInt),
    when (dtype()) {
        TorchType.FLOAT, TorchType.HALF -> DType.FLOAT32
        TorchType.DOUBLE -> DType.FLOAT64
        TorchType.INT32 -> DType.INT32
        TorchType.INT64 -> DType.INT64
        TorchType.INT8 -> DType.INT8
        TorchType.UINT8 -> DType.UINT8
        else -> unsupported(dtype())
    },
)

private fun TorchTensor.copyTo(target: Tensor): Tensor {
    val data = target.expecting(spec()).data
    when (target.spec.dtype) {
        DType.FLOAT32 -> copyDataInto(data.asFloatBuffer())
        DType.FLOAT64 -> copyDataInto(data.asDoubleBuffer())
        DType.INT32 -> copyDataInto(data.asIntBuffer())
        DType.INT64 -> copyDataInto(data.asLongBuffer())
        DType.UINT8 -> copyDataIntoUnsigned(data)
        else -> copyDataInto(data)
    }
    return target
}

private fun unsupported(dtype: Enum<*>): Nothing =
    error("ExecuTorch's Android API passes no ${dtype.name.lowercase()} tensors. Use int32.")
