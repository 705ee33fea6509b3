package dev.pocketrank.demo

import android.app.Activity
import android.content.Intent
import android.net.Uri
import android.os.Bundle
import android.view.View
import android.widget.ArrayAdapter
import android.widget.ImageView
import android.widget.Spinner
import android.widget.TextView
import java.util.concurrent.Executors

private const val PICK_PHOTO = 1

// One thread for the whole process: two races must not overlap, and GPU state belongs to a thread.
private val worker = Executors.newSingleThreadExecutor()

class MainActivity : Activity() {
    private val bundle by lazy { installBundle(this) }
    private val races = linkedMapOf<Backend, Race>()
    private var throttled = false

    private val backendChoice get() = requireViewById<Spinner>(R.id.backend)
    private val backend get() = bundle.backends[backendChoice.selectedItemPosition.coerceAtLeast(0)]

    override fun onCreate(savedInstanceState: Bundle?) {
        super.onCreate(savedInstanceState)
        setContentView(R.layout.main)
        requireViewById<View>(R.id.pick).setOnClickListener {
            startActivityForResult(Intent(Intent.ACTION_GET_CONTENT).setType("image/*"), PICK_PHOTO)
        }
        requireViewById<View>(R.id.race).setOnClickListener { startRace() }
        requireViewById<View>(R.id.share).setOnClickListener {
            startActivity(shareIntent(this, sharedRaces(bundle, deviceState(throttled), races.values)))
        }
        inBackground({ bundle }, ::showBundle)
    }

    override fun onActivityResult(requestCode: Int, resultCode: Int, data: Intent?) {
        super.onActivityResult(requestCode, resultCode, data)
        if (requestCode == PICK_PHOTO && resultCode == RESULT_OK) data?.data?.let(::classifyPhoto)
    }

    private fun showBundle(bundle: ModelBundle) {
        setText(R.id.title, bundle.name)
        val titles = bundle.backends.map { it.title }
        backendChoice.adapter =
            ArrayAdapter(this, android.R.layout.simple_spinner_dropdown_item, titles)
        requireViewById<View>(R.id.race).visibility = View.VISIBLE
        if (bundle.image != null) requireViewById<View>(R.id.pick).visibility = View.VISIBLE
    }

    private fun classifyPhoto(uri: Uri) {
        val chosen = backend
        inBackground({
            val bitmap = decodePhoto(this, uri, checkNotNull(bundle.image))
            bitmap to classify(bundle, chosen, bitmap.toPhoto())
        }) { (bitmap, guesses) ->
            requireViewById<ImageView>(R.id.photo).setImageBitmap(bitmap)
            val lines = guesses.map { "%.1f%%  %s".format(100 * it.probability, it.label) }
            setText(R.id.guesses, lines.joinToString("\n"))
        }
    }

    private fun startRace() {
        val chosen = backend
        inBackground({ race(bundle, chosen) }) { finished ->
            races[chosen] = finished
            throttled = throttled || isThrottled(this)
            setText(R.id.results, races.values.joinToString("\n\n") { it.summary() })
            requireViewById<View>(R.id.share).visibility = View.VISIBLE
        }
    }

    private fun <T> inBackground(work: () -> T, show: (T) -> Unit) {
        setBusy(true)
        worker.execute {
            val outcome = runCatching(work)
            runOnUiThread {
                setBusy(false)
                outcome.fold(show) { setText(R.id.status, it.message ?: "$it") }
            }
        }
    }

    // Plain text, since an animated spinner would take time from the race.
    private fun setBusy(busy: Boolean) {
        setText(R.id.status, if (busy) getString(R.string.working) else "")
        for (id in listOf(R.id.backend, R.id.pick, R.id.race, R.id.share)) {
            requireViewById<View>(id).isEnabled = !busy
        }
    }

    private fun setText(id: Int, text: String) {
        requireViewById<TextView>(id).text = text
    }
}
