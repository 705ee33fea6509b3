package dev.pocketrank.demo

import android.content.Context
import android.content.res.AssetManager
import android.graphics.Bitmap
import android.graphics.ColorSpace
import android.graphics.ImageDecoder
import android.net.Uri
import android.os.Build
import android.os.PowerManager
import java.io.File
import kotlin.math.max
import kotlin.math.min

private const val ASSET_FOLDER = "bundle"
private const val LONGEST_SIDE = 4096

private fun AssetManager.copy(asset: String, target: File) {
    val children = list(asset).orEmpty()
    if (children.isEmpty()) {
        open(asset).use { source -> target.outputStream().use { source.copyTo(it) } }
    } else {
        target.mkdirs()
        for (child in children) copy("$asset/$child", File(target, child))
    }
}

/** Runtimes load from a path, so the bundle is copied out of the APK whenever it has changed. */
@Synchronized
fun installBundle(context: Context): ModelBundle {
    check(MANIFEST_FILE in context.assets.list(ASSET_FOLDER).orEmpty()) {
        context.getString(R.string.no_bundle)
    }
    val folder = File(context.noBackupFilesDir, ASSET_FOLDER)
    val packaged = context.assets.open("$ASSET_FOLDER/$MANIFEST_FILE").use { it.readBytes() }
    val installed = File(folder, MANIFEST_FILE)
    if (!installed.exists() || !installed.readBytes().contentEquals(packaged)) {
        val staging = File(context.noBackupFilesDir, "$ASSET_FOLDER.partial")
        staging.deleteRecursively()
        context.assets.copy(ASSET_FOLDER, staging)
        folder.deleteRecursively()
        check(staging.renameTo(folder)) { "Could not write $folder." }
    }
    return ModelBundle(folder)
}

/** ImageDecoder applies the photo's rotation. A large one is decoded at a fraction of its size. */
fun decodePhoto(context: Context, uri: Uri, settings: ImageSettings): Bitmap =
    ImageDecoder.decodeBitmap(ImageDecoder.createSource(context.contentResolver, uri)) { decoder, info, _ ->
        val (width, height) = info.size.width to info.size.height
        val spare = min(width, height) / (2 * max(settings.coverWidth, settings.coverHeight))
        decoder.setTargetSampleSize(maxOf(1, spare, max(width, height) / LONGEST_SIDE))
        decoder.setTargetColorSpace(ColorSpace.get(ColorSpace.Named.SRGB))
        decoder.allocator = ImageDecoder.ALLOCATOR_SOFTWARE
    }

fun Bitmap.toPhoto() =
    Photo(width, height, IntArray(width * height).also { getPixels(it, 0, width, 0, 0, width, height) })

fun isThrottled(context: Context): Boolean {
    val power = checkNotNull(context.getSystemService(PowerManager::class.java))
    return power.isPowerSaveMode ||
        (Build.VERSION.SDK_INT >= 29 && power.currentThermalStatus > PowerManager.THERMAL_STATUS_NONE)
}

fun deviceState(throttled: Boolean): DeviceState {
    val soc = if (Build.VERSION.SDK_INT >= 31) Build.SOC_MODEL else Build.HARDWARE
    return DeviceState(
        name = "${Build.MANUFACTURER} ${Build.MODEL} ($soc, Android ${Build.VERSION.RELEASE})",
        emulated = Build.HARDWARE in setOf("ranchu", "goldfish", "cutf_cvm"),
        throttled = throttled,
    )
}
