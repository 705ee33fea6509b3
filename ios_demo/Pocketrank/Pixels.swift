/// An upright sRGB image at four bytes a pixel, in memory that its maker keeps alive.
struct Pixels {
    enum Order {
        case rgba
        case bgra
    }

    let bytes: UnsafeRawBufferPointer
    let width: Int
    let height: Int
    let bytesPerRow: Int
    let order: Order

    init(_ bytes: UnsafeRawBufferPointer, width: Int, height: Int, bytesPerRow: Int, order: Order) throws {
        guard width > 0, height > 0, bytesPerRow >= 4 * width, bytes.count >= bytesPerRow * height else {
            throw PocketError("\(bytes.count) bytes do not hold an image of \(width)x\(height).")
        }
        self.bytes = bytes
        self.width = width
        self.height = height
        self.bytesPerRow = bytesPerRow
        self.order = order
    }

    /// Red, green and blue from 0 to 255. The fourth lane is unused.
    func colour(row: Int, column: Int) -> SIMD4<Float> {
        let start = row * bytesPerRow + 4 * column
        let (first, green, third) = (Float(bytes[start]), Float(bytes[start + 1]), Float(bytes[start + 2]))
        return order == .rgba ? SIMD4(first, green, third, 0) : SIMD4(third, green, first, 0)
    }
}
