package dev.pocketrank.demo

import android.content.pm.PackageManager
import android.graphics.Bitmap
import androidx.test.platform.app.InstrumentationRegistry
import dev.pocketrank.ModelBundle
import org.junit.Assert.assertEquals
import org.junit.Assert.assertNull
import org.junit.Assert.assertTrue
import org.junit.Assume.assumeNotNull
import org.junit.Test

/** Runs the packaged bundle in the real runtimes, on a phone or an emulator. */
class BundleTest {
    private val context = InstrumentationRegistry.getInstrumentation().targetContext
    private val bundle = ModelBundle.fromAssets(context)
    private val backends = bundle.backends.filter { it.accelerator != "gpu" }

    @Test
    fun everyFileGivesTheReferenceOutputs() {
        assertTrue(backends.isNotEmpty())
        for (backend in backends) assertNull(backend.title, race(bundle, backend).failure)
    }

    @Test
    fun theRuntimesAgreeOnAPhoto() {
        assumeNotNull(bundle.image)
        val photo = Bitmap.createBitmap(IntArray(64 * 48) { it * 0x010305 or (0xFF shl 24) }, 64, 48, Bitmap.Config.ARGB_8888)
        val best = backends.map { backend -> bundle.loadClassifier(backend).use { it.classify(photo)[0].probability } }
        for (probability in best) assertEquals(best[0], probability, 0.05)
    }

    @Test
    fun theAppAsksForNoPermission() {
        val info = context.packageManager.getPackageInfo(context.packageName, PackageManager.GET_PERMISSIONS)
        assertEquals(listOf<String>(), info.requestedPermissions.orEmpty().toList())
    }
}
