package dev.pocketrank.engine

import java.io.File
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.nio.FloatBuffer
import java.nio.LongBuffer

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
            entries.find { it.numpyName == name } ?: error("pocketrank passes no $name tensors on Android.")
    }
}

data class TensorSpec(val shape: List<Int>, val dtype: DType) {
    val size: Int = shape.fold(1, Math::multiplyExact)
}

/** Row-major values in a direct buffer, which every runtime can read in place. */
class Tensor private constructor(val spec: TensorSpec, private val storage: ByteBuffer) {
    constructor(spec: TensorSpec) : this(
        spec,
        ByteBuffer.allocateDirect(Math.multiplyExact(spec.size, spec.dtype.bytes)).order(ByteOrder.LITTLE_ENDIAN),
    )

    /** A view from the first byte, with a position of its own. So are [floats] and [longs]. */
    val data: ByteBuffer
        get() = storage.duplicate().order(ByteOrder.LITTLE_ENDIAN)

    val floats: FloatBuffer
        get() = holding(DType.FLOAT32).asFloatBuffer()

    val longs: LongBuffer
        get() = holding(DType.INT64).asLongBuffer()

    private fun holding(dtype: DType) = storage.also {
        check(spec.dtype == dtype) { "This tensor holds ${spec.dtype.numpyName}, not ${dtype.numpyName}." }
    }

    operator fun get(index: Int): Double {
        val at = index * spec.dtype.bytes
        return when (spec.dtype) {
            DType.FLOAT32 -> storage.getFloat(at).toDouble()
            DType.FLOAT64 -> storage.getDouble(at)
            DType.INT8, DType.BOOL -> storage.get(at).toDouble()
            DType.UINT8 -> storage.get(at).toUByte().toDouble()
            DType.INT16 -> storage.getShort(at).toDouble()
            DType.INT32 -> storage.getInt(at).toDouble()
            DType.INT64 -> storage.getLong(at).toDouble()
        }
    }

    operator fun set(index: Int, number: Double) {
        val at = index * spec.dtype.bytes
        when (spec.dtype) {
            DType.FLOAT32 -> storage.putFloat(at, number.toFloat())
            DType.FLOAT64 -> storage.putDouble(at, number)
            DType.INT8, DType.UINT8 -> storage.put(at, number.toInt().toByte())
            DType.INT16 -> storage.putShort(at, number.toInt().toShort())
            DType.INT32 -> storage.putInt(at, number.toInt())
            DType.INT64 -> storage.putLong(at, number.toLong())
            DType.BOOL -> storage.put(at, if (number != 0.0) 1 else 0)
        }
    }

    inline fun fill(value: (index: Int) -> Double): Tensor = apply {
        for (index in 0 until spec.size) this[index] = value(index)
    }

    fun values() = DoubleArray(spec.size, ::get)

    /** A converter can narrow an input: LiteRT takes int32 where PyTorch took int64. */
    internal fun castFrom(source: Tensor): Tensor = apply {
        for (index in 0 until spec.size) {
            this[index] = source[index]
            require(spec.dtype.isFloat || this[index] == source[index]) {
                "This runtime takes ${spec.dtype.numpyName}, which cannot hold ${source[index]}."
            }
        }
    }

    internal fun castTo(dtype: DType) = if (dtype == spec.dtype) this else Tensor(spec.copy(dtype = dtype)).castFrom(this)

    /** The same memory in another shape. */
    internal fun reshaped(shape: List<Int>) = Tensor(spec.copy(shape = shape), storage)

    fun write(file: File) = file.writeBytes(ByteArray(storage.capacity()).also { data.get(it) })

    companion object {
        fun read(file: File, spec: TensorSpec): Tensor = Tensor(spec).apply {
            val bytes = file.readBytes()
            require(bytes.size == storage.capacity()) { "$file does not hold a $spec." }
            data.put(bytes)
        }
    }
}
