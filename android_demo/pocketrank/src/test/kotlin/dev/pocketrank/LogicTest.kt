package dev.pocketrank

import dev.pocketrank.engine.DType
import dev.pocketrank.engine.Tensor
import dev.pocketrank.engine.TensorSpec
import kotlin.math.ln
import kotlin.random.Random
import org.junit.Assert.assertArrayEquals
import org.junit.Assert.assertEquals
import org.junit.Assert.assertThrows
import org.junit.Rule
import org.junit.Test
import org.junit.rules.TemporaryFolder

class LogicTest {
    @get:Rule
    val folder = TemporaryFolder()

    private fun tensors(vararg values: Double) =
        listOf(Tensor(TensorSpec(listOf(values.size), DType.FLOAT32)).fill(values::get))

    private fun references(vararg values: Double) = tensors(*values).map(::Reference)

    @Test
    fun aPlainPhotoOfAnySizeKeepsItsColour() {
        val random = Random(0)
        repeat(30) {
            val (width, height) = List(2) { random.nextInt(1, 70) }
            val filter = listOf("nearest", "bilinear", "bicubic").random(random)
            val half = List(3) { 0.5 }
            val preprocessor = Preprocessor(ImageSettings(5, 7, 0.875, filter, half, half, listOf(), true))
            val batch = Tensor(TensorSpec(listOf(2, 5, 7, 3), DType.FLOAT32))
            preprocessor.write(width, height, { _, row -> row.fill(0xFFFF0033.toInt()) }, batch)
            assertArrayEquals(DoubleArray(batch.spec.size) { listOf(1.0, -1.0, -0.6)[it % 3] }, batch.values(), 1e-5)
        }
    }

    @Test
    fun logitsBecomeRankedProbabilities() {
        val guesses = topGuesses(doubleArrayOf(1000.0, 1000 + ln(3.0)), listOf("cat"), 5)
        assertEquals(listOf("class 1", "cat"), guesses.map { it.label })
        assertEquals(0.75, guesses[0].probability, 1e-9)
    }

    @Test
    fun probabilitiesGetNoSecondSoftmax() {
        assertEquals(0.9, topGuesses(doubleArrayOf(0.1, 0.9), listOf(), 1)[0].probability, 1e-9)
    }

    @Test
    fun theErrorIsRelativeAndNoStrayValueEscapesIt() {
        val wrong = Double.POSITIVE_INFINITY
        assertEquals(0.2, relativeError(tensors(3.0, 5.0), references(3.0, 4.0)), 1e-9)
        assertEquals(0.0, relativeError(tensors(-wrong, 4.0), references(-wrong, 4.0)), 0.0)
        assertEquals(wrong, relativeError(tensors(Double.NaN), references(4.0)), 0.0)
        assertEquals(wrong, relativeError(tensors(4.0, 4.0), references(4.0)), 0.0)
        assertEquals(wrong, relativeError(listOf(), references(4.0)), 0.0)
    }

    @Test
    fun aNewerBundleIsRefused() {
        folder.newFile(MANIFEST_FILE).writeText("""{"format_version": 2}""")
        assertThrows(IllegalArgumentException::class.java) { ModelBundle.fromFolder(folder.root) }
    }
}
