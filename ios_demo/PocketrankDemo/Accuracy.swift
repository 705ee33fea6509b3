// How far outputs are from the reference. This is pocketbench's accuracy.py, which explains it.

private let notJudged = 0.0
private let discrete = -1.0

/// One output's reference values. Values with the same scale make up one part.
struct Expected {
    let values: [Double]
    let scales: [Double]

    /// Without `scales`, as in an older bundle, the output is one part.
    init(values: [Double], scales: [Double]?, isReal: Bool) {
        let squares = values.filter(\.isFinite).reduce(0) { $0 + $1 * $1 }
        let typical = squares > 0 ? (squares / Double(values.count)).squareRoot() : 1
        self.values = values
        self.scales = scales ?? Array(repeating: isReal ? typical : discrete, count: values.count)
    }

    fileprivate func error(of actual: [Double]) -> Double {
        guard actual.count == values.count, scales.count == values.count else { return .infinity }
        var parts: [Double: (count: Double, sum: Double)] = [:]
        for (index, scale) in scales.enumerated() where scale != notJudged {
            let (value, wanted) = (actual[index], values[index])
            parts[scale, default: (0, 0)].count += 1
            if value != wanted && !(value.isNaN && wanted.isNaN) {
                parts[scale]?.sum += scale == discrete ? 1 : (value - wanted) * (value - wanted)
            }
        }
        let errors = parts.map { scale, part -> Double in
            guard part.sum.isFinite else { return .infinity }
            let mean = part.sum / part.count
            return scale == discrete ? mean : mean.squareRoot() / scale
        }
        return errors.max() ?? 0
    }
}

/// The worst part's root-mean-square error over its scale, or its share of unequal values.
func relativeError(_ actual: [[Double]], _ expected: [Expected]) -> Double {
    guard actual.count == expected.count else { return .infinity }
    return zip(actual, expected).map { $1.error(of: $0) }.max() ?? 0
}
