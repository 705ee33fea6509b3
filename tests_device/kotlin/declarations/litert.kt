// The signatures that the GPU engine calls in com.google.ai.edge.litert:litert, for type checking
// where that AAR cannot be fetched. They were compared with its source at v2.2.0. Nothing here runs.
@file:Suppress("UNUSED_PARAMETER")

package com.google.ai.edge.litert

enum class Accelerator { GPU }

interface TensorBuffer : AutoCloseable {
    fun writeFloat(data: FloatArray)
    fun writeInt(data: IntArray)
    fun readFloat(): FloatArray
    fun readInt(): IntArray
}

interface CompiledModel : AutoCloseable {
    class GpuOptions(val precision: Precision? = null) {
        enum class Precision { FP32 }
    }

    class Options(vararg accelerators: Accelerator) {
        var gpuOptions: GpuOptions? = null
    }

    fun createInputBuffer(inputName: String, signature: String): TensorBuffer
    fun createOutputBuffer(outputName: String, signature: String): TensorBuffer
    fun createInputBuffers(): List<TensorBuffer>
    fun createOutputBuffers(): List<TensorBuffer>
    fun run(inputs: List<TensorBuffer>, outputs: List<TensorBuffer>)
    fun run(inputs: Map<String, TensorBuffer>, outputs: Map<String, TensorBuffer>, signature: String)

    companion object {
        fun create(filePath: String, options: Options): CompiledModel =
            error("LiteRT's AAR is not on this class path.")
    }
}
