package dev.pocketrank.demo

import android.content.ClipData
import android.content.ContentProvider
import android.content.ContentValues
import android.content.Context
import android.content.Intent
import android.database.Cursor
import android.database.MatrixCursor
import android.net.Uri
import android.os.ParcelFileDescriptor
import android.provider.OpenableColumns
import java.io.File

private const val FILE_NAME = "race.json"
private const val MEDIA_TYPE = "application/json"

private fun raceFile(context: Context?) = File(checkNotNull(context).cacheDir, FILE_NAME)

fun shareIntent(context: Context, races: String): Intent {
    raceFile(context).writeText(races)
    val uri = Uri.parse("content://${context.packageName}.races/$FILE_NAME")
    val send = Intent(Intent.ACTION_SEND)
        .setType(MEDIA_TYPE)
        .putExtra(Intent.EXTRA_STREAM, uri)
        .addFlags(Intent.FLAG_GRANT_READ_URI_PERMISSION)
    send.clipData = ClipData.newRawUri(FILE_NAME, uri)
    return Intent.createChooser(send, null)
}

/** Serves that one file, read-only, whatever path it is asked for. */
class RaceProvider : ContentProvider() {
    override fun onCreate() = true

    override fun getType(uri: Uri) = MEDIA_TYPE

    override fun openFile(uri: Uri, mode: String): ParcelFileDescriptor =
        ParcelFileDescriptor.open(raceFile(context), ParcelFileDescriptor.MODE_READ_ONLY)

    override fun query(
        uri: Uri,
        projection: Array<String>?,
        selection: String?,
        selectionArgs: Array<String>?,
        sortOrder: String?,
    ): Cursor {
        val facts = mapOf<String, Any>(
            OpenableColumns.DISPLAY_NAME to FILE_NAME,
            OpenableColumns.SIZE to raceFile(context).length(),
        )
        val columns = projection ?: facts.keys.toTypedArray()
        return MatrixCursor(columns).apply { addRow(columns.map { facts[it] }) }
    }

    override fun insert(uri: Uri, values: ContentValues?): Uri? = null

    override fun update(uri: Uri, values: ContentValues?, where: String?, args: Array<String>?) = 0

    override fun delete(uri: Uri, where: String?, args: Array<String>?) = 0
}
