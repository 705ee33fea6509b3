package dev.pocketrank.demo

import android.app.Activity
import android.content.Intent
import android.graphics.Bitmap
import android.net.Uri
import android.os.Handler
import android.os.Looper
import android.view.PixelCopy
import android.view.View
import android.view.ViewGroup
import android.widget.TextView
import androidx.core.content.IntentCompat
import androidx.core.view.children
import androidx.core.view.descendants
import androidx.lifecycle.ViewModelProvider
import dev.pocketrank.Backend
import dev.pocketrank.ModelBundle
import java.io.File
import java.time.Duration
import org.json.JSONObject
import org.junit.Assert.assertEquals
import org.junit.Assert.assertFalse
import org.junit.Assert.assertTrue
import org.junit.Assume.assumeTrue
import org.junit.Before
import org.junit.Test
import org.junit.runner.RunWith
import org.robolectric.Robolectric
import org.robolectric.RobolectricTestRunner
import org.robolectric.RuntimeEnvironment
import org.robolectric.Shadows.shadowOf
import org.robolectric.annotation.Config
import org.robolectric.annotation.GraphicsMode

private val OUTPUTS = File("build/outputs/screen").apply { mkdirs() }

/**
 * Uses the app as a person would, and leaves screenshots in OUTPUTS. Only ONNX Runtime has a build
 * for a desktop JVM, so this needs an image classifier with an ONNX file.
 */
@RunWith(RobolectricTestRunner::class)
@GraphicsMode(GraphicsMode.Mode.NATIVE)
@Config(sdk = [35], qualifiers = "w400dp-h944dp-xhdpi")
class ScreenTest {
    private val controller = Robolectric.buildActivity(MainActivity::class.java)
    private val activity get() = controller.get()
    private val root get() = activity.window.decorView
    private val model get() = ViewModelProvider(activity)[DemoModel::class.java]
    private val screen get() = checkNotNull(model.screen.value)
    private val manifest get() = JSONObject(activity.assets.open("bundle/manifest.json").reader().readText())

    @Before
    fun start() {
        controller.setup()
        waitFor { it.bundle != null || it.problem != null }
        assumeTrue(screen.bundle?.let { it.image != null && Backend.ONNX in it.backends } == true)
    }

    private fun waitFor(whileBusy: Boolean = false, condition: (Screen) -> Boolean) {
        val deadline = System.currentTimeMillis() + 300_000
        while (!condition(screen) || (screen.task != null && !whileBusy)) {
            assertTrue("Gave up at ${texts()}", System.currentTimeMillis() < deadline)
            Thread.sleep(5)
            shadowOf(Looper.getMainLooper()).runOneTask()
        }
    }

    private fun shownTextViews(id: Int) =
        root.find<ViewGroup>(id).descendants.filterIsInstance<TextView>().filter { it.isShown }

    private fun texts(id: Int = android.R.id.content) = shownTextViews(id).map { "${it.text}" }.toList()

    private fun assertShows(text: String) = assertTrue("No $text in ${texts()}", texts().any { text in it })

    private fun press(text: String) = with(shownTextViews(android.R.id.content).first { "${it.text}" == text }) {
        assertTrue("$text is disabled", isEnabled)
        performClick()
    }

    private fun choose(backend: Backend) {
        press(backend.title)
        waitFor { it.backend == backend }
    }

    private fun pick(photo: File) {
        press("Choose a photo")
        val request = shadowOf(activity).nextStartedActivityForResult.intent
        shadowOf(activity).receiveResult(request, Activity.RESULT_OK, Intent().setData(Uri.fromFile(photo)))
    }

    private fun race(backend: Backend) {
        choose(backend)
        press("Start the race")
        waitFor { backend in it.races }
    }

    private fun save(bitmap: Bitmap, name: String) = File(OUTPUTS, "$name.png").apply {
        outputStream().use { bitmap.compress(Bitmap.CompressFormat.PNG, 100, it) }
    }

    /** Returns the colour of the background. */
    private fun screenshot(name: String): Int {
        shadowOf(Looper.getMainLooper()).idleFor(Duration.ofSeconds(1))
        root.jumpDrawablesToCurrentState()
        val bitmap = Bitmap.createBitmap(root.width, root.height, Bitmap.Config.ARGB_8888)
        PixelCopy.request(activity.window, bitmap, { assertEquals(PixelCopy.SUCCESS, it) }, Handler(Looper.getMainLooper()))
        save(bitmap, name)
        return bitmap.getPixel(1, root.height - 1)
    }

    @Test
    fun fromTheStartThroughAPredictionAndARaceToASharedFile() {
        assertEquals(screen.bundle?.backends?.map { it.title }, texts(R.id.backends))
        screenshot("start")
        choose(Backend.ONNX)
        pick(save(drawSunset(), "photo"))
        waitFor { it.answer != null || it.problem != null }
        assertEquals(null, screen.problem?.cause)
        screenshot("answer")

        race(Backend.ONNX)
        val light = screenshot("race-light")
        val shown = JSONObject(mapOf("guesses" to texts(R.id.guesses), "races" to texts(R.id.races)))
        File(OUTPUTS, "shown.json").writeText("$shown")

        // Going dark makes a new activity, which must show the same.
        val before = texts()
        RuntimeEnvironment.setQualifiers("+night")
        controller.recreate().visible()
        assertTrue(screenshot("race-dark") != light)
        assertEquals(before, texts())

        press("Share")
        val chooser = shadowOf(activity).nextStartedActivity
        val send = checkNotNull(IntentCompat.getParcelableExtra(chooser, Intent.EXTRA_INTENT, Intent::class.java))
        val uri = checkNotNull(IntentCompat.getParcelableExtra(send, Intent.EXTRA_STREAM, Uri::class.java))
        assertTrue(uri.scheme == "content" && send.flags and Intent.FLAG_GRANT_READ_URI_PERMISSION != 0)
        File(OUTPUTS, "race.json").writeBytes(checkNotNull(activity.contentResolver.openInputStream(uri)).readBytes())
    }

    @Test
    fun aRaceShowsItsProgressAndLocksTheControls() {
        choose(Backend.ONNX)
        press("Start the race")
        waitFor(whileBusy = true) { (it.task?.percent ?: 0) > 0 }
        assertShows("Racing on ONNX Runtime")
        assertTrue(root.find<View>(R.id.progress).isShown)
        assertFalse((root.find<ViewGroup>(R.id.backends).children + root.find<View>(R.id.race)).any { it.isEnabled })
        waitFor { it.races.isNotEmpty() }
        assertFalse(root.find<View>(R.id.progress).isShown)
    }

    @Test
    fun aFileThatIsNoPictureIsNamedAsSuch() {
        pick(File(activity.cacheDir, "notes.png").apply { writeText("This is no picture.") })
        waitFor { it.problem != null }
        assertShows("is not a picture")
        screenshot("error")
        press("Dismiss")
        waitFor { it.problem == null }
        assertFalse(root.find<View>(R.id.problem).isShown)
    }

    @Test
    fun wrongNumbersGetNoTimes() {
        val copy = checkNotNull(screen.bundle).modelFile(Backend.ONNX).apply { referenceOutputs() }.file
        val hash = manifest.getJSONArray("outputs").getJSONObject(0).getString("sha256")
        with(copy.resolveSibling(hash)) { writeBytes(ByteArray(length().toInt())) }
        race(Backend.ONNX)
        assertShows("gives wrong numbers here")
        assertFalse("This model" in texts())
        screenshot("wrong-numbers")
    }

    @Test
    fun aRuntimeThatDoesNotStartSaysWhy() {
        assumeTrue(Backend.LITERT in checkNotNull(screen.bundle).backends)
        race(Backend.LITERT) // Its library is for Android, and this is a desktop.
        assertShows("java.library.path")
    }

    @Test
    fun anotherKindOfModelIsOnlyRacedAndAnUnsuitedGpuIsOff() {
        assumeTrue(Backend.LITERT in checkNotNull(screen.bundle).backends)
        val edited = manifest.apply { remove("image_classifier") }
        val files = edited.getJSONArray("files")
        val verdict = JSONObject(mapOf("suits" to false, "reason" to "Not for the GPU: its weights are sparse."))
        for (place in 0 until files.length()) files.getJSONObject(place).put("gpu", verdict)
        File(activity.cacheDir, "manifest.json").writeText("$edited")
        model.screen.value = screen.copy(bundle = ModelBundle.fromFolder(activity.cacheDir))
        assertShows("can only be raced")
        assertShows("Not for the GPU: its weights are sparse.")
        assertFalse("Choose a photo" in texts())
        assertEquals(listOf("LiteRT GPU"), shownTextViews(R.id.backends).filter { !it.isEnabled }.map { "${it.text}" }.toList())
        screenshot("race-only")
    }
}
