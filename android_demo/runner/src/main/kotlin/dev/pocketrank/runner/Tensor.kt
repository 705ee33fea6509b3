package dev.pocketrank.runner

import java.io.File
import java.nio.ByteBuffer
import java.nio.ByteOrder

enum class DType(val numpyName: String, val bytes: Int) {
    FLOAT32("float32", 4),
    FLOAT64("float64", 8),
    INT8("int8", 1),
    UINT8("uint8", 1),
    INT16("int16", 2),
    INT32("int32", 4),
    INT64("int64", 8),
    BOOL("bool", 1);

    val isFloat get() = this == FLOAT32 || this == FLOAT64

    companion object {
        fun named(name: String): DType =
            entries.find { it.numpyName == name } ?: error("This runner takes no $name tensors.")
    }
}

data class TensorSpec(val shape: List<Int>, val dtype: DType) {
    val size: Int = shape.fold(1, Math::multiplyExact)
}

/** Row-major values in a direct buffer, which every runtime can read in place. */
class Tensor(val spec: TensorSpec) {
    private val storage = ByteBuffer.allocateDirect(Math.multiplyExact(spec.size, spec.dtype.bytes))

    /** A view from the first byte, with a position of its own. */
    val data: ByteBuffer
        get() = storage.duplicate().order(ByteOrder.LITTLE_ENDIAN)

    fun fill(value: (index: Int) -> Double): Tensor = apply {
        val target = data
        repeat(spec.size) { index ->
            val number = value(index)
            when (spec.dtype) {
                DType.FLOAT32 -> target.putFloat(number.toFloat())
                DType.FLOAT64 -> target.putDouble(number)
                DType.INT8, DType.UINT8 -> target.put(number.toInt().toByte())
                DType.INT16 -> target.putShort(number.toInt().toShort())
                DType.INT32 -> target.putInt(number.toInt())
                DType.INT64 -> target.putLong(number.toLong())
                DType.BOOL -> target.put(if (number != 0.0) 1 else 0)
            }
        }
    }

    fun values(): DoubleArray {
        val source = data
        return DoubleArray(spec.size) {
            when (spec.dtype) {
                DType.FLOAT32 -> source.getFloat().toDouble()
                DType.FLOAT64 -> source.getDouble()
                DType.INT8, DType.BOOL -> source.get().toDouble()
                DType.UINT8 -> source.get().toUByte().toDouble()
                DType.INT16 -> source.getShort().toDouble()
                DType.INT32 -> source.getInt().toDouble()
                DType.INT64 -> source.getLong().toDouble()
            }
        }
    }

    /** A converter can narrow an input: LiteRT takes int32 where PyTorch took int64. */
    fun castTo(dtype: DType): Tensor =
        if (dtype == spec.dtype) this else Tensor(spec.copy(dtype = dtype)).fill(values()::get)

    fun write(file: File) = file.writeBytes(ByteArray(storage.capacity()).also { data.get(it) })

    companion object {
        fun read(file: File, spec: TensorSpec): Tensor = Tensor(spec).apply {
            val bytes = file.readBytes()
            require(bytes.size == storage.capacity()) { "$file does not hold a $spec." }
            data.put(bytes)
        }
    }
}
