/// The source pixels along one axis that make up one resized pixel.
private struct Taps {
    let first: Int
    let weights: [Float]

    func blend(_ sample: (Int) -> SIMD4<Float>) -> SIMD4<Float> {
        var sum = SIMD4<Float>.zero
        for index in weights.indices {
            sum += weights[index] * sample(first + index)
        }
        return sum.clamped(lowerBound: .zero, upperBound: SIMD4(repeating: 255))
    }
}

private func bicubic(_ x: Double) -> Double {
    let near: Double = (1.5 * x - 2.5) * x * x + 1
    let far: Double = ((2.5 - 0.5 * x) * x - 4) * x + 2
    return x < 1 ? near : (x < 2 ? far : 0)
}

/// For each of the `kept` central pixels of an axis that is resized from `source` to `resized`.
private func taps(source: Int, resized: Int, kept: Int, interpolation: String) -> [Taps] {
    let step = Double(source) / Double(resized)
    // Widening the filter is the antialiasing that training had.
    let spread = max(step, 1)
    let reach = interpolation == "bilinear" ? spread : 2 * spread
    let offset = (Double(resized - kept) / 2).rounded(.toNearestOrEven)
    return (0..<kept).map { index -> Taps in
        let centre = (offset + Double(index) + 0.5) * step
        if interpolation == "nearest" {
            return Taps(first: Int(centre), weights: [1])
        }
        let first = max(Int(centre - reach), 0)
        let weights = (first...min(Int(centre + reach), source - 1)).map { place -> Double in
            let distance = abs(Double(place) + 0.5 - centre) / spread
            return interpolation == "bilinear" ? max(0, 1 - distance) : bicubic(distance)
        }
        let total = weights.reduce(0, +)
        return Taps(first: first, weights: weights.map { Float($0 / total) })
    }
}

extension ImageClassifier {
    /// An image is scaled until it covers this size, and then its centre is cropped.
    var cover: (width: Int, height: Int) {
        (max(width, Int(Double(width) / cropShare)), max(height, Int(Double(height) / cropShare)))
    }
}

/// Resizes, crops and normalizes as torchvision does. Frames of one size reuse its memory.
struct Preprocessor {
    private let settings: ImageClassifier
    private let channelsLast: Bool
    private var size = (width: 0, height: 0)
    private var columns: [Taps] = []
    private var rows: [Taps] = []
    private var narrowed: [SIMD4<Float>] = []
    private var result: [Float]

    init(_ settings: ImageClassifier, channelsLast: Bool) {
        self.settings = settings
        self.channelsLast = channelsLast
        self.result = Array(repeating: 0, count: settings.mean.count * settings.width * settings.height)
    }

    /// One image's values, in the layout of the model's input.
    mutating func values(of pixels: Pixels) -> [Float] {
        if size != (pixels.width, pixels.height) {
            prepare(width: pixels.width, height: pixels.height)
        }
        let (width, channels) = (settings.width, settings.mean.count)
        let area = width * settings.height
        let top = rows[0].first
        for place in narrowed.indices {
            let row = top + place / width
            narrowed[place] = columns[place % width].blend { pixels.colour(row: row, column: $0) }
        }
        for place in 0..<area {
            let column = place % width
            let colour = rows[place / width].blend { narrowed[($0 - top) * width + column] }
            let grey = (colour * SIMD4(0.299, 0.587, 0.114, 0)).sum()
            for channel in 0..<channels {
                let level = Double(channels == 1 ? grey : colour[channel]) / 255
                let index = channelsLast ? place * channels + channel : channel * area + place
                result[index] = Float((level - settings.mean[channel]) / settings.std[channel])
            }
        }
        return result
    }

    private mutating func prepare(width: Int, height: Int) {
        let (cover, filter) = (settings.cover, settings.interpolation)
        let isWider = width * cover.height >= height * cover.width
        let newWidth = isWider ? width * cover.height / height : cover.width
        let newHeight = isWider ? cover.height : height * cover.width / width
        columns = taps(source: width, resized: newWidth, kept: settings.width, interpolation: filter)
        rows = taps(source: height, resized: newHeight, kept: settings.height, interpolation: filter)
        let last = rows[rows.count - 1]
        let rowsRead = last.first + last.weights.count - rows[0].first
        narrowed = Array(repeating: .zero, count: rowsRead * settings.width)
        size = (width, height)
    }
}
