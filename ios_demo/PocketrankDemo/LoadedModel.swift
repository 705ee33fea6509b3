import CoreML
import Foundation

enum ComputeUnits: String, CaseIterable {
    case cpu = "CPU"
    case gpu = "CPU and GPU"
    case neuralEngine = "CPU and Neural Engine"
    case all = "all units"

    var coreML: MLComputeUnits {
        switch self {
        case .cpu: return .cpuOnly
        case .gpu: return .cpuAndGPU
        case .neuralEngine: return .cpuAndNeuralEngine
        case .all: return .all
        }
    }
}

func microseconds(of work: () throws -> Void) rethrows -> Double {
    let started = DispatchTime.now().uptimeNanoseconds
    try work()
    return max(Double(DispatchTime.now().uptimeNanoseconds - started), 1) / 1e3
}

/// One `.mlpackage` of a bundle, compiled and loaded.
final class LoadedModel {
    let file: ModelFile
    let loadMicroseconds: Double
    private let compiled: URL
    private let model: MLModel

    init(bundle: ModelBundle, file: ModelFile, units: ComputeUnits) async throws {
        // Both packages have the same name, so each compiled form moves to a place of its own.
        let product = try await MLModel.compileModel(at: bundle.folder.appending(path: file.path))
        let compiled = URL.temporaryDirectory.appending(path: "\(UUID().uuidString).mlmodelc")
        try FileManager.default.moveItem(at: product, to: compiled)
        let configuration = MLModelConfiguration()
        configuration.computeUnits = units.coreML
        let started = DispatchTime.now().uptimeNanoseconds
        self.model = try MLModel(contentsOf: compiled, configuration: configuration)
        self.loadMicroseconds = Double(DispatchTime.now().uptimeNanoseconds - started) / 1e3
        self.file = file
        self.compiled = compiled
    }

    deinit {
        try? FileManager.default.removeItem(at: compiled)
    }

    /// `inputs` are row-major values, in the manifest's order.
    func features(_ inputs: [[Double]]) throws -> MLFeatureProvider {
        var arrays: [String: Any] = [:]
        for (index, spec) in file.inputs.enumerated() {
            let values = inputs[index]
            guard values.count == spec.shape.reduce(1, *) else {
                throw DemoError("Input \(index) does not have the shape \(spec.shape).")
            }
            let array: MLMultiArray
            if spec.dtype == "int32" {
                let scalars = values.map { Int32(clamping: Int($0)) }
                array = MLMultiArray(MLShapedArray<Int32>(scalars: scalars, shape: spec.shape))
            } else {
                let scalars = values.map { Float($0) }
                array = MLMultiArray(MLShapedArray<Float>(scalars: scalars, shape: spec.shape))
            }
            arrays[spec.name ?? ""] = MLFeatureValue(multiArray: array)
        }
        return try MLDictionaryFeatureProvider(dictionary: arrays)
    }

    func predict(_ features: MLFeatureProvider) throws -> MLFeatureProvider {
        try model.prediction(from: features)
    }

    /// Row-major values. Core ML pads rows, so its memory cannot be read straight through.
    func outputs(_ prediction: MLFeatureProvider) throws -> [[Double]] {
        try file.outputs.map { spec -> [Double] in
            let name = spec.name ?? ""
            guard let array = prediction.featureValue(for: name)?.multiArrayValue else {
                throw DemoError("The model has no output named \(name).")
            }
            return MLShapedArray<Double>(converting: array).scalars
        }
    }
}
