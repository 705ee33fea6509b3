package dev.pocketrank.engine

import java.io.File
import kotlin.random.Random
import org.junit.Assert.assertArrayEquals
import org.junit.Assert.assertEquals
import org.junit.Assert.assertThrows
import org.junit.Test

class JobTest {
    /** Writes each model's name down whenever it runs, and in capitals when it is closed. */
    private class Recorder : ModelRuntime {
        val events = StringBuilder()

        override val version = "1.0"

        override fun load(model: File, threads: Int, accelerator: String?) = object : Engine {
            override val inputSpecs = emptyList<TensorSpec>()

            override fun bind(inputs: List<Tensor>) = check(model.name != "x") { "broken" }

            override fun run() {
                events.append(model.name)
            }

            override fun outputs() = emptyList<Tensor>()

            override fun runInto(outputs: List<Tensor>) = run()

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
    fun anErrorShowsItsCauseOnce() {
        val cause = UnsatisfiedLinkError("no libx.so")
        assertEquals("no libx.so", ExceptionInInitializerError(cause).explain())
        assertEquals("Failed: no libx.so", IllegalStateException("Failed.", ExceptionInInitializerError(cause)).explain())
        assertEquals("$cause", RuntimeException(cause).explain())
        assertEquals("java.lang.NullPointerException", NullPointerException().explain())
    }

    @Test
    fun anIdThatDoesNotFitIsRefused() {
        val ids = Tensor(TensorSpec(listOf(1), DType.INT64)).apply { longs.put(1L shl 40) }
        assertThrows(IllegalArgumentException::class.java) { ids.castTo(DType.INT32) }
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
