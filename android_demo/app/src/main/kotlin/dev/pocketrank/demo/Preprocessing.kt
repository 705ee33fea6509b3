package dev.pocketrank.demo

import kotlin.math.abs
import kotlin.math.max
import kotlin.math.round

class ImageSettings(
    val height: Int,
    val width: Int,
    val cropShare: Double,
    val interpolation: String,
    val mean: List<Double>,
    val std: List<Double>,
    val labels: List<String>,
    val channelsLast: Boolean,
) {
    /** A photo is scaled until it covers this size, and then its centre is cropped. */
    val coverHeight = (height / cropShare).toInt()
    val coverWidth = (width / cropShare).toInt()
}

/** Upright sRGB pixels, row by row, packed as 0xAARRGGBB. */
class Photo(val width: Int, val height: Int, val pixels: IntArray)

private fun bicubic(distance: Double) = when {
    distance < 1 -> (1.5 * distance - 2.5) * distance * distance + 1
    distance < 2 -> ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
    else -> 0.0
}

private class Taps(val first: Int, val weights: List<Double>) {
    inline fun blend(sample: (Int) -> Double): Double {
        var sum = 0.0
        for (index in weights.indices) sum += weights[index] * sample(first + index)
        return sum.coerceIn(0.0, 255.0)
    }
}

/** For each of the `kept` central pixels of an axis resized from `source` to `resized`. */
private fun taps(source: Int, resized: Int, kept: Int, interpolation: String): List<Taps> {
    val step = source.toDouble() / resized
    // Widening the filter is the antialiasing that training had, and Bitmap's scaling lacks.
    val spread = max(step, 1.0)
    val offset = round((resized - kept) / 2.0)
    return List(kept) { index ->
        val centre = (offset + index + 0.5) * step
        if (interpolation == "nearest") return@List Taps(centre.toInt(), listOf(1.0))
        val first = (centre - 2 * spread).toInt().coerceAtLeast(0)
        val last = (centre + 2 * spread).toInt().coerceAtMost(source - 1)
        val weights = (first..last).map {
            val distance = abs(it + 0.5 - centre) / spread
            if (interpolation == "bilinear") max(0.0, 1 - distance) else bicubic(distance)
        }
        val total = weights.sum()
        Taps(first, weights.map { it / total })
    }
}

private fun level(pixel: Int, channel: Int, channels: Int): Double =
    if (channels == 1) {
        0.299 * level(pixel, 0, 3) + 0.587 * level(pixel, 1, 3) + 0.114 * level(pixel, 2, 3)
    } else {
        (pixel shr (16 - 8 * channel) and 0xFF).toDouble()
    }

/** One image's normalized values, in the layout of the model's input. */
fun preprocess(photo: Photo, settings: ImageSettings): DoubleArray = with(settings) {
    val isWider = photo.width.toLong() * coverHeight >= photo.height.toLong() * coverWidth
    val resizedWidth = if (isWider) photo.width * coverHeight / photo.height else coverWidth
    val resizedHeight = if (isWider) coverHeight else photo.height * coverWidth / photo.width
    val columns = taps(photo.width, resizedWidth, width, interpolation)
    val rows = taps(photo.height, resizedHeight, height, interpolation)
    val channels = mean.size
    val area = height * width
    val values = DoubleArray(channels * area)
    for (channel in 0 until channels) {
        val narrowed = DoubleArray(photo.height * width) { place ->
            val rowStart = place / width * photo.width
            columns[place % width].blend { level(photo.pixels[rowStart + it], channel, channels) }
        }
        for (place in 0 until area) {
            val value = rows[place / width].blend { narrowed[it * width + place % width] }
            val index = if (channelsLast) place * channels + channel else channel * area + place
            values[index] = (value / 255 - mean[channel]) / std[channel]
        }
    }
    values
}
