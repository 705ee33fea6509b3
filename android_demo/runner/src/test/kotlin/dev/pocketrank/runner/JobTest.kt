package dev.pocketrank.runner

import java.io.File
import kotlin.random.Random
import org.junit.Assert.assertArrayEquals
import org.junit.Assert.assertEquals
import org.junit.Test

class JobTest {
    /** Writes each model's name down whenever it runs, and in capitals when it is closed. */
    private class Recorder : ModelRuntime {
        val events = StringBuilder()

        override fun start() = "1.0"

        override fun load(model: File, threads: Int, accelerator: String?) = object : Engine {
            override val inputSpecs = emptyList<TensorSpec>()

            override fun bind(inputs: List<Tensor>) = check(model.name != "x") { "broken" }

            override fun run() {
                events.append(model.name)
            }

            override fun outputs() = emptyList<Tensor>()

            override fun close() {
                events.append(model.name.uppercase())
            }
        }
    }

    private fun job(vararg names: String) =
        Job(names.map { ModelTask("any", File(it)) }, 1, 3, slotSeconds = 0.0, maxRunsPerSlot = 9)

    @Test
    fun oddRoundsTakeTheModelsInReverse() {
        val recorder = Recorder()
        runJob(job("a", "b")) { recorder }
        assertEquals("ab" + "aabb" + "bbaa" + "aabb" + "AB", recorder.events.toString())
    }

    @Test
    fun aBrokenModelIsClosedAndLeftOut() {
        val recorder = Recorder()
        val results = runJob(job("x", "b")) { recorder }
        assertEquals(listOf("broken", null), results.map { it.error })
        assertEquals(listOf(0, 3), results.map { it.roundsMicros.size })
        assertEquals("bbbbbbbXB", recorder.events.toString())
    }

    @Test
    fun smallIntegersSurviveEveryCast() {
        val random = Random(0)
        val values = DoubleArray(60) { random.nextInt(128).toDouble() }
        val numeric = DType.entries - DType.BOOL
        for (from in numeric) for (to in numeric) {
            val cast = Tensor(TensorSpec(listOf(3, 20), from)).fill(values::get).castTo(to)
            assertArrayEquals("$from to $to", values, cast.values(), 0.0)
        }
    }
}
