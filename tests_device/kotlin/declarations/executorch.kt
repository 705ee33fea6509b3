// The signatures that the runner calls in org.pytorch:executorch-android, for type checking where
// that AAR cannot be fetched. They were compared with its source at v1.4.1. Nothing here runs.
@file:Suppress("UNUSED_PARAMETER")

package org.pytorch.executorch

import java.nio.ByteBuffer
import java.nio.DoubleBuffer
import java.nio.FloatBuffer
import java.nio.IntBuffer
import java.nio.LongBuffer

private fun absent(): Nothing = error("ExecuTorch's AAR is not on this class path.")

enum class DType { UINT8, INT8, INT32, INT64, HALF, FLOAT, DOUBLE, BOOL }

interface ExecuTorchRuntime {
    companion object {
        fun getRuntime(): ExecuTorchRuntime = absent()
    }
}

interface Module {
    fun loadMethod(methodName: String)
    fun forward(vararg inputs: EValue): Array<EValue>
    fun destroy()

    companion object {
        const val LOAD_MODE_MMAP = 1
        fun load(modelPath: String?, loadMode: Int, numThreads: Int): Module = absent()
    }
}

interface EValue {
    fun toTensor(): Tensor

    companion object {
        fun from(tensor: Tensor): EValue = absent()
    }
}

interface Tensor {
    val dataAsByteArray: ByteArray
    val dataAsUnsignedByteArray: ByteArray
    val dataAsIntArray: IntArray
    val dataAsLongArray: LongArray
    val dataAsFloatArray: FloatArray
    val dataAsDoubleArray: DoubleArray
    fun shape(): LongArray
    fun dtype(): DType

    companion object {
        fun fromBlobUnsigned(data: ByteBuffer, shape: LongArray): Tensor = absent()
        fun fromBlob(data: FloatArray, shape: LongArray): Tensor = absent()
        fun fromBlob(data: ByteBuffer, shape: LongArray): Tensor = absent()
        fun fromBlob(data: IntBuffer, shape: LongArray): Tensor = absent()
        fun fromBlob(data: LongBuffer, shape: LongArray): Tensor = absent()
        fun fromBlob(data: FloatBuffer, shape: LongArray): Tensor = absent()
        fun fromBlob(data: DoubleBuffer, shape: LongArray): Tensor = absent()
    }
}
