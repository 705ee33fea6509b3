import UIKit

struct Guess: Hashable {
    let label: String
    let probability: Double
}

/// The centre crop as upright sRGB, in four bytes a pixel: red, green, blue and one unused.
private func croppedPixels(_ photo: UIImage, _ settings: ImageClassifier) throws -> [UInt8] {
    let width = Double(settings.width)
    let height = Double(settings.height)
    let scale = max(
        (width / settings.cropShare).rounded(.down) / photo.size.width,
        (height / settings.cropShare).rounded(.down) / photo.size.height)
    let drawnWidth = (photo.size.width * scale).rounded()
    let drawnHeight = (photo.size.height * scale).rounded()
    var pixels = [UInt8](repeating: 0, count: 4 * settings.width * settings.height)
    try pixels.withUnsafeMutableBytes { memory in
        guard let space = CGColorSpace(name: CGColorSpace.sRGB),
            let context = CGContext(
                data: memory.baseAddress, width: settings.width, height: settings.height,
                bitsPerComponent: 8, bytesPerRow: 4 * settings.width, space: space,
                bitmapInfo: CGImageAlphaInfo.noneSkipLast.rawValue)
        else {
            throw DemoError("Could not draw the photo.")
        }
        context.interpolationQuality = settings.interpolation == "nearest" ? .none : .high
        // UIKit applies the photo's rotation, and expects the origin at the top.
        context.translateBy(x: 0, y: height)
        context.scaleBy(x: 1, y: -1)
        UIGraphicsPushContext(context)
        photo.draw(
            in: CGRect(
                x: ((width - drawnWidth) / 2).rounded(.toNearestOrEven),
                y: ((height - drawnHeight) / 2).rounded(.toNearestOrEven),
                width: drawnWidth, height: drawnHeight))
        UIGraphicsPopContext()
    }
    return pixels
}

/// One image's normalized values, in the layout of the model's input.
func preprocess(_ photo: UIImage, _ settings: ImageClassifier, channelsLast: Bool) throws -> [Double] {
    let pixels = try croppedPixels(photo, settings)
    let channels = settings.mean.count
    let area = settings.width * settings.height
    var values = [Double](repeating: 0, count: channels * area)
    for place in 0..<area {
        let colour: [Double] = (0..<3).map { Double(pixels[4 * place + $0]) / 255 }
        let grey: Double = 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2]
        for channel in 0..<channels {
            let level = channels == 1 ? grey : colour[channel]
            let index = channelsLast ? place * channels + channel : channel * area + place
            values[index] = (level - settings.mean[channel]) / settings.std[channel]
        }
    }
    return values
}

/// `scores` are logits, unless the model ends in a softmax of its own.
func topGuesses(_ scores: [Double], labels: [String]) -> [Guess] {
    let areProbabilities = scores.allSatisfy { $0 >= 0 } && abs(scores.reduce(0, +) - 1) < 1e-3
    let highest = scores.max() ?? 0
    let weights: [Double] = areProbabilities ? scores : scores.map { exp($0 - highest) }
    let total = weights.reduce(0, +)
    let ranked = weights.indices.sorted { weights[$0] > weights[$1] }
    return ranked.prefix(5).map { index in
        let label = index < labels.count ? labels[index] : "class \(index)"
        return Guess(label: label, probability: weights[index] / total)
    }
}

func classify(_ photo: UIImage, bundle: ModelBundle, units: ComputeUnits) async throws -> [Guess] {
    guard let settings = bundle.manifest.imageClassifier else {
        throw DemoError("\(bundle.manifest.name) is not an image classifier.")
    }
    let model = try await LoadedModel(bundle: bundle, file: bundle.files[0], units: units)
    let channelsLast = bundle.manifest.inputs[0].layout == "channels_last"
    let values = try preprocess(photo, settings, channelsLast: channelsLast)
    // A model that was exported for a batch gets the photo in every row.
    let batch = model.file.inputs[0].shape[0]
    let input = Array(repeatElement(values, count: batch).joined())
    let scores = try model.outputs(model.predict(model.features([input])))[0]
    return topGuesses(Array(scores.prefix(scores.count / batch)), labels: settings.labels)
}
