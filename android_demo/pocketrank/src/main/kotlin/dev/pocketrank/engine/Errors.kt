package dev.pocketrank.engine

/** The messages from this error down to its first cause. Wrappers often have none of their own. */
fun Throwable.explain(): String {
    val chain = generateSequence(this) { it.cause }.take(10).toList()
    return chain.fold("") { text, link ->
        val message = link.message?.trim().orEmpty().ifEmpty { if (link === chain.last()) "$link" else "" }
        if (message in text) text else if (text.isEmpty()) message else "${text.removeSuffix(".")}: $message"
    }
}
