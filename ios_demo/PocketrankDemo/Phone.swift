import CoreML
import Foundation

var isThrottled: Bool {
    ProcessInfo.processInfo.thermalState != .nominal || ProcessInfo.processInfo.isLowPowerModeEnabled
}

func runRace(_ bundle: ModelBundle, units: ComputeUnits) async -> Race {
    await runRace(bundle, units: units) { file, units in
        let engine = try await CoreMLEngine(bundle: bundle, file: file, units: units)
        return (engine, engine.loadMicroseconds)
    }
}

/// A simulator has no Neural Engine, and an fp32 model cannot use one.
func offeredUnits(for bundle: ModelBundle) -> [ComputeUnits] {
    let hasNeuralEngine = MLModel.availableComputeDevices.contains { device in
        if case .neuralEngine = device { return true }
        return false
    }
    guard hasNeuralEngine else { return [.cpu, .gpu] }
    return ComputeUnits.allCases.filter { $0.reached(by: bundle) == $0 }
}
