"""Devices that misbehave. The `phone` fixture checks that each is left clean all the same."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

from lab import wait_for
from pocketbench.android import adb, cooling
from pocketbench.android.adb import Link
from pocketbench.manifest import sha256
from pocketbench.protocol import Job, ModelTask
from pocketbench.runners import open_runner

LITTLE, BIG, PRIME = (250, 1_800_000), (800, 2_400_000), (1024, 3_000_000)


@pytest.fixture
def failure(phone, onnx_bundle, command):
    """Benchmarks the phone, checks that no time or speed-up comes of it, and returns the text."""

    def run(*options, folder=onnx_bundle):
        reply = command("bench", folder, "--device", phone.serial, *options)
        assert reply.status == 1
        assert "interval" not in reply.text and "median" not in reply.text
        return reply.text

    return run


@pytest.fixture
def conditions(phone, bundle, tmp_path):
    def run(threads=1, progress=lambda _: None):
        job = Job(models=[ModelTask(format="onnx", path=str(bundle.file("onnx")))], threads=threads)
        with open_runner(phone.serial, progress=progress) as runner:
            return runner.run(job, tmp_path).conditions

    return run


def stalled(phone):
    return wait_for((phone.root / "state/stalled").exists, "the runner to stall")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-1]), "cut short or changed"),
        (lambda file: file.chmod(0o200), "cut short or changed"),
        (lambda file: file.chmod(0o666), "its mode is 666, not 444"),
    ],
    ids=["truncated", "unreadable", "writable"],
)
def test_a_damaged_push_is_caught(phone, failure, monkeypatch, damage, cause):
    push = Link.push

    def push_badly(link, files):
        push(link, files)
        for remote, local in files.items():
            if local.name == "model.onnx":
                damage(phone.root / remote.lstrip("/"))

    monkeypatch.setattr(Link, "push", push_badly)
    text = failure()
    assert f"model.onnx did not reach {phone.serial} intact" in text and cause in text


@pytest.mark.parametrize("free_bytes", [0, 20_000])
def test_a_full_disk_is_named(phone, failure, free_bytes):
    filler = phone.root / "data/local/tmp/filler"
    filler.write_bytes(bytes(shutil.disk_usage(filler.parent).free - free_bytes))
    text = failure()
    filler.unlink()
    assert "No space left on device" in text


@pytest.mark.parametrize(
    "shell",
    ['/usr/bin/mksh "$@"; exit 0', """/usr/bin/mksh "$@" 2>&1 | /usr/bin/sed -u 's/$/\\r/'"""],
    ids=["always exits 0", "writes CRLF"],
)
def test_an_odd_shell_neither_hides_a_failure_nor_causes_one(
    phone, onnx_bundle, command, failure, shell
):
    phone.wrap_shell(shell)
    assert "interval" in command("bench", onnx_bundle, "--device", phone.serial).text
    phone.launch_with("exit 3")
    assert "left no completion marker" in failure()


def test_a_shell_that_dies_halfway(phone, failure):
    phone.wrap_shell(
        '[[ $2 = *sha256sum* ]] && { echo half; kill -9 $$; }; exec /usr/bin/mksh "$@"'
    )
    assert "broke before a command completed" in failure()


def test_a_shell_that_never_answers(phone, failure, monkeypatch):
    monkeypatch.setattr(adb, "CALL_TIMEOUT_SECONDS", 2)
    phone.wrap_shell("exec sleep 3600")
    assert "gave no answer in 2 s" in failure()


def test_a_runner_that_exits_0_halfway(phone, failure):
    phone.add_fault("exit_halfway")
    assert "no completion marker (status 0)" in failure()


def test_another_jobs_result_is_never_read(phone, failure):
    phone.add_fault("stale_marker")
    assert "no completion marker (though it answered)" in failure()


def test_wrong_numbers_get_no_speedup(phone, failure):
    phone.add_fault("wrong_numbers")
    assert "gives wrong numbers here" in failure()


def test_an_abort_shows_the_reason_from_logcat(phone, failure):
    phone.write("state/log", "99999 E/OtherApp: something private\n")
    (phone.root / "state/log").chmod(0o666)
    phone.launch_with("abort 'Check failed: arena is too small'")
    text = failure()
    assert "status 134" in text and "Check failed: arena is too small" in text
    assert "private" not in text


def test_a_newer_model_names_both_versions(bundle, edited, failure, tmp_path):
    model = onnx.load(bundle.file("onnx"))
    model.ir_version = 99
    onnx.save(model, tmp_path / "newer.onnx")
    entry = bundle.manifest.file("onnx").model_copy(
        update={"sha256": sha256(tmp_path / "newer.onnx")}
    )
    folder = edited(files=[entry], versions={"onnxruntime": "9.1.0"})
    shutil.copy(tmp_path / "newer.onnx", folder / entry.path)
    running = bundle.manifest.versions["onnxruntime"]
    assert f"ONNX Runtime 9.1.0, and this device runs {running}" in failure(folder=folder)


def test_drift_is_flagged_and_fakes_no_speedup(phone, bundle, edited, command):
    entry = bundle.manifest.file("onnx")
    folder = edited(files=[entry, entry.model_copy(update={"role": "dense"})])
    phone.add_fault("drift")
    (phone.root / "state/dumpsys-battery").unlink()
    text = command("bench", folder, "--device", phone.serial).text
    assert "no different from dense" in text
    assert "Latency drifted by +" in text
    assert "temperature unknown" in text


@pytest.mark.parametrize(
    ("cores", "threads", "mask"),
    [
        ([BIG] * 4 + [LITTLE] * 4, 1, "0xf"),
        ([PRIME] + [BIG] * 3 + [LITTLE] * 4, 1, "0x1"),
        ([PRIME] + [BIG] * 3 + [LITTLE] * 4, 2, "0xf"),
        # The prime core's number is one that no test machine has, so the kernel refuses it.
        ([BIG] * 3 + [LITTLE] * 200 + [PRIME], 1, f"0x8{'0' * 49}7"),
    ],
    ids=["4+4", "1+3+4", "1+3+4, two threads", "a parked prime core"],
)
def test_the_mask_comes_from_the_topology(phone, conditions, cores, threads, mask):
    phone.set_cores(cores)
    report = conditions(threads).affinity
    applied = phone.launches()[0].split()[1]
    assert report == f"pinned to CPU {applied} (asked for {mask})"


def test_refused_affinity_is_reported(phone, conditions):
    phone.set_cores([LITTLE] * 200 + [BIG] * 4)
    outcome = conditions()
    assert outcome.affinity == f"not pinned, mask 0xf{'0' * 50} refused"
    assert "refused to pin" in outcome.warnings[0]


def test_timing_waits_for_the_phone_to_cool(phone, conditions, monkeypatch):
    monkeypatch.setattr(cooling, "POLL_SECONDS", 0.01)
    readings = iter([380, 340])

    def cool(step):
        if step.startswith("Waiting"):
            assert not (phone.root / "state/launches").exists()
            phone.set_battery(next(readings))

    phone.set_battery(420)
    outcome = conditions(progress=cool)
    assert (outcome.start_celsius, outcome.warnings) == (34, [])


def test_an_emulator_is_never_passed_off_as_a_phone(phone, conditions):
    phone.set_properties({"ro.boot.qemu": "1"})
    assert "emulator" in conditions().warnings[0]


def test_a_hung_runner_is_stopped(phone, failure):
    phone.launch_with("trap '' HUP; exec sleep 3600")
    assert "gave no result in 2 s" in failure("--timeout", 2)


def test_a_disconnect_loses_no_other_result(phone, second_phone, edited, command):
    phone.add_fault("hang")
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: stalled(phone) and phone.disconnect())
        reply = command("bench", edited(["litert", "onnx"]), "--device", "all", "--json")
    before, during, *others = reply.comparisons
    assert reply.status == 1
    assert f"connection to {phone.serial} broke" in during["failure"] and not during["model"]
    assert [entry["serial"] for entry in others] == [second_phone.serial] * 2
    assert all(entry["speedup"] for entry in (before, *others))


def test_a_killed_host_leaves_the_phone_clean(phone, onnx_bundle):
    phone.add_fault("hang")
    words = [sys.executable, "-m", "pocketrank", "bench", onnx_bundle, "--device", phone.serial]
    with subprocess.Popen(words) as host:
        stalled(phone)
        assert "pocketrank" in phone.leftovers()
        host.kill()
    wait_for(lambda: not phone.leftovers(), "the phone to clean itself")
