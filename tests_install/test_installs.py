"""Installed from a wheel or a git URL into a new environment, with one extra, it works."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")
PACKAGES = {
    "executorch": "executorch",
    "litert": "litert-torch",
    "coreml": "coremltools",
    "onnx": "onnxruntime",
}
MODEL = "from pocketrank.nn import TTLinear\nmodel = TTLinear((8, 8, 8), (8, 8, 8), 2)"


@pytest.mark.parametrize(
    ("origin", "extra"),
    [("wheel", "onnx"), ("git", "litert"), ("wheel", "executorch"), ("git", "coreml")],
)
def test_one_extra(origin, extra, tmp_path):
    environment = {name: value for name, value in os.environ.items() if "PYTHON" not in name}
    environment["POCKETRANK_CACHE"] = str(tmp_path / "cache")

    def run(*command, status=0):
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert result.returncode == status, result.stderr
        return result.stderr if status else result.stdout

    if origin == "wheel":
        run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", ".", REPOSITORY)
        address = next(tmp_path.glob("*.whl")).as_uri()
    else:
        address = f"git+{REPOSITORY.as_uri()}"  # The last commit, and not the files as they are.
    run(UV, "venv", "--python", sys.executable, "env")
    pins = ["--constraint", REPOSITORY / "constraints.txt"]
    run(UV, "pip", "install", "--python", "env", *pins, f"pocketrank[{extra}] @ {address}")
    command = tmp_path / "env/bin/pocketrank"

    (tmp_path / "model.py").write_text(MODEL)
    export = [command, "export", "model.py:model", "--input", "1x512", "--out", "net"]
    shown = " ".join(run(*export).split())
    manifest = json.loads((tmp_path / "net/manifest.json").read_text())
    # ExecuTorch itself depends on coremltools.
    installed = [extra, "coreml"] if extra == "executorch" else [extra]
    assert sorted(file["format"] for file in manifest["files"]) == sorted(2 * installed)
    assert shown.count("Run: pip install") == len(PACKAGES) - len(installed)
    for other in PACKAGES.keys() - installed:
        assert f'"{PACKAGES[other]}' in run(*export, "--to", other, status=1).partition("Run:")[2]

    run(command, "app", "ios" if extra == "coreml" else "android", "net", "--out", "App")
    assert list(tmp_path.glob(f"App/**/{manifest['files'][0]['path']}"))
    if extra != "coreml":
        assert "95% interval" in run(command, "bench", "net", "--report", "net.html")
        assert (tmp_path / "net.html").exists()
    if extra == "onnx":
        assert run(command, "demo").count("95% interval") == 2
