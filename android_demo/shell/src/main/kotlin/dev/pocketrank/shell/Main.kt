@file:JvmName("Main")

package dev.pocketrank.shell

import dev.pocketrank.engine.explain
import java.io.File
import kotlin.system.exitProcess

/** Runs the job file given, or one for each line of standard input, answering each with a line. */
fun main(arguments: Array<String>) {
    try {
        if (arguments.isNotEmpty()) {
            runJobFile(File(arguments[0]))
        } else {
            for (path in generateSequence(::readlnOrNull)) {
                runJobFile(File(path))
                println("done")
            }
        }
    } catch (failure: Throwable) {
        // Left uncaught, this would reach only logcat, and the process would be killed.
        System.err.println(failure.explain())
        exitProcess(1)
    }
    exitProcess(0) // A runtime's threads would keep the process alive.
}
