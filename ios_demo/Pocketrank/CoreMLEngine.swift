import CoreML
import Foundation

extension ComputeUnits {
    fileprivate var coreML: MLComputeUnits {
        switch self {
        case .cpu: return .cpuOnly
        case .gpu: return .cpuAndGPU
        case .neuralEngine: return .cpuAndNeuralEngine
        case .all: return .all
        }
    }
}

/// One `.mlpackage` of a bundle, compiled and loaded.
final class CoreMLEngine: Engine {
    /// Without the time to compile it.
    let loadMicroseconds: Double
    private let file: ModelFile
    private let compiled: URL
    private let model: MLModel
    private var features: MLFeatureProvider?
    private var prediction: MLFeatureProvider?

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

    func bind(_ inputs: [Tensor]) throws {
        var arrays: [String: Any] = [:]
        for (spec, input) in zip(file.inputs, inputs) {
            let array: MLMultiArray
            if spec.dtype == "int32", let integers = input.integers {
                array = MLMultiArray(MLShapedArray<Int32>(scalars: integers, shape: input.shape))
            } else {
                array = MLMultiArray(MLShapedArray<Float>(scalars: input.floats, shape: input.shape))
            }
            arrays[spec.name ?? ""] = MLFeatureValue(multiArray: array)
        }
        features = try MLDictionaryFeatureProvider(dictionary: arrays)
    }

    func run() throws {
        guard let features else { throw PocketError("The model has been given no inputs.") }
        prediction = try autoreleasepool { try model.prediction(from: features) }
    }

    /// Core ML pads rows, so its memory cannot be read straight through.
    func outputs() throws -> [Tensor] {
        try file.outputs.map { spec -> Tensor in
            let name = spec.name ?? ""
            guard let array = prediction?.featureValue(for: name)?.multiArrayValue else {
                throw PocketError("The model has no output named \(name).")
            }
            let shape = array.shape.map(\.intValue)
            if array.dataType == .int32 {
                return Tensor(integers: MLShapedArray<Int32>(converting: array).scalars, shape: shape)
            }
            return Tensor(MLShapedArray<Float>(converting: array).scalars, shape: shape)
        }
    }
}

extension ModelBundle {
    /// Compiles and loads the model, which can take seconds. Keep the result.
    func loadPredictor(units: ComputeUnits = .all) async throws -> Predictor {
        let engine = try await CoreMLEngine(bundle: self, file: files[0], units: units)
        return Predictor(bundle: self, engine: engine)
    }
}
