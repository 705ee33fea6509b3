// Lets the Python tests call the Swift. It reads a request from a JSON file, and prints the answer.

import Foundation

struct Values: Codable {
    let shape: [Int]
    let floats: [Float]?
    let integers: [Int32]?

    init(_ tensor: Tensor) {
        shape = tensor.shape
        integers = tensor.integers
        floats = integers == nil ? tensor.floats : nil
    }

    var tensor: Tensor {
        integers.map { Tensor(integers: $0, shape: shape) } ?? Tensor(floats ?? [], shape: shape)
    }
}

struct Frame: Decodable {
    let bytes: Data
    let width: Int
    let height: Int
    let isBgra: Bool
}

struct Comparison: Decodable {
    let actual: [Double]
    let expected: [Double]
    let scales: [Double]?
    let isReal: Bool
}

struct Request: Decodable {
    let bundle: String?
    /// What the model and the baseline answer.
    let outputs: [[Values]]?
    let comparisons: [[Comparison]]?
    let frames: [Frame]?
    let inputs: [[String: Values]]?
    let units: String?
}

struct Answer: Encodable {
    var errors: [Double] = []
    var fed: [[Values]] = []
    var labels: [[String]] = []
    var probabilities: [[Double]] = []
    var predictions: [[String: Values]] = []
    var refusals: [String] = []
    var loadedOn: [String] = []
    var summary: String?
    var shared: String?
}

/// Stands in for Core ML: it keeps its inputs, and gives the outputs that the test computed.
final class Replay: Engine {
    let answers: [Tensor]
    let seconds: Double
    var fed: [[Values]] = []

    init(_ answers: [Values], seconds: Double = 0) {
        self.answers = answers.map(\.tensor)
        self.seconds = seconds
    }

    func bind(_ inputs: [Tensor]) { fed.append(inputs.map(Values.init)) }
    func run() { Thread.sleep(forTimeInterval: seconds) }
    func outputs() -> [Tensor] { answers }
}

@main
struct Drive {
    static func main() async throws {
        let (decoder, encoder) = (JSONDecoder(), JSONEncoder())
        decoder.nonConformingFloatDecodingStrategy = .convertFromString(
            positiveInfinity: "Infinity", negativeInfinity: "-Infinity", nan: "NaN")
        encoder.nonConformingFloatEncodingStrategy = .convertToString(
            positiveInfinity: "Infinity", negativeInfinity: "-Infinity", nan: "NaN")
        let request = try decoder.decode(
            Request.self, from: Data(contentsOf: URL(filePath: CommandLine.arguments[1])))
        var answer = Answer()
        answer.errors = (request.comparisons ?? []).map { outputs in
            let expected = outputs.map { Expected(values: $0.expected, scales: $0.scales, isReal: $0.isReal) }
            return relativeError(outputs.map(\.actual), expected)
        }
        do {
            if let path = request.bundle {
                let bundle = try ModelBundle(folder: URL(filePath: path))
                try predict(request, bundle, &answer)
                try await race(request, bundle, &answer)
            }
        } catch {
            answer.refusals.append(error.localizedDescription)
        }
        print(String(decoding: try encoder.encode(answer), as: UTF8.self))
    }

    static func predict(_ request: Request, _ bundle: ModelBundle, _ answer: inout Answer) throws {
        let engine = Replay(request.outputs?.first ?? [])
        let predictor = Predictor(bundle: bundle, engine: engine)
        for frame in request.frames ?? [] {
            let guesses = try frame.bytes.withUnsafeBytes { bytes in
                try predictor.classify(
                    Pixels(
                        bytes, width: frame.width, height: frame.height,
                        bytesPerRow: bytes.count / frame.height, order: frame.isBgra ? .bgra : .rgba))
            }
            answer.labels.append(guesses.map(\.label))
            answer.probabilities.append(guesses.map(\.probability))
        }
        for inputs in request.inputs ?? [] {
            do {
                let outputs = try predictor.predict(inputs.mapValues(\.tensor))
                answer.predictions.append(outputs.mapValues(Values.init))
            } catch {
                answer.refusals.append(error.localizedDescription)
            }
        }
        answer.fed = engine.fed
    }

    static func race(_ request: Request, _ bundle: ModelBundle, _ answer: inout Answer) async throws {
        guard let units = request.units.flatMap(ComputeUnits.init) else { return }
        let engines = (request.outputs ?? []).map { Replay($0, seconds: 1e-3) }
        let race = await runRace(bundle, units: units) { file, units in
            answer.loadedOn.append(units.rawValue)
            return (engines[file.role == "dense" ? 1 : 0], 1)
        }
        answer.fed = engines.flatMap(\.fed)
        answer.summary = race.summary
        let file = try writeSharedRaces([race], name: bundle.manifest.name, throttled: false)
        answer.shared = file.path
    }
}
