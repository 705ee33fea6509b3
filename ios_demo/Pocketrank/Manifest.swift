// The parts of manifest.json that are read here. Keys are converted from snake case.

/// `name` is the Core ML feature's.
struct TensorSpec: Decodable {
    let name: String?
    let shape: [Int]
    let dtype: String
}

struct StoredTensor: Decodable {
    let path: String
    let dtype: String
}

struct Port: Decodable {
    let name: String
    let path: String
    let dtype: String
    let layout: String
    let dynamicBatch: Bool
    let scales: StoredTensor?
}

/// `inputs` and `outputs` are as this file declares them, which can differ from the ports.
struct ModelFile: Decodable {
    let format: String
    let role: String
    let path: String
    let bytes: Int
    let inputs: [TensorSpec]
    let outputs: [TensorSpec]
    let tolerance: Double
    let computesInFp16: Bool?
}

struct ImageClassifier: Decodable {
    let height: Int
    let width: Int
    let cropShare: Double
    let interpolation: String
    let mean: [Double]
    let std: [Double]
    let labels: [String]
}

struct Manifest: Decodable {
    let formatVersion: Int
    let name: String
    let precision: String
    let inputs: [Port]
    let outputs: [Port]
    let denseOutputs: [Port]
    let files: [ModelFile]
    let imageClassifier: ImageClassifier?
}
