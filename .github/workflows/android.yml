# Shows that the runner and the app work. An emulator's times say nothing about a phone's.
name: Android emulator

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  emulator:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "17"
      - uses: gradle/actions/setup-gradle@v5
        with:
          gradle-version: "9.3.1"
      - name: Make room for PyTorch and the emulator
        run: sudo rm -rf /usr/share/dotnet /usr/local/.ghcup /usr/local/lib/android/sdk/ndk
      - name: Export a bundle and write its apps
        run: |
          make .venv
          .venv/bin/python .github/sample_bundle.py build/sample executorch,litert,onnx
          .venv/bin/pocketrank app android build/sample --out build/app
          .venv/bin/pocketrank app android build/sample --out build/litert --to litert
      - name: Build what the device tests build, with Google's SDK and the real ExecuTorch
        run: |
          gradle -p android_demo/shell apk
          gradle -p build/app :app:assembleRelease testDebugUnitTest :app:assembleDebugAndroidTest
          gradle -p build/litert :app:assembleRelease
          gradle --stop
      - name: Let the emulator use KVM
        run: sudo chmod 666 /dev/kvm
      - name: Bench all three formats over adb, and run the instrumented test
        uses: reactivecircus/android-emulator-runner@v2
        with:
          api-level: 34
          arch: x86_64
          # Each line is a command of its own. The first bench builds and caches the runner.
          script: |
            .venv/bin/pocketrank devices
            .venv/bin/pocketrank bench build/sample --device all --profile
            .venv/bin/pocketrank bench build/sample --device all --accelerator xnnpack
            .venv/bin/pocketrank bench build/sample/model.pte --device all --threads 2
            adb shell test ! -e /data/local/tmp/pocketrank
            gradle -p build/app :app:connectedDebugAndroidTest
      - name: Keep the runner (for use with --runner), the apps and the screenshots
        uses: actions/upload-artifact@v4
        with:
          name: android
          path: |
            android_demo/shell/build/runner.apk
            build/*/app/build/outputs/apk/release/*.apk
            build/app/app/build/outputs/screen/*.png
