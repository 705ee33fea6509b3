package dev.pocketrank.demo

import dev.pocketrank.Backend
import dev.pocketrank.ModelBundle
import dev.pocketrank.ModelFile
import dev.pocketrank.engine.Job
import dev.pocketrank.engine.ModelResult
import dev.pocketrank.engine.ModelTask
import dev.pocketrank.engine.runJob
import dev.pocketrank.engine.timesJson
import dev.pocketrank.relativeError
import kotlin.math.exp
import kotlin.math.ln
import kotlin.math.sqrt
import org.json.JSONArray
import org.json.JSONObject

const val THREADS = 1
private const val ROUNDS = 20

// Student's t for a 95% interval, with ROUNDS - 1 degrees of freedom.
private const val T_QUANTILE = 2.093024

private fun median(values: List<Double>) = values.sorted().let { (it[(it.size - 1) / 2] + it[it.size / 2]) / 2 }

class Entrant(private val model: ModelFile, val result: ModelResult) {
    private val error = relativeError(result.outputSets.firstOrNull().orEmpty(), model.referenceOutputs())

    val medianMicros by lazy { median(result.roundsMicros.flatMap { it.asList() }) }
    val roundMedians by lazy { result.roundsMicros.map { median(it.asList()) } }

    val failure: String? = when {
        result.error != null -> "${model.path} does not run: ${result.error}"
        error > model.tolerance ->
            "${model.path} gives wrong numbers here " + "(relative error %.2g, limit %.2g).".format(error, model.tolerance)
        else -> null
    }

    fun toJson(): JSONObject = result.timesJson()
        .put("path", model.path)
        .put("file_bytes", model.file.length())
        .put("tolerance", model.tolerance)
        .put("error", error)
}

class Speedup(val ratio: Double, val low: Double, val high: Double)

/** As in pocketbench's stats.py: the rounds are the samples, paired so that drift cancels. */
private fun speedupOf(model: Entrant, dense: Entrant): Speedup {
    val ratios = dense.roundMedians.zip(model.roundMedians) { slow, fast -> ln(slow / fast) }
    val mean = ratios.average()
    val margin = T_QUANTILE * sqrt(ratios.sumOf { (it - mean) * (it - mean) } / (ROUNDS - 1) / ROUNDS)
    return Speedup(exp(mean), exp(mean - margin), exp(mean + margin))
}

/** `entrants` are the model, then its dense baseline if it has one. */
class Race(val backend: Backend, val entrants: List<Entrant>) {
    val failure = entrants.firstNotNullOfOrNull { it.failure }
    val speedup = if (failure == null && entrants.size == 2) speedupOf(entrants[0], entrants[1]) else null

    fun toJson(): JSONObject = JSONObject()
        .put("format", backend.format)
        .put("accelerator", backend.accelerator)
        .put("runtime_version", entrants[0].result.runtimeVersion)
        .put("failure", failure)
        .put("entrants", JSONArray(entrants.filter { failure == null }.map { it.toJson() }))
}

fun race(bundle: ModelBundle, backend: Backend, onProgress: (percent: Int) -> Unit = {}): Race {
    val models = listOfNotNull(bundle.modelFile(backend), bundle.baselineFile(backend))
    val job = Job(
        models.map { ModelTask(backend.format, it.file, backend.accelerator, listOf(lazy(it::referenceInputs))) },
        threads = THREADS,
        rounds = ROUNDS,
        slotSeconds = 0.04,
        maxRunsPerSlot = 500,
        warmupSeconds = 0.25,
    )
    // Drawing takes time from the slot that follows. Odd steps share that between the two models.
    val results = runJob(job, beforeRound = { if (it % 3 == 0) onProgress(100 * it / ROUNDS) })
    return Race(backend, models.zip(results, ::Entrant))
}

class DeviceState(val name: String, val emulated: Boolean, val throttled: Boolean)

/** Raw times, which `pocketrank bench FILE.json` turns into percentiles and an interval. */
fun sharedRaces(bundle: ModelBundle, device: DeviceState, races: Collection<Race>): String =
    JSONObject()
        .put("kind", "pocketrank race")
        .put("format_version", 1)
        .put("name", bundle.name)
        .put("device", device.name)
        .put("emulated", device.emulated)
        .put("throttled", device.throttled)
        .put("threads", THREADS)
        .put("races", JSONArray(races.map { it.toJson() }))
        .toString()
