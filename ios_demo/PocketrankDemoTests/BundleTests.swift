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
        let photo = UIGraphicsImageRenderer(size: CGSize(width: 80, height: 40)).image { context in
            UIColor.red.setFill()
            context.fill(CGRect(x: 0, y: 0, width: 80, height: 20))
            UIColor.blue.setFill()
            context.fill(CGRect(x: 0, y: 20, width: 80, height: 20))
        }
        let settings = ImageClassifier(
            height: 16, width: 16, cropShare: 0.875, interpolation: "bicubic",
            mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5], labels: [])
        let values = try preprocess(photo, settings, channelsLast: true)
        let corners: [Double] = Array(values.prefix(3)) + Array(values.suffix(3))
        let expected: [Double] = [1, -1, -1, -1, -1, 1]
        for (value, wanted) in zip(corners, expected) {
            XCTAssertEqual(value, wanted, accuracy: 0.1)
        }
    }
}
