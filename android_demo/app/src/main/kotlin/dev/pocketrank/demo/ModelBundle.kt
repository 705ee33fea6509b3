package dev.pocketrank.demo

import dev.pocketrank.runner.Tensor
import dev.pocketrank.runner.TensorSpec
import dev.pocketrank.runner.dtype
import dev.pocketrank.runner.items
import dev.pocketrank.runner.objects
import dev.pocketrank.runner.shape
import java.io.File
import org.json.JSONObject

const val MANIFEST_FILE = "manifest.json"
private const val FORMAT_VERSION = 1

data class Backend(val title: String, val format: String, val accelerator: String? = null)

private val BACKENDS = listOf(
    Backend("ExecuTorch", "executorch"),
    Backend("LiteRT", "litert"),
    Backend("LiteRT (GPU)", "litert", "gpu"),
    Backend("ONNX Runtime", "onnx"),
    Backend("ONNX Runtime (XNNPACK)", "onnx", "xnnpack"),
)

/** One model file, with the reference tensors in the shapes that this file declares. */
class ModelFile(
    val path: String,
    val file: File,
    val tolerance: Double,
    val inputs: Lazy<List<Tensor>>,
    val expected: Lazy<List<Reference>>,
)

/** A folder that `pocketrank export` wrote, read through its manifest. */
class ModelBundle(private val folder: File) {
    private val manifest = JSONObject(File(folder, MANIFEST_FILE).readText()).also {
        val version = it.getInt("format_version")
        require(version <= FORMAT_VERSION) {
            "The bundle has format version $version, and this app reads up to $FORMAT_VERSION."
        }
    }

    val name: String = manifest.getString("name")

    val backends = BACKENDS.filter { file(it.format, "model") != null }

    val image: ImageSettings? = manifest.optJSONObject("image_classifier")?.let { json ->
        ImageSettings(
            height = json.getInt("height"),
            width = json.getInt("width"),
            cropShare = json.getDouble("crop_share"),
            interpolation = json.getString("interpolation"),
            mean = json.getJSONArray("mean").items { getDouble(it) },
            std = json.getJSONArray("std").items { getDouble(it) },
            labels = json.getJSONArray("labels").items { getString(it) },
            channelsLast = manifest.objects("inputs")[0].getString("layout") == "channels_last",
        )
    }

    private fun read(stored: JSONObject, declared: JSONObject) =
        Tensor.read(File(folder, stored.getString("path")), TensorSpec(declared.shape(), stored.dtype()))

    private fun reference(port: JSONObject, declared: JSONObject) =
        Reference(read(port, declared), port.optJSONObject("scales")?.let { read(it, declared) })

    /** `role` is "model" or "dense". */
    fun file(format: String, role: String): ModelFile? {
        val entry = manifest.objects("files").find {
            it.getString("format") == format && it.getString("role") == role
        } ?: return null
        val path = entry.getString("path")
        // The baseline of a compressed model computes something else, and has its own outputs.
        val hasOwn = role == "dense" && manifest.objects("dense_outputs").isNotEmpty()
        return ModelFile(
            path,
            File(folder, path),
            entry.getDouble("tolerance"),
            lazy { manifest.objects("inputs").zip(entry.objects("inputs"), ::read) },
            lazy { manifest.objects(if (hasOwn) "dense_outputs" else "outputs").zip(entry.objects("outputs"), ::reference) },
        )
    }
}
