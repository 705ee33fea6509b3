package dev.pocketrank.demo

import android.graphics.Bitmap
import android.graphics.Canvas
import android.graphics.Color
import android.graphics.LinearGradient
import android.graphics.Paint
import android.graphics.Path
import android.graphics.Shader
import kotlin.math.sin

/** A picture to choose in place of a photo. */
fun drawSunset(): Bitmap = Bitmap.createBitmap(960, 640, Bitmap.Config.ARGB_8888).also { bitmap ->
    val canvas = Canvas(bitmap)
    fun paint(colour: String) = Paint(Paint.ANTI_ALIAS_FLAG).apply { color = Color.parseColor(colour) }
    val sky = listOf("#5B3A8C", "#E8636B", "#FFC46B").map(Color::parseColor).toIntArray()
    canvas.drawPaint(Paint().apply { shader = LinearGradient(0f, 0f, 0f, 420f, sky, null, Shader.TileMode.CLAMP) })
    canvas.drawCircle(590f, 320f, 110f, paint("#33FFF1C2"))
    canvas.drawCircle(590f, 320f, 70f, paint("#FFF1C2"))
    listOf("#B9566F", "#783D66", "#472B55", "#271C3B").forEachIndexed { depth, colour ->
        val ridge = Path().apply { moveTo(0f, 640f) }
        for (x in 0..960 step 4) {
            val waves = 30 * sin(x / 130.0 + 2.4 * depth) + 11 * sin(x / 47.0 + depth) + 3 * sin(x / 17.0)
            ridge.lineTo(x.toFloat(), (370 + 58 * depth + waves).toFloat())
        }
        canvas.drawPath(ridge.apply { lineTo(960f, 640f) }, paint(colour))
    }
}
