import CoreVideo
import UIKit

/// A photo is drawn at no more than this many times the size that the model needs.
private let maxOversampling = 4.0

extension Predictor {
    /// Applies the photo's rotation and colour profile.
    func classify(_ photo: UIImage, count: Int = 5) throws -> [Guess] {
        let full = CGSize(width: photo.size.width * photo.scale, height: photo.size.height * photo.scale)
        guard let cover = bundle.manifest.imageClassifier?.cover, full.width >= 1, full.height >= 1 else {
            throw PocketError("Classifying takes an image classifier's bundle and a photo with pixels.")
        }
        let needed = max(Double(cover.width) / Double(full.width), Double(cover.height) / Double(full.height))
        let scale = min(1, maxOversampling * needed)
        let (width, height) = (Int(Double(full.width) * scale), Int(Double(full.height) * scale))
        guard let space = CGColorSpace(name: CGColorSpace.sRGB),
            let context = CGContext(
                data: nil, width: width, height: height, bitsPerComponent: 8, bytesPerRow: 0,
                space: space, bitmapInfo: CGImageAlphaInfo.noneSkipLast.rawValue)
        else {
            throw PocketError("Could not draw the photo.")
        }
        context.interpolationQuality = .high
        // UIKit expects the origin at the top.
        context.translateBy(x: 0, y: CGFloat(height))
        context.scaleBy(x: 1, y: -1)
        UIGraphicsPushContext(context)
        photo.draw(in: CGRect(x: 0, y: 0, width: width, height: height))
        UIGraphicsPopContext()
        return try withExtendedLifetime(context) {
            let bytes = UnsafeRawBufferPointer(start: context.data, count: context.bytesPerRow * height)
            let pixels = try Pixels(
                bytes, width: width, height: height, bytesPerRow: context.bytesPerRow, order: .rgba)
            return try classify(pixels, count: count)
        }
    }

    /// Reads an upright camera frame in place.
    func classify(_ frame: CVPixelBuffer, count: Int = 5) throws -> [Guess] {
        guard CVPixelBufferGetPixelFormatType(frame) == kCVPixelFormatType_32BGRA else {
            throw PocketError("Set the camera's pixel format to kCVPixelFormatType_32BGRA.")
        }
        CVPixelBufferLockBaseAddress(frame, .readOnly)
        defer { CVPixelBufferUnlockBaseAddress(frame, .readOnly) }
        let (height, stride) = (CVPixelBufferGetHeight(frame), CVPixelBufferGetBytesPerRow(frame))
        let bytes = UnsafeRawBufferPointer(start: CVPixelBufferGetBaseAddress(frame), count: stride * height)
        let pixels = try Pixels(
            bytes, width: CVPixelBufferGetWidth(frame), height: height, bytesPerRow: stride, order: .bgra)
        return try classify(pixels, count: count)
    }
}
