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
    val expected: Lazy<List<Tensor>>,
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

    private fun references(ports: String, specs: List<JSONObject>) = lazy {
        manifest.objects(ports).zip(specs) { port, declared ->
            val spec = TensorSpec(declared.shape(), port.dtype())
            Tensor.read(File(folder, port.getString("path")), spec)
        }
    }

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
            references("inputs", entry.objects("inputs")),
            references(if (hasOwn) "dense_outputs" else "outputs", entry.objects("outputs")),
        )
    }
}
