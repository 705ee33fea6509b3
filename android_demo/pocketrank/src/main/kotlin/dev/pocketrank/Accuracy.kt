package dev.pocketrank

import dev.pocketrank.engine.Tensor
import kotlin.math.max
import kotlin.math.sqrt

// This is pocketbench's accuracy.py, which explains the measure. A test holds the two together.
private const val NOT_JUDGED = 0.0
private const val DISCRETE = -1.0
private const val WRONG = Double.POSITIVE_INFINITY

/** An output's right values. Without `scales`, as in older bundles, all of them are one part. */
class Reference(val values: Tensor, val scales: Tensor? = null)

/** The values of an output that have the same scale. */
private class Part(private val scale: Double) {
    private var size = 0
    private var unequal = 0
    private var squares = 0.0

    fun add(actual: Double, expected: Double) {
        size++
        if (actual == expected || (actual.isNaN() && expected.isNaN())) return
        unequal++
        squares += (actual - expected) * (actual - expected)
    }

    fun error() = when {
        scale == NOT_JUDGED -> 0.0
        scale == DISCRETE -> unequal.toDouble() / size
        squares.isFinite() -> sqrt(squares / size) / scale
        else -> WRONG
    }
}

private fun scaleAsOnePart(expected: Tensor): Double {
    if (!expected.spec.dtype.isFloat) return DISCRETE
    val squares = expected.values().sumOf { if (it.isFinite()) it * it else 0.0 }
    return if (squares > 0) sqrt(squares / max(1, expected.spec.size)) else 1.0
}

private fun tensorError(actual: Tensor, reference: Reference): Double {
    if (actual.spec.shape != reference.values.spec.shape) return WRONG
    val (values, expected) = actual.values() to reference.values.values()
    val scales = reference.scales?.values() ?: DoubleArray(values.size).apply { fill(scaleAsOnePart(reference.values)) }
    val parts = HashMap<Double, Part>()
    scales.forEachIndexed { index, scale -> parts.getOrPut(scale) { Part(scale) }.add(values[index], expected[index]) }
    return parts.values.maxOfOrNull(Part::error) ?: 0.0
}

/** The worst part's root-mean-square error over its scale, or its share of unequal values. */
fun relativeError(actual: List<Tensor>, expected: List<Reference>): Double =
    if (actual.size != expected.size) WRONG else actual.zip(expected, ::tensorError).maxOrNull() ?: 0.0
