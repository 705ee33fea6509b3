/// Values in row-major order. Core ML takes and gives 32-bit floats and integers.
struct Tensor {
    private enum Values {
        case floats([Float])
        case integers([Int32])
    }

    let shape: [Int]
    private let values: Values

    init(_ floats: [Float], shape: [Int]) {
        self.shape = shape
        self.values = .floats(floats)
    }

    init(integers: [Int32], shape: [Int]) {
        self.shape = shape
        self.values = .integers(integers)
    }

    var count: Int {
        switch values {
        case .floats(let floats): return floats.count
        case .integers(let integers): return integers.count
        }
    }

    var floats: [Float] {
        switch values {
        case .floats(let floats): return floats
        case .integers(let integers): return integers.map { Float($0) }
        }
    }

    /// Nil for a tensor of floats.
    var integers: [Int32]? {
        guard case .integers(let integers) = values else { return nil }
        return integers
    }
}
