package dev.pocketrank.engine

import org.json.JSONArray
import org.json.JSONObject

fun <T> JSONArray.items(read: JSONArray.(Int) -> T): List<T> = List(length()) { read(it) }

fun JSONObject.objects(key: String): List<JSONObject> = getJSONArray(key).items { getJSONObject(it) }

fun JSONObject.shape(): List<Int> = getJSONArray("shape").items { getInt(it) }

fun JSONObject.dtype(): DType = DType.named(getString("dtype"))

/** The times that a job's result and a shared race both hold. */
fun ModelResult.timesJson(): JSONObject = JSONObject()
    .put("load_us", loadMicros)
    .put("first_run_us", firstRunMicros)
    .put("rounds_us", JSONArray(roundsMicros.map { JSONArray(it.toList()) }))
