"""Only what an earlier bundle lists is ours to replace, and a bundle is replaced whole or not."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketbench.cache import OWN_PREFIX
from pocketbench.manifest import sha256
from pocketrank import PocketError
from pocketrank.backends.processes import LOGS_KEPT, new_log
from pocketrank.bundle.folder import staged
from pocketrank.compression.checkpoint import Checkpoint

OLD = ["model.tflite", "dense/model.tflite", "reference/input_0.bin", "reference/input_1.bin"]
NEW = ["model.tflite", "model.pte", "reference/input_0.bin"]
USERS = [
    *("model.onnx", "dense/model.onnx", "dense/notes.txt", "model.mlpackage/Manifest.json"),
    *("reference/input_7.bin", "reference/output_mine.bin", "deep/dense/model.tflite"),
    *("compression.json", "compression.html", "compressed.safetensors", ".pocketrank-mine/a"),
    *("../.out.partial/a", "../.out.previous/manifest.json"),
]


def put(folder, names, text):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write(out, names, text):
    with staged(out) as draft:
        put(draft, names, text)
        files = [{"path": name, "sha256": sha256(draft / name)} for name in names]
        put(draft, ["manifest.json"], json.dumps({"kind": "pocketrank bundle", "files": files}))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@settings(max_examples=30)
@given(st.sets(st.sampled_from(USERS)))
def test_the_users_files_are_kept_whatever_their_names(tmp_path_factory, names):
    used, fresh = (tmp_path_factory.mktemp("kept") / "out" for _ in range(2))
    write(used, OLD, "old")
    put(used, names, "mine")
    write(used, NEW, "new")
    write(fresh, NEW, "new")
    put(fresh, names, "mine")
    assert contents(used.parent) == contents(fresh.parent)
    assert (used / "dense").exists() == (fresh / "dense").exists()


@pytest.mark.parametrize("name", ["model.onnx", "compression.json", "compressed.safetensors"])
def test_a_users_file_in_the_way_is_named_and_kept(name, tmp_path):
    write(tmp_path, OLD, "old")
    put(tmp_path, [name], "mine")
    before = contents(tmp_path)
    with pytest.raises(PocketError, match=f"{name} is not part.*Move it"):
        write(tmp_path, [name], "new")
    with pytest.raises(PocketError, match=name), staged(tmp_path, [name]):
        pytest.fail("The work began.")
    assert contents(tmp_path) == before


def test_a_manifest_cannot_claim_other_files(tmp_path):
    out, names = tmp_path / "out", ["../thesis.txt", "notes.txt", "dense/model.onnx", "model.onnx"]
    (tmp_path / "elsewhere").mkdir()
    write(out, NEW, "old")
    (out / "dense").symlink_to(tmp_path / "elsewhere")
    put(out, names, "mine")
    claimed = [*names, ".", "reference/../notes.txt", str(tmp_path / "thesis.txt")]
    manifest = json.loads((out / "manifest.json").read_text())
    manifest["files"] += [{"path": name, "sha256": sha256(out / name)} for name in claimed]
    (out / "manifest.json").write_text(json.dumps(manifest))
    put(out, ["model.onnx"], "mine, and changed since")
    with pytest.raises(PocketError, match="dense is not part"):
        write(out, OLD, "new")
    write(out, NEW, "new")
    assert all((out / name).read_text().startswith("mine") for name in names)


@pytest.mark.parametrize(
    "text", ['{"kind": "pocketrank bundle", "files": [', '{"about": "a pocketrank bundle"}', "[]"]
)
def test_nothing_is_deleted_on_the_word_of_a_damaged_manifest(text, tmp_path):
    put(tmp_path, ["manifest.json", "model.onnx"], text)
    with pytest.raises(PocketError, match="new or empty folder"):
        write(tmp_path, NEW, "new")
    assert contents(tmp_path) == {"manifest.json": text, "model.onnx": text}


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_stop_at_any_rename_leaves_one_whole_bundle(is_killed, tmp_path):
    write(tmp_path / "old", OLD, "old")
    write(tmp_path / "new", NEW, "new")
    old, new = contents(tmp_path / "old"), contents(tmp_path / "new")
    rename, outcomes = Path.rename, []
    for step in range(2, 12):  # The commit's ten renames.
        out = shutil.copytree(tmp_path / "old", tmp_path / f"{step}/out")
        if not (child := os.fork()):
            calls = iter(range(99))

            def failing(source, target, step=step, calls=calls):
                if next(calls) != step:
                    return rename(source, target)
                if is_killed:
                    os._exit(0)
                raise OSError(28, "No space left on device")

            Path.rename = failing
            try:
                write(out, NEW, "new")
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        if is_killed:
            assert contents(out) in (old, new) or not (out / "manifest.json").exists()
            with pytest.raises(ZeroDivisionError), staged(out):
                raise ZeroDivisionError
        assert list(out.parent.iterdir()) == [out]
        outcomes.append([old, new].index(contents(out)))
    assert set(outcomes) == ({0, 1} if is_killed else {0})


ON_MOUNTS = """
import os, subprocess, sys
from pathlib import Path
from pocketbench.cache import cache_folder
from pocketrank import PocketError
from pocketrank.bundle.folder import staged

for name, kind in (("own", "-t tmpfs none"), ("bound", "--bind bound")):
    out = Path(name)
    (out / "lost+found").mkdir(parents=True)
    subprocess.run(["mount", *kind.split(), name], check=True)
    for text in ("first", "second"):
        with staged(out) as draft:
            (draft / "model.onnx").write_text(text)
            (draft / "manifest.json").write_text(
                '{"kind": "pocketrank bundle", "files": [{"path": "model.onnx"}]}'
            )
        assert (out / "model.onnx").read_text() == text
        assert {*os.listdir(out)} - {"lost+found"} == {"manifest.json", "model.onnx"}

for name, options in (("full", "size=4k"), ("locked", "ro")):
    os.mkdir(name)
    subprocess.run(f"mount -t tmpfs -o {options} none {name}; echo >{name}/a", shell=True)
    os.environ["POCKETRANK_CACHE"] = name
    try:
        with staged(Path("out")):
            cache_folder("logs")
    except PocketError as error:
        print(error)
"""


def test_mount_points_and_a_full_or_read_only_cache(tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("This system lets no test mount a folder of its own.")
    command = [*unshare, sys.executable, "-c", ON_MOUNTS]
    full, locked = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert f"cache {tmp_path}/full: No space" in full and "POCKETRANK_CACHE" in full
    assert f"cache {tmp_path}/locked: Read-only" in locked and "POCKETRANK_CACHE" in locked


def test_only_our_own_files_are_pruned_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("POCKETRANK_CACHE", str(tmp_path))
    users = [f"logs/20200101-0000{n:02}-7.log" for n in range(30)]
    users += ["compress/runs/a.txt", f"compress/{'0' * 32}/choices", "compress/notes.txt"]
    ours = [f"logs/{OWN_PREFIX}{n:02}.log" for n in range(30)] + [f"compress/{OWN_PREFIX}0/choices"]
    put(tmp_path, users + ours, "text")
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))
    new_log()
    Checkpoint("settings", [])
    assert set(contents(tmp_path)) == {*users, *ours[-LOGS_KEPT - 1 : -1]}
