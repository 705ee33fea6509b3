package dev.pocketrank.demo

import dev.pocketrank.runner.Job
import dev.pocketrank.runner.ModelResult
import dev.pocketrank.runner.ModelTask
import dev.pocketrank.runner.runJob
import dev.pocketrank.runner.timesJson
import org.json.JSONArray
import org.json.JSONObject

const val THREADS = 1

class Entrant(val model: ModelFile, val result: ModelResult) {
    val error = relativeError(result.outputSets.firstOrNull().orEmpty(), model.expected.value)

    val medianMicros: Double
        get() = result.roundsMicros.flatMap { it.asList() }.sorted().let { it[it.size / 2] }

    val failure: String? = when {
        result.error != null -> "${model.path} does not run: ${result.error}"
        error > model.tolerance -> "${model.path} gives wrong numbers here (relative error $error)."
        else -> null
    }

    fun toJson(): JSONObject = result.timesJson()
        .put("path", model.path)
        .put("file_bytes", model.file.length())
        .put("tolerance", model.tolerance)
        .put("error", error)
}

/** `entrants` are the model, then its dense baseline if the bundle has one. */
class Race(val backend: Backend, val entrants: List<Entrant>) {
    val failure = entrants.firstNotNullOfOrNull { it.failure }

    fun summary(): String {
        if (failure != null) return "${backend.title}: $failure"
        val times = entrants.map { it.medianMicros / 1e3 }
        val own = "${backend.title}: %.3f ms".format(times[0])
        val dense = times.getOrNull(1) ?: return own
        return own + ", dense %.3f ms, speed-up %.2fx".format(dense, dense / times[0])
    }

    fun toJson(): JSONObject = JSONObject()
        .put("format", backend.format)
        .put("accelerator", backend.accelerator)
        .put("runtime_version", entrants[0].result.runtimeVersion)
        .put("failure", failure)
        .put("entrants", JSONArray(entrants.filter { failure == null }.map { it.toJson() }))
}

fun race(bundle: ModelBundle, backend: Backend): Race {
    val models = listOf("model", "dense").mapNotNull { bundle.file(backend.format, it) }
    val job = Job(
        models.map { ModelTask(backend.format, it.file, backend.accelerator, listOf(it.inputs)) },
        threads = THREADS,
        rounds = 20,
        slotSeconds = 0.04,
        maxRunsPerSlot = 500,
        warmupSeconds = 0.25,
    )
    return Race(backend, models.zip(runJob(job), ::Entrant))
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
