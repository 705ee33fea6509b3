/// One loaded model file. Inputs and outputs are in the manifest's order.
protocol Engine: AnyObject {
    func bind(_ inputs: [Tensor]) throws
    func run() throws
    func outputs() throws -> [Tensor]
}

/// What Core ML may use. It chooses among them for each operation.
enum ComputeUnits: String, CaseIterable {
    case cpu = "CPU"
    case gpu = "CPU and GPU"
    case neuralEngine = "CPU and Neural Engine"
    case all = "all units"

    /// The Neural Engine computes in fp16 only, so Core ML keeps an fp32 model off it.
    func reached(by bundle: ModelBundle) -> ComputeUnits {
        switch (self, bundle.computesInFp16) {
        case (.neuralEngine, false): return .cpu
        case (.all, false): return .gpu
        default: return self
        }
    }
}
