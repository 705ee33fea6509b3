package dev.pocketrank.demo

import android.content.Context
import android.graphics.Canvas
import android.graphics.DashPathEffect
import android.graphics.Paint
import android.util.AttributeSet
import android.view.View
import androidx.core.view.isVisible
import java.text.DecimalFormat
import kotlin.math.ceil
import kotlin.math.max

private const val MOST_STEPS = 6

/** A speed-up as a dot with its interval, on an axis where a dashed line marks the dense model. */
class IntervalChart(context: Context, attributes: AttributeSet?) : View(context, attributes) {
    private val dp = resources.displayMetrics.density
    private val axis = paint(R.color.outline_variant, 1f)
    private val even = paint(R.color.outline, 1.5f).apply { pathEffect = DashPathEffect(floatArrayOf(3 * dp, 4 * dp), 0f) }
    private val mark = paint(R.color.primary, 2f)
    private val labels = paint(R.color.on_surface_variant, 0f).apply {
        textAlign = Paint.Align.CENTER
        textSize = 12 * dp
    }
    private val number = DecimalFormat("0.#")
    private var speedup: Speedup? = null
    private var step = 1.0
    private var steps = 1

    private fun paint(colour: Int, width: Float) = Paint(Paint.ANTI_ALIAS_FLAG).apply {
        color = context.getColor(colour)
        strokeCap = Paint.Cap.ROUND
        strokeWidth = width * dp
    }

    /** The axis runs from zero to a round number above `highest`. */
    fun show(speedup: Speedup?, highest: Double) {
        val end = 1.05 * max(highest, 1.2)
        val roundSteps = generateSequence(1.0) { it * 10 }.flatMap { listOf(it / 2, it, it * 2) }
        step = roundSteps.first { end / it <= MOST_STEPS }
        steps = ceil(end / step).toInt()
        this.speedup = speedup
        isVisible = speedup != null
        invalidate()
    }

    private fun x(ratio: Double) = (12 * dp + (width - 24 * dp) * ratio / (step * steps)).toFloat()

    override fun onDraw(canvas: Canvas) {
        val speedup = speedup ?: return
        val base = height - 24 * dp
        val middle = base / 2
        canvas.drawLine(x(0.0), base, x(step * steps), base, axis)
        for (tick in 0..steps) {
            val x = x(tick * step)
            canvas.drawLine(x, base, x, base + 4 * dp, axis)
            canvas.drawText("${number.format(tick * step)}×", x, base + 17 * dp, labels)
        }
        canvas.drawLine(x(1.0), 2 * dp, x(1.0), base, even)
        canvas.drawLine(x(speedup.low), middle, x(speedup.high), middle, mark)
        for (end in listOf(x(speedup.low), x(speedup.high))) canvas.drawLine(end, middle - 8 * dp, end, middle + 8 * dp, mark)
        canvas.drawCircle(x(speedup.ratio), middle, 4.5f * dp, mark)
    }
}
