# Shows that Core ML's outputs are right. A simulator's times say nothing about a phone's.
name: iOS simulator

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  simulator:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Export a bundle, time it on this Mac and write its app
        run: |
          make .venv
          .venv/bin/python .github/sample_bundle.py build/sample coreml
          .venv/bin/pocketrank bench build/sample
          .venv/bin/pocketrank app ios build/sample --out build/app
      - name: Build the app and check Core ML's outputs
        env:
          # xcodebuild hands this to the tests as RACE_FILE.
          TEST_RUNNER_RACE_FILE: ${{ runner.temp }}/race.json
        run: |
          phone=$(xcrun simctl list devices available iPhone --json | jq -r '[.devices[][]][0].udid')
          xcodebuild test -project build/app/PocketrankDemo.xcodeproj -scheme PocketrankDemo \
            -destination "id=$phone" CODE_SIGNING_ALLOWED=NO
          .venv/bin/pocketrank bench "$TEST_RUNNER_RACE_FILE"
