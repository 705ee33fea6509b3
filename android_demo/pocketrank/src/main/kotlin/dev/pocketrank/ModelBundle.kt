package dev.pocketrank

import android.content.Context
import android.system.Os
import dev.pocketrank.engine.ONNX_TELEMETRY_SWITCH
import dev.pocketrank.engine.builtInRuntimes
import dev.pocketrank.engine.isOnnxTelemetryOff
import dev.pocketrank.engine.items
import dev.pocketrank.engine.objects
import java.io.File
import org.json.JSONObject

internal const val MANIFEST_FILE = "manifest.json"
private const val FORMAT_VERSION = 1

/** What `pocketrank export` wrote. `locate` gives the file for an entry of the manifest. */
class ModelBundle internal constructor(private val manifest: JSONObject, private val locate: (JSONObject) -> File) {
    init {
        val version = manifest.getInt("format_version")
        require(version <= FORMAT_VERSION) {
            "The bundle has format version $version, and this app reads up to $FORMAT_VERSION."
        }
        if ("onnx" in builtInRuntimes && !isOnnxTelemetryOff()) Os.setenv(ONNX_TELEMETRY_SWITCH, "1", true)
    }

    val name: String = manifest.getString("name")

    val precision: String = manifest.getString("precision")

    /** Those that have both a file in the bundle and a runtime in the app. See also [obstacle]. */
    val backends = Backend.entries.filter { it.format in builtInRuntimes && entry(it, "model") != null }

    val image: ImageSettings? = manifest.optJSONObject("image_classifier")?.let { json ->
        ImageSettings(
            height = json.getInt("height"),
            width = json.getInt("width"),
            cropShare = json.getDouble("crop_share"),
            interpolation = json.getString("interpolation"),
            mean = json.getJSONArray("mean").items { getDouble(it) },
            std = json.getJSONArray("std").items { getDouble(it) },
            labels = json.getJSONArray("labels").items { getString(it) },
            channelsLast = manifest.objects("inputs")[0].optString("layout") == "channels_last",
        )
    }

    val defaultBackend: Backend
        get() = checkNotNull(backends.firstOrNull()) {
            "$name has no file for this app's runtimes. Export it with --to ${builtInRuntimes.keys.joinToString(",")}."
        }

    private fun entry(backend: Backend, role: String) = manifest.objects("files").find {
        it.getString("format") == backend.format && it.getString("role") == role
    }

    /** Why the model, or with `baseline` its dense baseline, cannot run on `backend`; or null if it can. */
    fun obstacle(backend: Backend, baseline: Boolean = false): String? {
        if (backend !in backends) return "$name runs on ${backends.joinToString { it.title }} here, not on ${backend.title}."
        val gpu = entry(backend, if (baseline) "dense" else "model")?.optJSONObject("gpu")
        return if (backend.accelerator == "gpu" && gpu?.getBoolean("suits") == false) gpu.getString("reason") else null
    }

    fun modelFile(backend: Backend): ModelFile {
        obstacle(backend)?.let { throw IllegalArgumentException(it) }
        return ModelFile(manifest, checkNotNull(entry(backend, "model")), backend, locate)
    }

    /** The dense baseline, if the bundle has one that can run on `backend`. */
    fun baselineFile(backend: Backend): ModelFile? =
        entry(backend, "dense")
            ?.takeIf { obstacle(backend, baseline = true) == null }
            ?.let { ModelFile(manifest, it, backend, locate) }

    /** Loads the model. `batchSize` needs an export with a dynamic batch; the default is the example's. */
    @JvmOverloads
    fun loadModel(backend: Backend = defaultBackend, threads: Int = 1, batchSize: Int? = null) =
        Model(modelFile(backend), backend, threads, batchSize)

    @JvmOverloads
    fun loadClassifier(backend: Backend = defaultBackend, threads: Int = 1): Classifier {
        val settings = checkNotNull(image) { "$name is not an image classifier. Use loadModel." }
        val batchSize = if (modelFile(backend).hasDynamicBatch) 1 else null
        return Classifier(Preprocessor(settings), loadModel(backend, threads, batchSize), settings.labels)
    }

    companion object {
        @JvmStatic
        fun fromFolder(folder: File) =
            ModelBundle(JSONObject(File(folder, MANIFEST_FILE).readText())) { File(folder, it.getString("path")) }

        /** Opens `src/main/assets/FOLDER`. */
        @JvmStatic
        @JvmOverloads
        fun fromAssets(context: Context, folder: String = "bundle") =
            BundleAssets(context, folder).let { ModelBundle(it.manifest, it::copy) }
    }
}
