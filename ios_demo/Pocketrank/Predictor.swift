import Foundation

struct Guess: Hashable {
    let label: String
    let probability: Double
}

/// A bundle's model, kept loaded. Call it off the main thread; calls from several take turns.
final class Predictor: @unchecked Sendable {
    let bundle: ModelBundle
    private let engine: Engine
    private let lock = NSLock()
    private var preprocessor: Preprocessor?

    init(bundle: ModelBundle, engine: Engine) {
        self.bundle = bundle
        self.engine = engine
        self.preprocessor = bundle.manifest.imageClassifier.map {
            Preprocessor($0, channelsLast: bundle.manifest.inputs[0].layout == "channels_last")
        }
    }

    /// Inputs and outputs go by their names in the manifest.
    func predict(_ inputs: [String: Tensor]) throws -> [String: Tensor] {
        let (ports, names) = (bundle.manifest.inputs, bundle.manifest.inputs.map(\.name))
        guard Set(names) == Set(inputs.keys) else {
            throw PocketError("The model takes the inputs \(names), not \(inputs.keys.sorted()).")
        }
        let ordered = try zip(ports, bundle.files[0].inputs).map { port, spec in
            try checked(inputs[port.name]!, port, spec)
        }
        let outputs = try lock.withLock { try run(ordered) }
        return Dictionary(uniqueKeysWithValues: zip(bundle.manifest.outputs.map(\.name), outputs))
    }

    /// The likeliest labels, best first.
    func classify(_ pixels: Pixels, count: Int = 5) throws -> [Guess] {
        try lock.withLock {
            guard let labels = bundle.manifest.imageClassifier?.labels,
                let values = preprocessor?.values(of: pixels)
            else {
                throw PocketError("\(bundle.manifest.name) is not an image classifier. Use predict.")
            }
            // A model that was exported for a batch gets the image in every row.
            let shape = bundle.files[0].inputs[0].shape
            let rows = shape[0] == 1 ? values : Array(repeatElement(values, count: shape[0]).joined())
            let scores = try run([Tensor(rows, shape: shape)])[0].floats
            return guesses(scores.prefix(scores.count / shape[0]).map { Double($0) }, labels, count)
        }
    }

    private func run(_ inputs: [Tensor]) throws -> [Tensor] {
        try engine.bind(inputs)
        try engine.run()
        return try engine.outputs()
    }

    /// Core ML stops the whole app over values that do not fill their shape.
    private func checked(_ input: Tensor, _ port: Port, _ spec: TensorSpec) throws -> Tensor {
        let batch = port.dynamicBatch ? input.shape.prefix(1) : spec.shape.prefix(1)
        let shape = Array(batch + spec.shape.dropFirst())
        guard input.shape == shape, input.count > 0, input.count == shape.reduce(1, *) else {
            throw PocketError(
                "\(port.name) takes the shape \(spec.shape), "
                    + "not \(input.count) values in the shape \(input.shape).")
        }
        guard spec.dtype != "int32" || input.integers != nil else {
            throw PocketError("\(port.name) takes integers. Use Tensor(integers:shape:).")
        }
        return input
    }

    /// `scores` are logits, unless the model ends in a softmax of its own.
    private func guesses(_ scores: [Double], _ labels: [String], _ count: Int) -> [Guess] {
        // In fp16, probabilities add up to 1 only roughly.
        let areProbabilities = scores.allSatisfy { $0 >= 0 } && abs(scores.reduce(0, +) - 1) < 1e-2
        let highest = scores.max() ?? 0
        let weights: [Double] = areProbabilities ? scores : scores.map { exp($0 - highest) }
        let total = weights.reduce(0, +)
        let ranked = weights.indices.sorted { weights[$0] > weights[$1] }
        return ranked.prefix(count).map { index in
            let label = index < labels.count ? labels[index] : "class \(index)"
            return Guess(label: label, probability: weights[index] / total)
        }
    }
}
