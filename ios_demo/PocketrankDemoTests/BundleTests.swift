import UIKit
import XCTest

@testable import PocketrankDemo

/// Runs the packaged bundle in Core ML, on a phone or a simulator.
final class BundleTests: XCTestCase {
    func testEveryFileGivesTheReferenceOutputs() async throws {
        let bundle = try ModelBundle.packaged()
        let race = await runRace(bundle, units: .cpu)
        XCTAssertNil(race.failure)
        XCTAssertEqual(race.entrants.map(\.roundsUs.count), bundle.files.map { _ in 20 })

        let file = try writeSharedRaces([race], name: bundle.manifest.name, throttled: false)
        if let copy = ProcessInfo.processInfo.environment["RACE_FILE"] {
            try Data(contentsOf: file).write(to: URL(filePath: copy))
        }
    }

    func testAPhotoKeepsItsTopAndItsColours() throws {
        let bundle = try ModelBundle.packaged()
        guard let settings = bundle.manifest.imageClassifier, settings.mean.count == 3 else {
            throw XCTSkip("The bundle does not classify colour photos.")
        }
        let photo = UIGraphicsImageRenderer(size: CGSize(width: 80, height: 40)).image { context in
            UIColor.red.setFill()
            context.fill(CGRect(x: 0, y: 0, width: 80, height: 20))
            UIColor.blue.setFill()
            context.fill(CGRect(x: 0, y: 20, width: 80, height: 20))
        }
        let echo = Echo()
        _ = try Predictor(bundle: bundle, engine: echo).classify(photo)
        // In either layout, the first value is the top left's red, and the last the bottom right's blue.
        let values = echo.inputs[0].floats.map { Double($0) }
        XCTAssertEqual(values[0] * settings.std[0] + settings.mean[0], 1, accuracy: 0.05)
        XCTAssertEqual(values[values.count - 1] * settings.std[2] + settings.mean[2], 1, accuracy: 0.05)
    }

    func testThePredictorGivesTheReferenceOutputsFrameAfterFrame() async throws {
        let bundle = try ModelBundle.packaged()
        let (file, ports) = (bundle.files[0], bundle.manifest.inputs)
        let predictor = try await bundle.loadPredictor(units: .cpu)
        let tensors = try bundle.referenceInputs(of: file)
        let inputs = Dictionary(uniqueKeysWithValues: zip(ports.map(\.name), tensors))
        for _ in 0..<3 {
            let named = try predictor.predict(inputs)
            let outputs = bundle.manifest.outputs.map { named[$0.name]!.floats.map { Double($0) } }
            let error = relativeError(outputs, try bundle.expectedOutputs(of: file))
            XCTAssertLessThanOrEqual(error, file.tolerance)
        }
    }
}

private final class Echo: Engine {
    var inputs: [Tensor] = []

    func bind(_ inputs: [Tensor]) { self.inputs = inputs }
    func run() {}
    func outputs() -> [Tensor] { inputs }
}
