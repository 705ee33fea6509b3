package dev.pocketrank

import android.content.Context
import java.io.File
import java.io.FileNotFoundException
import java.net.URLEncoder
import org.json.JSONObject

/** Runtimes load from a path, so a file is copied out of the APK when it is first needed. */
internal class BundleAssets(context: Context, private val folder: String) {
    private val assets = context.applicationContext.assets
    private val copies = File(context.noBackupFilesDir, "pocketrank/${URLEncoder.encode(folder, "UTF-8")}")
    private val text = open(MANIFEST_FILE).use { it.readBytes().decodeToString() }

    val manifest = JSONObject(text)

    init {
        // Copies are named by their hashes, so any other name is from an earlier version of the app.
        synchronized(Companion) { copies.listFiles().orEmpty().filter { it.name !in text }.forEach(File::delete) }
    }

    private fun open(path: String) = try {
        assets.open("$folder/$path")
    } catch (_: FileNotFoundException) {
        throw FileNotFoundException("The app has no assets/$folder/$path. `pocketrank app android` puts a bundle there.")
    }

    fun copy(entry: JSONObject): File = synchronized(Companion) {
        val target = File(copies, entry.getString("sha256"))
        if (!target.exists()) {
            copies.mkdirs()
            val partial = File("$target.partial")
            open(entry.getString("path")).use { source ->
                partial.outputStream().use {
                    source.copyTo(it)
                    it.fd.sync()
                }
            }
            check(partial.renameTo(target)) { "Could not write $target." }
        }
        target
    }

    private companion object
}
