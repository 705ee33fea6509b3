@file:JvmName("Drive")

// Lets the Python tests call the library and the app's race, and compare them with PyTorch.
package dev.pocketrank.demo

import dev.pocketrank.Backend
import dev.pocketrank.ModelBundle
import dev.pocketrank.PixelRows
import dev.pocketrank.Preprocessor
import dev.pocketrank.engine.DType
import dev.pocketrank.engine.Tensor
import dev.pocketrank.engine.TensorSpec
import dev.pocketrank.engine.explain
import dev.pocketrank.engine.pteInputSpecs
import dev.pocketrank.relativeError
import java.io.File
import java.nio.ByteBuffer
import org.json.JSONArray
import org.json.JSONObject

private const val FRAMES = 200
private val BACKEND = Backend.valueOf(checkNotNull(System.getProperty("backend")))

/** From a file of big-endian integers: the width, the height, then the pixels. */
private class Photo(path: String) : PixelRows {
    private val numbers = ByteBuffer.wrap(File(path).readBytes()).asIntBuffer().run { IntArray(remaining()).also(::get) }
    val width = numbers[0]
    val height = numbers[1]

    override fun read(y: Int, row: IntArray) = System.arraycopy(numbers, 2 + y * width, row, 0, width)
}

private fun preprocess(bundle: ModelBundle, photos: List<Photo>) = with(checkNotNull(bundle.image)) {
    val preprocessor = Preprocessor(this)
    val target = Tensor(TensorSpec(listOf(mean.size, height, width), DType.FLOAT32))
    photos.map { target.apply { preprocessor.write(it.width, it.height, it, this) }.values().toList() }
}

/** `trial` holds one file for each output, named by its place. */
private fun trialError(bundle: ModelBundle, trial: File): Double {
    val expected = bundle.modelFile(BACKEND).referenceOutputs()
    return relativeError(expected.mapIndexed { place, it -> Tensor.read(File(trial, "$place"), it.values.spec) }, expected)
}

/** Each frame is a JSON object with every input's values. */
private fun predict(bundle: ModelBundle, batchSize: Int?, frames: List<String>) =
    bundle.loadModel(BACKEND, batchSize = batchSize).use { model ->
        frames.map(::JSONObject).map { frame ->
            for (name in frame.keys()) model.input(name).fill(frame.getJSONArray(name)::getDouble)
            model.run()
            model.outputs.mapValues { (_, tensor) -> listOf(tensor.spec.shape, tensor.values().toList()) }
        }
    }

// By reflection, since this file is compiled against Android's classes.
private fun allocatedBytes(): Long {
    val threads = Class.forName("java.lang.management.ManagementFactory").getMethod("getThreadMXBean").invoke(null)
    return Class.forName("com.sun.management.ThreadMXBean").getMethod("getCurrentThreadAllocatedBytes").invoke(threads) as Long
}

private fun bytesPerFrame(bundle: ModelBundle, photo: Photo) = bundle.loadClassifier(BACKEND).use { classifier ->
    classifier.classify(photo.width, photo.height, rows = photo)
    val before = allocatedBytes()
    repeat(FRAMES) { classifier.classify(photo.width, photo.height, rows = photo) }
    (allocatedBytes() - before) / FRAMES
}

private fun answer(command: String, path: String, words: List<String>): Any {
    val bundle by lazy { ModelBundle.fromFolder(File(path)) }
    val photos by lazy { words.map(::Photo) }
    return when (command) {
        "inputs" -> pteInputSpecs(File(path)).map { listOf(it.shape, it.dtype.numpyName) }
        "preprocess" -> preprocess(bundle, photos)
        "classify" -> bundle.loadClassifier(BACKEND).use { classifier ->
            photos.map { classifier.classify(it.width, it.height, rows = it).map { (label, p) -> listOf(label, p) } }
        }
        "errors" -> File(path, "trials").listFiles().orEmpty().sorted().map { "${trialError(bundle, it)}" }
        "predict" -> predict(bundle, words[0].toIntOrNull(), words.drop(1))
        "files" -> bundle.backends.associate { backend ->
            "$backend" to (bundle.obstacle(backend) ?: listOfNotNull(bundle.modelFile(backend), bundle.baselineFile(backend)).map { it.path })
        }
        "allocation" -> bytesPerFrame(bundle, photos[0])
        "closed" -> bundle.loadModel(BACKEND).apply { close() }.apply { close() }.run()
        else -> JSONObject(sharedRaces(bundle, DeviceState("a JVM", true, false), listOf(race(bundle, BACKEND))))
    }
}

/** The answer goes to a file, since the runtimes print. */
fun main(arguments: Array<String>) {
    val (target, command, path) = arguments
    val answer = runCatching { answer(command, path, arguments.drop(3)) }.getOrElse { it.explain() }
    File(target).writeText("${JSONArray(listOf(answer))}")
}
