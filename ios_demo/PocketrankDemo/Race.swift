import CoreML
import Foundation

private let rounds = 20
private let slotMicroseconds = 40_000.0
private let warmupMicroseconds = 125_000.0
private let maxRunsPerSlot = 500

// These three are the file that `pocketrank bench FILE.json` reads. Keys go to snake case.

struct Entrant: Encodable {
    let path: String
    let fileBytes: Int
    let error: Double?
    let tolerance: Double
    let loadUs: Double
    let firstRunUs: Double
    var roundsUs: [[Double]]
}

struct Race: Encodable {
    let format: String
    let accelerator: String?
    let runtimeVersion: String?
    var entrants: [Entrant]
    var failure: String?
}

struct SharedRaces: Encodable {
    let kind: String
    let formatVersion: Int
    let name: String
    let device: String
    let emulated: Bool
    let throttled: Bool
    let races: [Race]
}

private struct Contender {
    let model: LoadedModel
    let features: MLFeatureProvider

    /// One untimed run, then timed ones until `budget` is spent.
    func timeSlot(budget: Double) throws -> [Double] {
        func runOnce() throws {
            try autoreleasepool { _ = try model.predict(features) }
        }
        try runOnce()
        var runs: [Double] = []
        var spent = 0.0
        while spent < budget && runs.count < maxRunsPerSlot {
            let time = try microseconds(of: runOnce)
            runs.append(time)
            spent += time
        }
        return runs
    }

    func checked(against expected: [Expected]) throws -> Entrant {
        var prediction = features
        let firstRun = try microseconds { prediction = try model.predict(features) }
        let error = relativeError(try model.outputs(prediction), expected)
        guard error <= model.file.tolerance else {
            throw DemoError("\(model.file.path) gives wrong numbers here (relative error \(error)).")
        }
        return Entrant(
            path: model.file.path, fileBytes: model.file.bytes, error: error,
            tolerance: model.file.tolerance, loadUs: model.loadMicroseconds, firstRunUs: firstRun,
            roundsUs: [])
    }
}

private func timedEntrants(_ bundle: ModelBundle, units: ComputeUnits) async throws -> [Entrant] {
    let inputs = try bundle.manifest.inputs.map(bundle.reference)
    var contenders: [Contender] = []
    for file in bundle.files {
        let model = try await LoadedModel(bundle: bundle, file: file, units: units)
        contenders.append(Contender(model: model, features: try model.features(inputs)))
    }
    var entrants = try contenders.map { contender in
        try contender.checked(against: bundle.expectedOutputs(of: contender.model.file))
    }
    for contender in contenders {
        _ = try contender.timeSlot(budget: warmupMicroseconds)
    }
    for round in 0..<rounds {
        // Odd rounds go in reverse, so that drift favours neither.
        let order: [Int] = Array(contenders.indices)
        for index in round.isMultiple(of: 2) ? order : Array(order.reversed()) {
            entrants[index].roundsUs.append(try contenders[index].timeSlot(budget: slotMicroseconds))
        }
    }
    return entrants
}

func runRace(_ bundle: ModelBundle, units: ComputeUnits) async -> Race {
    var race = Race(
        format: "coreml", accelerator: units.rawValue,
        runtimeVersion: ProcessInfo.processInfo.operatingSystemVersionString, entrants: [],
        failure: nil)
    do {
        race.entrants = try await timedEntrants(bundle, units: units)
    } catch {
        race.failure = error.localizedDescription
    }
    return race
}

extension Race {
    var summary: String {
        let title = accelerator ?? format
        if let failure {
            return "\(title): \(failure)"
        }
        let times = entrants.map { entrant -> Double in
            let runs = entrant.roundsUs.joined().sorted()
            return runs[runs.count / 2] / 1e3
        }
        let own = "\(title): " + String(format: "%.3f ms", times[0])
        guard times.count > 1 else { return own }
        return own + String(format: ", dense %.3f ms, speed-up %.2fx", times[1], times[1] / times[0])
    }
}
