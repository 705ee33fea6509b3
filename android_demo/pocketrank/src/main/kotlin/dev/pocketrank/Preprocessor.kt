package dev.pocketrank

import dev.pocketrank.engine.Tensor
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

fun interface PixelRows {
    /** Fills `row` with line `y` of an upright picture, as sRGB packed into 0xAARRGGBB. */
    fun read(y: Int, row: IntArray)
}

private fun bicubic(distance: Double) = when {
    distance < 1 -> (1.5 * distance - 2.5) * distance * distance + 1
    distance < 2 -> ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
    else -> 0.0
}

private class Taps(val first: Int, val weights: FloatArray) {
    inline fun blend(sample: (Int) -> Float): Float {
        var sum = 0f
        for (index in weights.indices) sum += weights[index] * sample(first + index)
        return sum.coerceIn(0f, 255f)
    }
}

/** For each of the `kept` central pixels of an axis resized from `source` to `resized`. */
private fun taps(source: Int, resized: Int, kept: Int, interpolation: String): Array<Taps> {
    val step = source.toDouble() / resized
    // Widening the filter is the antialiasing that training had, and Bitmap's scaling lacks.
    val spread = max(step, 1.0)
    val offset = round((resized - kept) / 2.0)
    return Array(kept) { index ->
        val centre = (offset + index + 0.5) * step
        if (interpolation == "nearest") return@Array Taps(centre.toInt(), floatArrayOf(1f))
        val reach = if (interpolation == "bilinear") spread else 2 * spread
        val first = (centre - reach).toInt().coerceAtLeast(0)
        val last = (centre + reach).toInt().coerceAtMost(source - 1)
        val weights = (first..last).map {
            val distance = abs(it + 0.5 - centre) / spread
            if (interpolation == "bilinear") max(0.0, 1 - distance) else bicubic(distance)
        }
        val total = weights.sum()
        Taps(first, FloatArray(weights.size) { (weights[it] / total).toFloat() })
    }
}

private fun level(pixel: Int, channel: Int) = (pixel shr (16 - 8 * channel) and 0xFF).toFloat()

private fun grey(pixel: Int) = 0.299f * level(pixel, 0) + 0.587f * level(pixel, 1) + 0.114f * level(pixel, 2)

/** The filters and the scratch space for pictures of one size. */
private class Resizer(val sourceWidth: Int, val sourceHeight: Int, private val settings: ImageSettings) {
    private val width = settings.width
    private val channels = settings.mean.size
    private val columns: Array<Taps>
    private val lines: Array<Taps>

    init {
        with(settings) {
            val isWider = sourceWidth.toLong() * coverHeight >= sourceHeight.toLong() * coverWidth
            val resizedWidth = if (isWider) sourceWidth * coverHeight / sourceHeight else coverWidth
            val resizedHeight = if (isWider) coverHeight else sourceHeight * coverWidth / sourceWidth
            columns = taps(sourceWidth, resizedWidth, width, interpolation)
            lines = taps(sourceHeight, resizedHeight, height, interpolation)
        }
    }

    private val top = lines.first().first
    private val bottom = lines.last().run { first + weights.size }
    private val row = IntArray(sourceWidth)
    private val levels = FloatArray(sourceWidth)
    private val narrowed = Array(channels) { FloatArray((bottom - top) * width) }

    /** Resizes across. [at] then resizes down. */
    fun read(rows: PixelRows) {
        for (y in top until bottom) {
            rows.read(y, row)
            for (channel in 0 until channels) {
                for (x in row.indices) levels[x] = if (channels == 1) grey(row[x]) else level(row[x], channel)
                for (x in 0 until width) narrowed[channel][(y - top) * width + x] = columns[x].blend { levels[it] }
            }
        }
    }

    fun at(channel: Int, y: Int, x: Int) = lines[y].blend { narrowed[channel][(it - top) * width + x] }
}

/** Resizes, crops and normalizes as in training. It allocates only when the pictures' size changes. */
class Preprocessor(private val settings: ImageSettings) {
    private var resizer: Resizer? = null

    init {
        require(settings.mean.size in listOf(1, 3)) { "A photo gives 1 or 3 channels, not ${settings.mean.size}." }
    }

    /** A `target` that holds a batch gets the picture in every row. */
    fun write(sourceWidth: Int, sourceHeight: Int, rows: PixelRows, target: Tensor) = with(settings) {
        require(sourceWidth > 0 && sourceHeight > 0) { "The picture is empty." }
        val channels = mean.size
        val size = channels * height * width
        require(target.spec.size % size == 0) { "The model takes ${target.spec.shape}, not pictures of $width by $height." }
        val resized = resizer?.takeIf { it.sourceWidth == sourceWidth && it.sourceHeight == sourceHeight }
            ?: Resizer(sourceWidth, sourceHeight, settings).also { resizer = it }
        resized.read(rows)
        for (channel in 0 until channels) {
            val centre = mean[channel]
            val spread = std[channel]
            for (y in 0 until height) for (x in 0 until width) {
                val place = y * width + x
                val index = if (channelsLast) place * channels + channel else channel * height * width + place
                target[index] = (resized.at(channel, y, x) / 255 - centre) / spread
            }
        }
        for (index in size until target.spec.size) target[index] = target[index - size]
    }
}
