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

/// A loaded file, and the microseconds that loading it took.
typealias Loaded = (engine: Engine, loadUs: Double)

private func microseconds(of work: () throws -> Void) rethrows -> Double {
    let started = DispatchTime.now().uptimeNanoseconds
    try work()
    return max(Double(DispatchTime.now().uptimeNanoseconds - started), 1) / 1e3
}

extension Engine {
    /// One untimed run, then timed ones until `budget` is spent.
    fileprivate func timeSlot(budget: Double) throws -> [Double] {
        try run()
        var runs: [Double] = []
        var spent = 0.0
        while spent < budget && runs.count < maxRunsPerSlot {
            let time = try microseconds(of: run)
            runs.append(time)
            spent += time
        }
        return runs
    }
}

private func checked(_ loaded: Loaded, _ file: ModelFile, of bundle: ModelBundle) throws -> Entrant {
    try loaded.engine.bind(bundle.referenceInputs(of: file))
    let firstRun = try microseconds(of: loaded.engine.run)
    let outputs = try loaded.engine.outputs().map { output -> [Double] in
        output.integers?.map { Double($0) } ?? output.floats.map { Double($0) }
    }
    let error = relativeError(outputs, try bundle.expectedOutputs(of: file))
    guard error <= file.tolerance else {
        throw PocketError("\(file.path) gives wrong numbers here (relative error \(error)).")
    }
    return Entrant(
        path: file.path, fileBytes: file.bytes, error: error, tolerance: file.tolerance,
        loadUs: loaded.loadUs, firstRunUs: firstRun, roundsUs: [])
}

private func timedEntrants(
    _ bundle: ModelBundle, load: (ModelFile) async throws -> Loaded
) async throws -> [Entrant] {
    var engines: [Engine] = []
    var entrants: [Entrant] = []
    for file in bundle.files {
        let loaded = try await load(file)
        entrants.append(try checked(loaded, file, of: bundle))
        engines.append(loaded.engine)
    }
    for engine in engines {
        _ = try engine.timeSlot(budget: warmupMicroseconds)
    }
    for round in 0..<rounds {
        // Odd rounds go in reverse, so that drift favours neither.
        let order: [Int] = Array(engines.indices)
        for index in round.isMultiple(of: 2) ? order : Array(order.reversed()) {
            entrants[index].roundsUs.append(try engines[index].timeSlot(budget: slotMicroseconds))
        }
    }
    return entrants
}

/// The race runs on, and is named for, those of `units` that the bundle's precision can reach.
func runRace(
    _ bundle: ModelBundle, units: ComputeUnits, load: (ModelFile, ComputeUnits) async throws -> Loaded
) async -> Race {
    let units = units.reached(by: bundle)
    var race = Race(
        format: "coreml", accelerator: units.rawValue,
        runtimeVersion: ProcessInfo.processInfo.operatingSystemVersionString, entrants: [],
        failure: nil)
    do {
        race.entrants = try await timedEntrants(bundle) { try await load($0, units) }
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
