package dev.pocketrank.demo

import android.view.LayoutInflater
import android.view.View
import android.view.ViewGroup
import android.widget.ImageView
import android.widget.TextView
import androidx.core.view.isVisible
import com.google.android.material.color.MaterialColors
import com.google.android.material.progressindicator.LinearProgressIndicator
import dev.pocketrank.ModelBundle
import kotlin.math.roundToInt

fun <T : View> View.find(id: Int): T = requireViewById(id)

fun ViewGroup.append(layout: Int): View = LayoutInflater.from(context).inflate(layout, this, false).also(::addView)

private fun View.string(id: Int, vararg values: Any) = context.getString(id, *values)

private fun duration(micros: Double) = when {
    micros < 1e3 -> "%.0f µs".format(micros)
    micros < 1e5 -> "%.1f ms".format(micros / 1e3)
    else -> "%.0f ms".format(micros / 1e3)
}

private fun ViewGroup.appendBar(label: String, share: Double, value: String, stressed: Boolean) = with(append(R.layout.bar)) {
    find<TextView>(R.id.label).text = label
    find<TextView>(R.id.value).text = value
    with(find<LinearProgressIndicator>(R.id.bar)) {
        setIndicatorColor(context.getColor(if (stressed) R.color.primary else R.color.outline))
        progress = (max * share).roundToInt()
    }
}

fun View.showPhoto(screen: Screen, bundle: ModelBundle) {
    val answer = screen.answer
    find<View>(R.id.photo_card).isVisible = bundle.image != null
    with(find<ImageView>(R.id.photo)) {
        isVisible = screen.photo != null
        setImageBitmap(screen.photo)
    }
    find<TextView>(R.id.photo_title).text = answer?.guesses?.first()?.label ?: string(R.string.photo_title)
    find<TextView>(R.id.photo_note).text =
        answer?.let { string(R.string.answered, it.backend.title, duration(it.micros)) } ?: string(R.string.photo_hint)
    with(find<ViewGroup>(R.id.guesses)) {
        removeAllViews()
        answer?.guesses?.forEachIndexed { place, (label, probability) ->
            appendBar(label, probability, string(R.string.percent, 100 * probability), stressed = place == 0)
        }
    }
}

fun View.showRaces(screen: Screen, bundle: ModelBundle) {
    val notes = listOfNotNull(
        R.string.race_only.takeIf { bundle.image == null },
        R.string.race_hint,
        R.string.throttled.takeIf { screen.throttled },
    )
    find<TextView>(R.id.race_note).text = notes.joinToString(" ") { string(it) }
    find<View>(R.id.share).isVisible = screen.races.isNotEmpty()
    // One scale for all the races, so that they can be compared.
    val races = screen.races.values
    val slowest = races.filter { it.failure == null }.flatMap { it.entrants }.maxOfOrNull { it.medianMicros } ?: 1.0
    val highest = races.maxOfOrNull { it.speedup?.high ?: 1.0 } ?: 1.0
    with(find<ViewGroup>(R.id.races)) {
        removeAllViews()
        for (race in races) append(R.layout.race).showRace(race, slowest, highest)
    }
}

private fun View.showRace(race: Race, slowest: Double, highest: Double) {
    val speedup = race.speedup
    find<TextView>(R.id.race_backend).text = race.backend.title
    with(find<TextView>(R.id.verdict)) {
        text = when {
            race.failure != null -> string(R.string.failed)
            speedup == null -> null
            speedup.low > 1 -> string(R.string.faster, speedup.ratio).also { setTextColor(context.getColor(R.color.primary)) }
            speedup.high < 1 -> string(R.string.slower, 1 / speedup.ratio)
            else -> string(R.string.tie)
        }
        if (race.failure != null) setTextColor(MaterialColors.getColor(this, androidx.appcompat.R.attr.colorError))
    }
    if (race.failure == null) race.entrants.zip(listOf(R.string.model, R.string.dense)) { entrant, name ->
        val micros = entrant.medianMicros
        find<ViewGroup>(R.id.times).appendBar(string(name), micros / slowest, duration(micros), name == R.string.model)
    }
    find<IntervalChart>(R.id.chart).show(speedup, highest)
    find<TextView>(R.id.remark).text =
        race.failure ?: speedup?.let { string(R.string.interval, it.low, it.high) } ?: string(R.string.alone)
}
