"""Simulated devices: a real adb server and real adbd daemons, confined, on a private network.

Only getprop, dumpsys, logcat, sysfs and the launch of app_process are stand-ins.
"""

import ctypes
import itertools
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import adbutils
import psutil

from tools import REPOSITORY, TOOLS

CONFINE = Path(__file__).parent / "simulated/confine"
SERVER_PORT = 5037
SHELL_USER = 2000
CLONE_NEWNET = 0x40000000
SOURCES = REPOSITORY / "runtime_bench"
PYTHON = shlex.join(["env", f"PYTHONPATH={SOURCES}", sys.executable, "-B"])
PYTHON_RUNNER = f"exec {PYTHON} -m pocketbench.worker"
PROPERTIES = {
    "ro.product.manufacturer": "Simulated",
    "ro.soc.model": "HostCPU",
    "ro.product.cpu.abi": "x86_64",
    "ro.build.version.release": "15",
    "ro.build.version.sdk": "35",
}


def wait_for(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.05)
    return outcome


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _join_network(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")


class Confined:
    """A command in its own mount and PID namespaces. `root` is its file system, from outside."""

    def __init__(self, folder, visible, command, new_network=False):
        folder.mkdir()
        self.log = folder.with_suffix(".log")
        namespaces = ["-n"] * new_network + ["-m", "-p", "-f", "--kill-child", "--mount-proc"]
        wrapper = ["setpriv", "--pdeathsig", "KILL", "unshare", *namespaces]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*wrapper, CONFINE, folder, "/usr", *visible, "--", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.init = wait_for(self._started, command[-1])
        self.root = Path(f"/proc/{self.init.pid}/root{folder}")

    def _started(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(psutil.NoSuchProcess):
            for init in psutil.Process(self.process.pid).children():
                if any(child.uids().real == SHELL_USER for child in init.children()):
                    return init
        return None

    def stop(self):
        with suppress(psutil.NoSuchProcess):
            self.init.kill()
        self.process.wait()


class SimulatedDevice:
    def __init__(self, lab, port, name):
        self.lab, self.name, self.serial = lab, name, f"127.0.0.1:{port}"
        backports = TOOLS / "backports/usr/lib"
        command = [
            *("/usr/bin/env", f"ADBD_PORT={port}", "/usr/lib64/ld-linux-x86-64.so.2"),
            *("--library-path", backports / "x86_64-linux-gnu/android"),
            backports / "android-sdk/platform-tools/adbd",
        ]
        self.confined = Confined(lab.folder / str(port), lab.visible, command)
        self.root = self.confined.root
        wait_for(lambda: _listens(port), "adbd")

    def reset(self):
        """An idle, cool device with one big core and one little one, not yet connected."""
        for folder in ("state", "data/local/tmp"):
            for path in (self.root / folder).iterdir():
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)
        (self.root / "bin/sh").unlink()
        (self.root / "bin/sh").symlink_to("/usr/bin/mksh")
        self.properties = dict(PROPERTIES)
        self.set_properties({"ro.product.model": self.name, "ro.serialno": self.name})
        self.set_battery(tenths=290)
        self.set_cores([(1024, 2_800_000), (400, 1_800_000)])
        self.launch_with(PYTHON_RUNNER)

    def connect(self, address=None):
        address = address or self.serial
        self.lab.client.connect(address)
        self.lab.client.wait_for(address, timeout=30)

    def disconnect(self):
        self.lab.client.disconnect(self.serial)

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def set_properties(self, changes):
        self.properties |= changes
        lines = (f"[{name}]: [{value}]\n" for name, value in self.properties.items())
        self.write("state/properties", "".join(lines))

    def set_battery(self, tenths):
        report = f"  level: 81\n  scale: 100\n  temperature: {tenths}\n"
        self.write("state/dumpsys-battery", report)

    def set_cores(self, cores):
        """`cores` holds each one's capacity and top frequency."""
        cpus = "sys/devices/system/cpu"
        for stale in (self.root / cpus).glob("cpu*"):
            shutil.rmtree(stale)
        for number, (capacity, khz) in enumerate(cores):
            self.write(f"{cpus}/cpu{number}/cpu_capacity", f"{capacity}\n")
            self.write(f"{cpus}/cpu{number}/cpufreq/cpuinfo_max_freq", f"{khz}\n")

    def launch_with(self, script):
        self.write("state/launch", f"{script}\n")

    def add_fault(self, name):
        self.launch_with(f"exec {PYTHON} /system/faults.py {name}")

    def wrap_shell(self, script):
        """adbd starts /bin/sh for each command. `script` takes its place."""
        (self.root / "bin/sh").unlink()
        self.write("bin/sh", f"#!/usr/bin/mksh\n{script}\n")
        (self.root / "bin/sh").chmod(0o755)

    def launches(self):
        return (self.root / "state/launches").read_text().splitlines()

    def leftovers(self):
        """Files in the shell's folder, and processes besides adbd."""
        files = [path.name for path in (self.root / "data/local/tmp").iterdir()]
        processes = []
        for process in self.confined.init.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                words = process.cmdline()
                processes += [words] if words and not words[-1].endswith("adbd") else []
        return files + processes


class Lab:
    def __init__(self, folder, visible):
        self.folder, self.visible = folder, visible
        self.client = adbutils.AdbClient("127.0.0.1", SERVER_PORT, socket_timeout=30)
        self._ports = itertools.count(6001)  # Past the ports that adb takes for emulators.

    @contextmanager
    def device(self, name):
        device = SimulatedDevice(self, next(self._ports), name)
        try:
            yield device
        finally:
            device.confined.stop()


@contextmanager
def open_lab(folder, extra_folders=()):
    """While it is open, this thread and all that it starts see only the lab's network."""
    folders = {sys.base_prefix, sys.prefix, SOURCES, TOOLS, *extra_folders}
    visible = [path for path in sorted(map(Path, folders)) if not path.is_relative_to("/usr")]
    adb = Path(adbutils.__file__).parent / "binaries/adb"
    command = ["/usr/bin/env", "ADB_MDNS=0", adb, "-P", str(SERVER_PORT), "nodaemon", "server"]
    server = Confined(folder / "server", visible, command, new_network=True)
    with (
        Path("/proc/thread-self/ns/net").open() as outside,
        Path(f"/proc/{server.init.pid}/ns/net").open() as inside,
    ):
        assert not os.path.sameopenfile(outside.fileno(), inside.fileno())
        _join_network(inside)
        try:
            wait_for(lambda: _listens(SERVER_PORT), "the adb server")
            yield Lab(folder, visible)
        finally:
            _join_network(outside)
            server.stop()
