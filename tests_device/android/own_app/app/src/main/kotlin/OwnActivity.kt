package dev.pocketrank.demo

import android.app.Activity
import android.graphics.Bitmap

/** Keeps the docs' examples from being shrunk away. It is never started. */
class OwnActivity : Activity() {
    override fun onStart() {
        super.onStart()
        for (example in examples) example(this, Bitmap.createBitmap(1, 1, Bitmap.Config.ARGB_8888), FloatArray(1))
    }
}
