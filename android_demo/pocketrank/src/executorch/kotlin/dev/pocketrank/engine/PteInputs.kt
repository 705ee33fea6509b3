package dev.pocketrank.engine

import java.io.File
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.nio.channels.FileChannel

// Field numbers in ExecuTorch's program.fbs, which only ever gains fields at the end.
private const val PROGRAM_PLANS = 1
private const val PLAN_NAME = 0
private const val PLAN_VALUES = 2
private const val PLAN_INPUTS = 3
private const val VALUE_KIND = 0
private const val VALUE_BODY = 1
private const val KIND_TENSOR = 5
private const val TENSOR_TYPE = 0
private const val TENSOR_SIZES = 2

private val SCALAR_TYPES = mapOf(
    0 to "uint8", 1 to "int8", 2 to "int16", 3 to "int32", 4 to "int64",
    5 to "float16", 6 to "float32", 7 to "float64", 11 to "bool", 15 to "bfloat16",
)

/** The few FlatBuffers reads that this file needs. */
private class Table(private val bytes: ByteBuffer, private val start: Int) {
    private fun position(field: Int): Int? {
        val vtable = start - bytes.getInt(start)
        val slot = 4 + 2 * field
        val offset = if (slot < bytes.getShort(vtable)) bytes.getShort(vtable + slot).toInt() else 0
        return if (offset == 0) null else start + offset
    }

    private fun follow(pointer: Int) = pointer + bytes.getInt(pointer)

    private fun <T> vector(field: Int, width: Int, read: (Int) -> T): List<T> {
        val length = follow(position(field) ?: return emptyList())
        return List(bytes.getInt(length)) { read(length + 4 + width * it) }
    }

    fun byte(field: Int) = position(field)?.let { bytes.get(it).toInt() } ?: 0

    fun table(field: Int) = Table(bytes, follow(checkNotNull(position(field))))

    fun tables(field: Int) = vector(field, 4) { Table(bytes, follow(it)) }

    fun ints(field: Int) = vector(field, 4) { bytes.getInt(it) }

    fun text(field: Int) = vector(field, 1) { bytes.get(it) }.toByteArray().decodeToString()
}

/** The inputs of a `.pte` file's `forward`, which ExecuTorch's Android API does not tell. */
fun pteInputSpecs(model: File): List<TensorSpec> {
    val bytes = FileChannel.open(model.toPath())
        .use { it.map(FileChannel.MapMode.READ_ONLY, 0, it.size()) }
        .order(ByteOrder.LITTLE_ENDIAN)
    val plan = Table(bytes, bytes.getInt(0)).tables(PROGRAM_PLANS)
        .first { it.text(PLAN_NAME) == "forward" }
    val values = plan.tables(PLAN_VALUES)
    return plan.ints(PLAN_INPUTS).map { index ->
        require(values[index].byte(VALUE_KIND) == KIND_TENSOR) { "Every input must be a tensor." }
        val tensor = values[index].table(VALUE_BODY)
        val type = tensor.byte(TENSOR_TYPE)
        TensorSpec(tensor.ints(TENSOR_SIZES), DType.named(SCALAR_TYPES[type] ?: "type $type"))
    }
}
