import Foundation

struct PocketError: LocalizedError {
    let errorDescription: String?

    init(_ message: String) {
        errorDescription = message
    }
}

/// A folder that `pocketrank export` wrote, read through its manifest.
struct ModelBundle {
    static let formatVersion = 1

    let folder: URL
    let manifest: Manifest

    /// The model, then its dense baseline if it has one.
    let files: [ModelFile]

    /// An int8 file can compute in either. Older bundles say only what was asked for.
    var computesInFp16: Bool { files[0].computesInFp16 ?? (manifest.precision != "fp32") }

    init(folder: URL) throws {
        let decoder = JSONDecoder()
        decoder.keyDecodingStrategy = .convertFromSnakeCase
        let data = try Data(contentsOf: folder.appending(path: "manifest.json"))
        let manifest = try decoder.decode(Manifest.self, from: data)
        guard manifest.formatVersion <= Self.formatVersion else {
            throw PocketError(
                "The bundle has format version \(manifest.formatVersion), "
                    + "and this app reads up to \(Self.formatVersion).")
        }
        let files = ["model", "dense"].compactMap { role in
            manifest.files.first { $0.format == "coreml" && $0.role == role }
        }
        guard files.first?.role == "model" else {
            throw PocketError("The bundle has no Core ML model. Export it with --to coreml.")
        }
        self.folder = folder
        self.manifest = manifest
        self.files = files
    }

    /// The bundle in a folder that was added to the app's resources as a folder reference.
    static func packaged(_ name: String = "ModelBundle") throws -> ModelBundle {
        let manifest = Bundle.main.url(forResource: "manifest", withExtension: "json", subdirectory: name)
        guard let manifest else {
            throw PocketError(
                "The app has no \(name)/manifest.json. Add a bundle as a folder reference, "
                    + "or write a project with: pocketrank app ios BUNDLE --out DIR")
        }
        return try ModelBundle(folder: manifest.deletingLastPathComponent())
    }
}
