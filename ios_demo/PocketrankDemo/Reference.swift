import Foundation

/// The inputs and outputs that a bundle was checked with.
extension ModelBundle {
    /// The baseline of a compressed model computes something else, and has its own outputs.
    func expectedOutputs(of file: ModelFile) throws -> [Expected] {
        let hasOwn = file.role == "dense" && !manifest.denseOutputs.isEmpty
        return try (hasOwn ? manifest.denseOutputs : manifest.outputs).map { port in
            try Expected(
                values: reference(port), scales: port.scales.map(read),
                isReal: port.dtype.hasPrefix("float"))
        }
    }

    func referenceInputs(of file: ModelFile) throws -> [Tensor] {
        try zip(manifest.inputs, file.inputs).map { port, spec in
            let values = try reference(port)
            return spec.dtype == "int32"
                ? Tensor(integers: values.map { Int32(clamping: Int($0)) }, shape: spec.shape)
                : Tensor(values.map { Float($0) }, shape: spec.shape)
        }
    }

    /// A port's reference values, in row-major order.
    private func reference(_ port: Port) throws -> [Double] {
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
        default: throw PocketError("This app reads no \(tensor.dtype) tensors.")
        }
    }
}

private func scalars<Scalar: Numeric>(_ data: Data, _ type: Scalar.Type) -> [Scalar] {
    var values = [Scalar](repeating: 0, count: data.count / MemoryLayout<Scalar>.stride)
    values.withUnsafeMutableBytes { target in _ = data.copyBytes(to: target) }
    return values
}
