import Foundation

/// The hardware's identifier, such as iPhone16,1. The name that its owner gave it stays private.
private func deviceName() -> String {
    var system = utsname()
    uname(&system)
    let machine = withUnsafeBytes(of: system.machine) { bytes in
        String(decoding: bytes.prefix { $0 != 0 }, as: UTF8.self)
    }
    let version = ProcessInfo.processInfo.operatingSystemVersion
    return "\(machine) (iOS \(version.majorVersion).\(version.minorVersion))"
}

/// Writes raw times, which `pocketrank bench FILE.json` turns into percentiles and an interval.
func writeSharedRaces(_ races: [Race], name: String, throttled: Bool) throws -> URL {
    let shared = SharedRaces(
        kind: "pocketrank race", formatVersion: 1, name: name, device: deviceName(),
        emulated: ProcessInfo.processInfo.environment["SIMULATOR_DEVICE_NAME"] != nil,
        throttled: throttled, races: races)
    let encoder = JSONEncoder()
    encoder.keyEncodingStrategy = .convertToSnakeCase
    let file = URL.temporaryDirectory.appending(path: "race.json")
    try encoder.encode(shared).write(to: file, options: .atomic)
    return file
}
