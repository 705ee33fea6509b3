package dev.pocketrank.demo

import android.graphics.Bitmap
import dev.pocketrank.ModelBundle
import java.io.ByteArrayOutputStream
import java.io.File
import java.io.FileNotFoundException
import java.io.PrintStream
import org.junit.Assert.assertEquals
import org.junit.Assert.assertFalse
import org.junit.Assert.assertThrows
import org.junit.Assert.assertTrue
import org.junit.Test
import org.junit.runner.RunWith
import org.robolectric.RobolectricTestRunner
import org.robolectric.RuntimeEnvironment
import org.robolectric.annotation.Config
import org.robolectric.annotation.GraphicsMode

/** The library on a bundle that was copied by hand into assets/by hand, with only ONNX files. */
@RunWith(RobolectricTestRunner::class)
@GraphicsMode(GraphicsMode.Mode.NATIVE)
@Config(sdk = [35])
class AssetsTest {
    private val context = RuntimeEnvironment.getApplication()

    private fun copies() = context.noBackupFilesDir.walk().filter(File::isFile).toList()

    /** The test that builds this app writes `examples` from the docs. */
    @Test
    fun theExamplesInTheDocsRun() {
        val size = checkNotNull(ModelBundle.fromAssets(context, "by hand").image).run { 3 * height * width }
        val (printed, console) = ByteArrayOutputStream() to System.out
        System.setOut(PrintStream(printed, true))
        try {
            for (example in examples) example(context, drawSunset(), FloatArray(size))
        } finally {
            System.setOut(console)
        }
        assertTrue("$printed", Regex("Sunset: 0\\.\\d+\n-?\\d.*\n").matches("$printed"))
    }

    @Test
    fun onlyTheModelIsCopiedOnceAndOlderCopiesGo() {
        val bitmap = Bitmap.createBitmap(9, 7, Bitmap.Config.RGB_565)
        fun classify() = ModelBundle.fromAssets(context, "by hand").loadClassifier().use { it.classify(bitmap, 2) }
        assertEquals(2, classify().size)
        val copy = copies().single().apply { setLastModified(1000) }
        val older = copy.resolveSibling("0".repeat(64)).apply { writeText("an earlier model") }
        classify()
        assertFalse(older.exists())
        assertEquals(1000, copies().single().lastModified())
    }

    @Test
    fun aMissingBundleIsNamed() {
        val error = assertThrows(FileNotFoundException::class.java) { ModelBundle.fromAssets(context, "none") }
        assertTrue("assets/none/manifest.json" in "$error")
    }
}
