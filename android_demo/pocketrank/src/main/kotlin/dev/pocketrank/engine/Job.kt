package dev.pocketrank.engine

import java.io.File
import java.util.Random

/** With no input set, one is made from the shapes that the model declares. */
class ModelTask(
    val format: String,
    val file: File,
    val accelerator: String? = null,
    val inputSets: List<Lazy<List<Tensor>>> = emptyList(),
)

/** The fields mean what they do in pocketbench's protocol.py. */
class Job(
    val models: List<ModelTask>,
    val threads: Int,
    val rounds: Int,
    val slotSeconds: Double,
    val maxRunsPerSlot: Int,
    val pauseSeconds: Double = 0.0,
    val warmupSeconds: Double = 0.0,
    val fillSlots: Boolean = false,
)

class ModelResult {
    var error: String? = null
    var runtimeVersion: String? = null
    var loadMicros = 0.0
    var firstRunMicros = 0.0
    val roundsMicros = mutableListOf<DoubleArray>()
    val outputSets = mutableListOf<List<Tensor>>()
}

private fun nanosFromNow(seconds: Double) = System.nanoTime() + (seconds * 1e9).toLong()

private fun microsSince(started: Long) = (System.nanoTime() - started) / 1e3

private fun madeUpInput(spec: TensorSpec): Tensor {
    val random = Random(0)
    // Zero, which a new tensor holds, is a valid index into any table.
    return Tensor(spec).apply { if (spec.dtype.isFloat) fill { random.nextDouble() } }
}

private fun Engine.runInputSets(task: ModelTask, result: ModelResult) {
    val inputSets = task.inputSets.ifEmpty { listOf(lazy { inputSpecs.map(::madeUpInput) }) }
    inputSets.forEachIndexed { number, inputs ->
        bindCasting(inputs.value)
        val started = System.nanoTime()
        run()
        if (number == 0) result.firstRunMicros = microsSince(started)
        if (task.inputSets.isNotEmpty()) result.outputSets += outputs()
    }
}

private fun Engine.timeSlot(job: Job): DoubleArray {
    val runs = DoubleArray(job.maxRunsPerSlot.coerceAtLeast(1))
    var count = 0
    if (job.pauseSeconds > 0) Thread.sleep((job.pauseSeconds * 1e3).toLong())
    run()
    val deadline = nanosFromNow(job.slotSeconds)
    do {
        val started = System.nanoTime()
        run()
        runs[count++] = microsSince(started)
    } while (count < runs.size && System.nanoTime() < deadline)
    while (job.fillSlots && System.nanoTime() < deadline) run()
    return runs.copyOf(count)
}

/** A model that fails to load or run once gets an error, and the others go on without it. */
fun runJob(
    job: Job,
    beforeRound: (round: Int) -> Unit = {},
    runtimes: (format: String) -> ModelRuntime = ::runtimeFor,
): List<ModelResult> {
    val results = job.models.map { ModelResult() }
    val opened = mutableListOf<Engine>()
    try {
        val working = job.models.zip(results).mapNotNull { (task, result) ->
            runCatching {
                val runtime = runtimes(task.format)
                result.runtimeVersion = runtime.version
                val started = System.nanoTime()
                val engine = runtime.load(task.file, job.threads, task.accelerator)
                result.loadMicros = microsSince(started)
                opened += engine
                engine.runInputSets(task, result)
                engine to result
            }.onFailure { result.error = it.explain() }.getOrNull()
        }
        val warmAt = nanosFromNow(job.warmupSeconds)
        while (working.isNotEmpty() && System.nanoTime() < warmAt) {
            for ((engine, _) in working) engine.run()
        }
        repeat(job.rounds) { round ->
            beforeRound(round)
            for ((engine, result) in if (round % 2 == 1) working.asReversed() else working) {
                result.roundsMicros += engine.timeSlot(job)
            }
        }
    } finally {
        opened.forEach(Engine::close)
    }
    return results
}
