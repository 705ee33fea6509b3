package dev.pocketrank.shell

import dev.pocketrank.engine.Job
import dev.pocketrank.engine.ModelResult
import dev.pocketrank.engine.ModelTask
import dev.pocketrank.engine.Tensor
import dev.pocketrank.engine.TensorSpec
import dev.pocketrank.engine.dtype
import dev.pocketrank.engine.items
import dev.pocketrank.engine.objects
import dev.pocketrank.engine.runJob
import dev.pocketrank.engine.runtimeFor
import dev.pocketrank.engine.shape
import dev.pocketrank.engine.timesJson
import java.io.File
import org.json.JSONArray
import org.json.JSONObject

private const val PROTOCOL_VERSION = 1

private fun parseTask(json: JSONObject, folder: File) = ModelTask(
    format = json.getString("format"),
    file = folder.resolve(json.getString("path")),
    accelerator = if (json.isNull("accelerator")) null else json.getString("accelerator"),
    inputSets = json.getJSONArray("input_sets").items { number ->
        lazy {
            getJSONArray(number).items { getJSONObject(it) }.map {
                Tensor.read(folder.resolve(it.getString("path")), TensorSpec(it.shape(), it.dtype()))
            }
        }
    },
)

private fun parseJob(json: JSONObject, folder: File) = Job(
    models = json.objects("models").map { parseTask(it, folder) },
    threads = json.getInt("threads"),
    rounds = json.getInt("rounds"),
    slotSeconds = json.getDouble("slot_seconds"),
    maxRunsPerSlot = json.getInt("max_runs_per_slot"),
    pauseSeconds = json.getDouble("pause_seconds"),
    warmupSeconds = json.getDouble("warmup_seconds"),
    fillSlots = json.getBoolean("fill_slots"),
)

private fun writeTensor(tensor: Tensor, file: File): JSONObject {
    tensor.write(file)
    return JSONObject()
        .put("path", file.name)
        .put("shape", JSONArray(tensor.spec.shape))
        .put("dtype", tensor.spec.dtype.numpyName)
}

private fun writeModel(result: ModelResult, folder: File, label: String): JSONObject {
    val outputSets = result.outputSets.mapIndexed { number, outputs ->
        val files = outputs.mapIndexed { place, tensor ->
            writeTensor(tensor, File(folder, "${label}_${number}_$place.bin"))
        }
        JSONArray(files)
    }
    return result.timesJson().put("error", result.error).put("output_sets", JSONArray(outputSets))
}

private fun statusBytes(field: String): Long {
    val line = File("/proc/self/status").readLines().first { it.startsWith("$field:") }
    return 1024 * line.filter(Char::isDigit).toLong()
}

/** Speaks pocketbench's job protocol: a job file in; outputs, a result and last a marker out. */
fun runJobFile(jobFile: File) {
    val folder = checkNotNull(jobFile.absoluteFile.parentFile)
    val json = JSONObject(jobFile.readText())
    val protocol = json.getInt("protocol")
    require(protocol == PROTOCOL_VERSION) {
        "This runner speaks protocol $PROTOCOL_VERSION, the job $protocol."
    }
    val job = parseJob(json, folder)
    // A runtime's own memory is no model's. One that cannot start fails again in the job.
    for (task in job.models) runCatching { runtimeFor(task.format) }
    val residentBefore = statusBytes("VmRSS")

    val results = runJob(job)

    val growth = (statusBytes("VmHWM") - residentBefore).coerceAtLeast(0)
    val versions = JSONObject()
    job.models.zip(results) { task, result -> versions.putOpt(task.format, result.runtimeVersion) }
    val models = results.mapIndexed { number, it -> writeModel(it, folder, "output_$number") }
    val outcome = JSONObject()
        .put("models", JSONArray(models))
        .put("runtime_versions", versions)
        .put("peak_memory_bytes", growth)
    File(folder, "result.json").writeText(outcome.toString())
    File(folder, "done").writeText(json.getString("id"))
}
