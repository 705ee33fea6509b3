package dev.pocketrank

import android.graphics.Bitmap
import kotlin.math.abs
import kotlin.math.exp

data class Guess(val label: String, val probability: Double)

/** `scores` are logits, unless the model ends in a softmax of its own. They are overwritten. */
internal fun topGuesses(scores: DoubleArray, labels: List<String>, count: Int): List<Guess> {
    check(scores.none { it.isNaN() }) { "The model's scores are not numbers." }
    if (scores.any { it < 0 } || abs(scores.sum() - 1) > 1e-3) {
        val highest = scores.max()
        for (index in scores.indices) scores[index] = exp(scores[index] - highest)
    }
    val total = scores.sum()
    return List(minOf(count, scores.size)) {
        var best = 0
        for (index in scores.indices) if (scores[index] > scores[best]) best = index
        Guess(labels.getOrElse(best) { "class $best" }, scores[best] / total).also { scores[best] = -1.0 }
    }
}

/** An image classifier that stays loaded. Use it from one thread, as you would its [model]. */
class Classifier internal constructor(
    private val preprocessor: Preprocessor,
    val model: Model,
    private val labels: List<String>,
) : AutoCloseable by model {
    private val input = model.inputs.values.first()
    private val output = model.outputs.values.first()
    private val scores = DoubleArray(output.spec.size / input.spec.shape[0])

    /** The `count` likeliest labels for an upright bitmap of any size, best first. */
    @JvmOverloads
    fun classify(bitmap: Bitmap, count: Int = 5): List<Guess> {
        // A hardware bitmap's pixels are on the GPU.
        val readable = if (bitmap.config == Bitmap.Config.HARDWARE) bitmap.copy(Bitmap.Config.ARGB_8888, false) else bitmap
        val width = readable.width
        return classify(width, readable.height, count) { y, row -> readable.getPixels(row, 0, width, 0, y, width, 1) }
    }

    /** The same for a picture that is not in a bitmap, such as a camera's frame. */
    @JvmOverloads
    fun classify(width: Int, height: Int, count: Int = 5, rows: PixelRows): List<Guess> {
        preprocessor.write(width, height, rows, input)
        model.run()
        for (index in scores.indices) scores[index] = output[index]
        return topGuesses(scores, labels, count)
    }
}
