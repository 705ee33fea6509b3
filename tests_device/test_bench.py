"""`pocketrank bench --device`, through real adb, on simulated devices that work."""

import json
import shlex
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import torch

import pocketrank
from lab import PYTHON_RUNNER, wait_for
from pocketbench.android.adb import Link
from pocketbench.manifest import GpuFit, sha256
from pocketbench.runners import open_runner
from pocketrank.compression.goal import GoalOutOfReach

NAME = "Simulated One (HostCPU, Android 15)"


def test_the_daemon_is_confined(phone):
    device = phone.lab.client.device(phone.serial)
    vsock = f"import socket; socket.socket({socket.AF_VSOCK.value})"
    assert "not supported" in device.shell(["/usr/bin/python3", "-c", vsock])
    assert device.shell("id -u") == "2000"
    assert "Read-only" in device.shell("touch /usr/written")
    assert device.shell("cat /proc/net/route | wc -l") in ("0", "1")


def test_devices_lists_what_a_phone_is(phone, command):
    phone.set_cores([(250, 1_800_000)] * 4 + [(800, 2_400_000)] * 3 + [(1024, 3_000_000)])
    row = "Simulated One HostCPU x86_64 15 1x3.00GHz + 3x2.40GHz + 4x1.80GHz 81% 29.0 °C"
    assert f"{phone.serial} {row}" in command("devices").text


def test_all_three_formats_run_and_are_checked(phone, bundle, command):
    reply = command("bench", bundle.path, "--device", "all", "--json")
    assert reply.status == 0, reply.text
    results = {entry["format"]: entry for entry in reply.comparisons}
    assert results.pop("coreml")["skipped"]
    assert list(results) == ["executorch", "litert", "onnx"]
    for entry in results.values():
        assert (entry["device"], entry["serial"]) == (NAME, phone.serial)
        assert entry["speedup"]["low"] < entry["speedup"]["ratio"] < entry["speedup"]["high"]
        assert entry["conditions"]["affinity"] == "pinned to CPU 0 (asked for 0x1)"
        for side in (entry["model"], entry["dense"]):
            assert side["error"] < 1e-4
            assert 0 < side["median_us"] <= side["p90_us"] <= side["p99_us"]
            assert min(side["load_us"], side["first_run_us"], side["peak_memory_bytes"]) > 0
    assert phone.launches() == ["Cpus_allowed_list:\t0 telemetry_off=1"] * 6


def test_the_kotlin_runner_serves_a_whole_benchmark(phone, kotlin_runner, onnx_bundle, command):
    java = shlex.join(map(str, kotlin_runner))
    library = kotlin_runner[0].parents[1] / "lib"
    phone.launch_with(f'LD_LIBRARY_PATH={library} exec {java} "$main_class"')
    reply = command("bench", onnx_bundle, "--device", "android", "--json")
    assert reply.status == 0, reply.text
    (entry,) = reply.comparisons
    assert entry["runtime_version"] == "1.29.0"
    assert entry["model"]["error"] < 1e-4 and entry["speedup"]


def test_two_phones_run_at_once(phone, second_phone, onnx_bundle, command):
    # Each runner starts only once the other's has been asked to, which one by one cannot do.
    def release():
        wait_for(lambda: all((d.root / "state/launches").exists() for d in both), "both launches")
        for device in both:
            device.write("state/go", "")

    both = (phone, second_phone)
    for device in both:
        device.launch_with(f"until [ -e /state/go ]; do sleep 0.1; done; {PYTHON_RUNNER}")
    with ThreadPoolExecutor() as pool:
        released = pool.submit(release)
        reply = command("bench", onnx_bundle, "--device", "all", "--timeout", 90, "--json")
    released.result()
    assert [entry["serial"] for entry in reply.comparisons] == [phone.serial, second_phone.serial]
    assert all(entry["speedup"] for entry in reply.comparisons)


def test_only_what_changed_is_pushed(phone, onnx_bundle, command, monkeypatch):
    pushed, push = [], Link.push

    def record(link, files):
        pushed.extend(local for local in files.values() if local.name != "job.json")
        push(link, files)

    monkeypatch.setattr(Link, "push", record)
    assert command("bench", onnx_bundle, "--device", phone.serial, "--keep-files").status == 0
    runner = ["libonnxruntime.so", "libonnxruntime4j_jni.so", "runner.jar"]
    assert sorted(f.name for f in pushed) == sorted([*runner, "input_0.bin", *["model.onnx"] * 2])
    pushed.clear()
    dense = sha256(onnx_bundle / "dense/model.onnx")
    (phone.root / "data/local/tmp/pocketrank/files" / dense).write_text("damaged")
    assert command("bench", onnx_bundle, "--device", phone.serial).status == 0
    assert pushed == [onnx_bundle / "dense/model.onnx"]


def test_the_gpus_library_is_pushed_only_for_the_gpu(phone, edited, command):
    def pushed(*options):
        command("bench", edited(["litert"]), "--device", "all", "--keep-files", *options)
        return {path.name for path in (folder / "runner").iterdir()}

    folder = phone.root / "data/local/tmp/pocketrank"
    on_cpu = pushed()
    assert on_cpu == {"libLiteRt.so", "liblitert_jni.so", "runner.jar"}
    assert pushed("--accelerator", "gpu") - on_cpu == {"libLiteRtClGlAccelerator.so"}
    shutil.rmtree(folder)


def test_a_file_that_does_not_suit_the_gpu_is_skipped(phone, bundle, edited, command):
    unsuited = {"gpu": GpuFit(suits=False, reason="Not for the GPU: it is sparse.")}
    folder = edited(["litert"], files=[bundle.manifest.file("litert").model_copy(update=unsuited)])
    reply = command("bench", folder, "--device", "all", "--accelerator", "gpu", "--json")
    (entry,) = reply.comparisons
    assert (entry["skipped"], entry["failure"]) == (unsuited["gpu"].reason, None)
    assert not (phone.root / "state/launches").exists()


def test_a_name_never_reaches_a_shell(phone, bundle, tmp_path, command):
    model = shutil.copy(bundle.file("executorch"), tmp_path / "a b;$(x)'.pte")
    phone.wrap_shell('printf "%s\\n" "$*" >>/state/commands; exec /usr/bin/mksh "$@"')
    reply = command("bench", model, "--device", phone.serial, "--json")
    assert reply.comparisons[0]["name"] == model.name
    assert reply.comparisons[0]["model"]["median_us"] > 0
    commands = (phone.root / "state/commands").read_text()
    assert "app_process" in commands and "$(x)" not in commands


def test_the_profile_and_the_sustained_run(phone, onnx_bundle, bundle, command):
    reply = command(
        "bench", onnx_bundle, "--device", "all", "--profile", "--sustained", 2, "--json"
    )
    assert reply.status == 0, reply.text
    (entry,) = reply.comparisons
    names = [layer.name for layer in bundle.manifest.layers if layer.plans]
    assert [layer["name"] for layer in entry["layers"]] == names and len(names) == 2
    assert all(layer["dense_us"] > 0 and layer["speedup"] for layer in entry["layers"])
    for side in ("model", "dense"):
        assert len(entry[side]["sustained"]["window_medians_us"]) == 2
        assert entry[side]["sustained"]["conditions"]["end_celsius"] == 29


def test_export_tunes_on_the_phone_in_one_process(phone, model, example, tmp_path):
    tuned = pocketrank.export(model, (example,), tmp_path / "tuned", ["onnx"], device=phone.serial)
    assert [layer.plans["onnx"].tuned_on for layer in tuned.manifest.layers] == [NAME, NAME]
    assert len(phone.launches()) == 1


def test_compress_measures_on_the_phone(phone):
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU()).eval()
    calibration = list(torch.randn(4, 32, 256, generator=torch.Generator().manual_seed(0)))
    with suppress(GoalOutOfReach):  # Whether it is reached depends on this machine's load.
        pocketrank.compress(model, calibration, 2, "onnx", distill_seconds=0, device=phone.serial)
    assert phone.launches()


def test_a_second_run_is_turned_away(phone, onnx_bundle, command):
    with open_runner(phone.serial):
        reply = command("bench", onnx_bundle, "--device", phone.serial)
        assert reply.status == 1 and "Another pocketrank run is using" in reply.text
        assert (phone.root / "data/local/tmp/pocketrank/jobs").exists()


def test_a_lock_left_by_a_reboot_is_taken_over(phone):
    phone.lab.client.device(phone.serial).shell("echo 1 >/data/local/tmp/pocketrank.lock")
    with open_runner(phone.serial) as runner:
        assert runner.name == NAME


def test_a_phone_listed_twice_counts_once(phone, command):
    alias = phone.serial.replace("127.0.0.1", "127.0.0.2")
    phone.connect(alias)
    (listed,) = json.loads(command("devices", "--json").stdout)
    assert (listed["serial"], listed["other_serials"]) == (phone.serial, [alias])


def test_an_ambiguous_choice_asks_for_a_device(phone, second_phone, onnx_bundle, command):
    reply = command("bench", onnx_bundle, "--device", "android")
    assert reply.status == 1
    assert f"--device, from: '{phone.serial}', '{second_phone.serial}'" in reply.text


def test_a_remote_server_is_used_when_named(phone, command, monkeypatch):
    monkeypatch.setenv("ADB_SERVER_SOCKET", "tcp:127.0.0.1:5999")
    assert "No adb server answers at 127.0.0.1:5999" in command("devices").text
    assert phone.serial in command("devices", "--adb-server", "127.0.0.1:5037").text


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"ro.product.cpu.abi": "armeabi-v7a"}, "not for armeabi-v7a"),
        ({"ro.build.version.sdk": "27", "ro.build.version.release": "8.1"}, "Android 8.1. The"),
    ],
)
def test_an_unsupported_phone_is_named(phone, onnx_bundle, command, properties, message):
    phone.set_properties(properties)
    reply = command("bench", onnx_bundle, "--device", "all")
    assert reply.status == 1 and message in reply.text
