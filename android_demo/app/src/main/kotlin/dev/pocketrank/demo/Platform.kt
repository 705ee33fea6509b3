package dev.pocketrank.demo

import android.content.ClipData
import android.content.Context
import android.content.Intent
import android.graphics.Bitmap
import android.graphics.ColorSpace
import android.graphics.ImageDecoder
import android.net.Uri
import android.os.Build
import android.os.PowerManager
import androidx.core.content.FileProvider
import dev.pocketrank.ImageSettings
import java.io.File
import java.nio.ByteBuffer
import kotlin.math.max
import kotlin.math.min

private const val SHORTEST_SIDE = 720
private const val LONGEST_SIDE = 4096

/** ImageDecoder applies the photo's rotation. A large one is decoded at a fraction of its size. */
fun decodePhoto(context: Context, uri: Uri, settings: ImageSettings): Bitmap {
    val bytes = checkNotNull(context.contentResolver.openInputStream(uri)) { "The photo is gone." }.use { it.readBytes() }
    return try {
        ImageDecoder.decodeBitmap(ImageDecoder.createSource(ByteBuffer.wrap(bytes))) { decoder, info, _ ->
            val (width, height) = info.size.width to info.size.height
            val spare = min(width, height) / maxOf(SHORTEST_SIDE, 2 * settings.coverWidth, 2 * settings.coverHeight)
            decoder.setTargetSampleSize(maxOf(1, spare, max(width, height) / LONGEST_SIDE))
            decoder.setTargetColorSpace(ColorSpace.get(ColorSpace.Named.SRGB))
            decoder.allocator = ImageDecoder.ALLOCATOR_SOFTWARE
        }
    } catch (_: ImageDecoder.DecodeException) {
        error("That file is damaged, or is not a picture. Choose another.")
    }
}

fun isThrottled(context: Context): Boolean {
    val power = checkNotNull(context.getSystemService(PowerManager::class.java))
    return power.isPowerSaveMode ||
        (Build.VERSION.SDK_INT >= 29 && power.currentThermalStatus > PowerManager.THERMAL_STATUS_NONE)
}

fun deviceState(throttled: Boolean): DeviceState {
    val soc = if (Build.VERSION.SDK_INT >= 31) Build.SOC_MODEL else Build.HARDWARE
    return DeviceState(
        name = "${Build.MANUFACTURER} ${Build.MODEL} ($soc, Android ${Build.VERSION.RELEASE})",
        emulated = Build.HARDWARE in setOf("ranchu", "goldfish", "cutf_cvm", "robolectric"),
        throttled = throttled,
    )
}

fun shareIntent(context: Context, races: String): Intent {
    val file = File(context.cacheDir, "races").apply { mkdirs() }.resolve("race.json").apply { writeText(races) }
    val uri = FileProvider.getUriForFile(context, "${context.packageName}.races", file)
    val send = Intent(Intent.ACTION_SEND)
        .setType("application/json")
        .putExtra(Intent.EXTRA_STREAM, uri)
        .addFlags(Intent.FLAG_GRANT_READ_URI_PERMISSION)
    send.clipData = ClipData.newRawUri(file.name, uri)
    return Intent.createChooser(send, null)
}
