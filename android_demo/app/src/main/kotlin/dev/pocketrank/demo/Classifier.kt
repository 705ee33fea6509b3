package dev.pocketrank.demo

import dev.pocketrank.runner.Tensor
import dev.pocketrank.runner.bindCasting
import dev.pocketrank.runner.runtimeFor
import kotlin.math.abs
import kotlin.math.exp

private const val GUESSES = 5

data class Guess(val label: String, val probability: Double)

/** `scores` are logits, unless the model ends in a softmax of its own. */
fun topGuesses(scores: List<Double>, labels: List<String>): List<Guess> {
    val areProbabilities = scores.all { it >= 0 } && abs(scores.sum() - 1) < 1e-3
    val highest = scores.max()
    val weights = if (areProbabilities) scores else scores.map { exp(it - highest) }
    val total = weights.sum()
    return weights.withIndex().sortedByDescending { it.value }.take(GUESSES).map { (index, weight) ->
        Guess(labels.getOrElse(index) { "class $index" }, weight / total)
    }
}

fun classify(bundle: ModelBundle, backend: Backend, photo: Photo): List<Guess> {
    val settings = checkNotNull(bundle.image) { "${bundle.name} is not an image classifier." }
    val model = checkNotNull(bundle.file(backend.format, "model"))
    val values = preprocess(photo, settings)
    // A model that was exported for a batch gets the photo in every row.
    val input = Tensor(model.inputs.value.single().spec).fill { values[it % values.size] }
    return runtimeFor(backend.format).load(model.file, THREADS, backend.accelerator).use { engine ->
        engine.bindCasting(listOf(input))
        engine.run()
        val scores = engine.outputs()[0].values()
        topGuesses(scores.take(scores.size / input.spec.shape[0]), settings.labels)
    }
}
