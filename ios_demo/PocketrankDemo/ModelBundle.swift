import Foundation

struct DemoError: LocalizedError {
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

    init(folder: URL) throws {
        let decoder = JSONDecoder()
        decoder.keyDecodingStrategy = .convertFromSnakeCase
        let data = try Data(contentsOf: folder.appending(path: "manifest.json"))
        let manifest = try decoder.decode(Manifest.self, from: data)
        guard manifest.formatVersion <= Self.formatVersion else {
            throw DemoError(
                "The bundle has format version \(manifest.formatVersion), "
                    + "and this app reads up to \(Self.formatVersion).")
        }
        let files = ["model", "dense"].compactMap { role in
            manifest.files.first { $0.format == "coreml" && $0.role == role }
        }
        guard files.first?.role == "model" else {
            throw DemoError("The bundle has no Core ML model. Export it with --to coreml.")
        }
        self.folder = folder
        self.manifest = manifest
        self.files = files
    }

    static func packaged() throws -> ModelBundle {
        let manifest = Bundle.main.url(
            forResource: "manifest", withExtension: "json", subdirectory: "ModelBundle")
        guard let manifest else {
            throw DemoError(
                "This project holds no model. "
                    + "Make one that does with: pocketrank app ios BUNDLE --out DIR")
        }
        return try ModelBundle(folder: manifest.deletingLastPathComponent())
    }

    /// The baseline of a compressed model computes something else, and has its own outputs.
    func expectedOutputs(of file: ModelFile) throws -> [Expected] {
        let hasOwn = file.role == "dense" && !manifest.denseOutputs.isEmpty
        return try (hasOwn ? manifest.denseOutputs : manifest.outputs).map { port in
            try Expected(
                values: reference(port), scales: port.scales.map(read),
                isReal: port.dtype.hasPrefix("float"))
        }
    }

    /// A port's reference values, in row-major order.
    func reference(_ port: Port) throws -> [Double] {
        try read(StoredTensor(path: port.path, dtype: port.dtype))
    }

    private func read(_ tensor: StoredTensor) throws -> [Double] {
        let data = try Data(contentsOf: folder.appending(path: tensor.path))
        switch tensor.dtype {
        case "float32": return scalars(data, Float.self).map { Double($0) }
        case "float64": return scalars(data, Double.self)
        case "int64": return scalars(data, Int64.self).map { Double($0) }
        case "int32": return scalars(data, Int32.self).map { Double($0) }
        case "int16": return scalars(data, Int16.self).map { Double($0) }
        case "int8": return scalars(data, Int8.self).map { Double($0) }
        case "uint8", "bool": return scalars(data, UInt8.self).map { Double($0) }
        default: throw DemoError("This app reads no \(tensor.dtype) tensors.")
        }
    }
}

private func scalars<Scalar: Numeric>(_ data: Data, _ type: Scalar.Type) -> [Scalar] {
    var values = [Scalar](repeating: 0, count: data.count / MemoryLayout<Scalar>.stride)
    values.withUnsafeMutableBytes { target in _ = data.copyBytes(to: target) }
    return values
}
