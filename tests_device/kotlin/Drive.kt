@file:JvmName("Drive")

// Lets the Python tests call the app's logic, and compare it with Pillow and PyTorch.
package dev.pocketrank.demo

import dev.pocketrank.runner.Tensor
import dev.pocketrank.runner.pteInputSpecs
import java.io.File
import java.nio.ByteBuffer
import org.json.JSONArray

/** Big-endian integers: the width, the height, then the pixels. */
private fun readPhoto(path: String): Photo {
    val numbers = ByteBuffer.wrap(File(path).readBytes()).asIntBuffer()
    return Photo(numbers.get(), numbers.get(), IntArray(numbers.remaining()).also { numbers.get(it) })
}

/** `trial` holds one file for each output, named by its place. */
private fun trialError(bundle: ModelBundle, trial: File): Double {
    val expected = checkNotNull(bundle.file("onnx", "model")).expected.value
    return relativeError(expected.mapIndexed { place, it -> Tensor.read(File(trial, "$place"), it.values.spec) }, expected)
}

fun main(arguments: Array<String>) {
    val (command, path) = arguments
    val bundle by lazy { ModelBundle(File(path)) }
    val onnx by lazy { bundle.backends.first { it.format == "onnx" } }
    val photos = arguments.drop(2).map(::readPhoto)
    val answer = when (command) {
        "inputs" -> JSONArray(pteInputSpecs(File(path)).map { listOf(it.shape, it.dtype.numpyName) })
        "preprocess" -> JSONArray(photos.map { preprocess(it, checkNotNull(bundle.image)).toList() })
        "classify" -> JSONArray(classify(bundle, onnx, photos[0]).map { listOf(it.label, it.probability) })
        "errors" -> JSONArray(File(path, "trials").listFiles()!!.sorted().map { "${trialError(bundle, it)}" })
        "summary" -> JSONArray(listOf(race(bundle, onnx).summary(), bundle.image != null))
        else -> sharedRaces(bundle, DeviceState("a JVM", true, false), listOf(race(bundle, onnx)))
    }
    println(answer)
}
