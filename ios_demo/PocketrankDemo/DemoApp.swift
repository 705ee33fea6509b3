import PhotosUI
import SwiftUI

@main
struct DemoApp: App {
    private let bundle = Result { try ModelBundle.packaged() }

    var body: some Scene {
        WindowGroup {
            switch bundle {
            case .success(let loaded):
                DemoView(bundle: loaded, choices: offeredUnits(for: loaded))
            case .failure(let error):
                Text(error.localizedDescription).padding()
            }
        }
    }
}

@MainActor
struct DemoView: View {
    let bundle: ModelBundle
    let choices: [ComputeUnits]

    @State private var units = ComputeUnits.cpu
    @State private var predictor: Predictor?
    @State private var picked: PhotosPickerItem?
    @State private var photo: UIImage?
    @State private var guesses: [Guess] = []
    @State private var races: [Race] = []
    @State private var throttled = false
    @State private var sharedFile: URL?
    @State private var status = ""
    @State private var busy = false

    var body: some View {
        NavigationStack {
            Form {
                Picker("Compute units", selection: $units) {
                    ForEach(choices, id: \.self) { Text($0.rawValue) }
                }
                if !bundle.computesInFp16 {
                    Text("This model computes in fp32, which the Neural Engine cannot. Try --precision fp16.")
                        .font(.footnote)
                }
                // Plain text, since an animated spinner would take time from the race.
                if !status.isEmpty {
                    Text(status)
                }
                raceSection
                if bundle.manifest.imageClassifier != nil {
                    photoSection
                }
            }
            .disabled(busy)
            .navigationTitle(bundle.manifest.name)
            .onChange(of: units) { predictor = nil }
            .onChange(of: picked) { perform(classifyPicked) }
        }
    }

    private var raceSection: some View {
        Section("Speed") {
            Button("Race against dense") { perform(race) }
            ForEach(races, id: \.accelerator) { Text($0.summary) }
            if let sharedFile {
                ShareLink("Share results", item: sharedFile)
            }
        }
    }

    private var photoSection: some View {
        Section("Photo") {
            PhotosPicker("Classify a photo", selection: $picked, matching: .images)
            if let photo {
                Image(uiImage: photo).resizable().scaledToFit().frame(maxHeight: 280)
            }
            ForEach(guesses, id: \.self) { guess in
                LabeledContent(guess.label, value: String(format: "%.1f%%", 100 * guess.probability))
            }
        }
    }

    private func perform(_ work: @escaping @MainActor () async throws -> Void) {
        busy = true
        status = "Working…"
        Task(priority: .userInitiated) {
            do {
                try await work()
                status = ""
            } catch {
                status = error.localizedDescription
            }
            busy = false
        }
    }

    private func race() async throws {
        let finished = await runRace(bundle, units: units)
        races = races.filter { $0.accelerator != finished.accelerator } + [finished]
        throttled = throttled || isThrottled
        sharedFile = try writeSharedRaces(races, name: bundle.manifest.name, throttled: throttled)
    }

    private func classifyPicked() async throws {
        guard let picked else { return }
        guard let data = try await picked.loadTransferable(type: Data.self),
            let image = UIImage(data: data)
        else {
            throw PocketError("That photo could not be read. Pick another.")
        }
        if predictor == nil {
            predictor = try await bundle.loadPredictor(units: units)
        }
        guard let predictor else { return }
        guesses = try await Task.detached { try predictor.classify(image) }.value
        photo = image
    }
}
