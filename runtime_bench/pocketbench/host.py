"""Runs jobs on this machine, in a worker process that a crashing runtime can take down alone."""

import os
import platform
import re
import select
import subprocess
import sys
import tempfile
import threading
import weakref
from functools import cache, cached_property
from pathlib import Path
from time import monotonic, sleep

import psutil

from pocketbench.errors import PocketError
from pocketbench.formats import FORMATS
from pocketbench.protocol import JOB_FILE, MARKER_FILE, RESULT_FILE, Job, Result

JOB_TIMEOUT_SECONDS = 1800
# Others' share of all cores that distorts a comparison, and the time needed to measure it.
BUSY_SHARE, LEAST_LOAD_SECONDS = 0.3, 0.25
_RECENT_SECONDS = 1.0


def _stop(process: subprocess.Popen[bytes]) -> None:
    with process:  # It closes the pipes. In a forked child, that is all that happens.
        process.kill()


def _busy_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system)


_living_workers: "weakref.WeakSet[_Worker]" = weakref.WeakSet()


class _Worker:
    def __init__(self, threads: int) -> None:
        self.log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "pocketbench.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
            env=os.environ | {"OMP_NUM_THREADS": str(threads)},
        )
        self.stop = weakref.finalize(self, _stop, self.process)
        weakref.finalize(self, self.log.close)
        # The length of each recent job, and the CPU time that others used in it.
        self.stretches: list[tuple[float, float]] = []
        self.last_ended = 0.0
        _living_workers.add(self)

    def _others_seconds(self) -> float:
        own = psutil.Process(self.process.pid).cpu_times()
        return _busy_seconds() - float(own.user + own.system)

    def _load_since(self, began: float, before: float) -> float:
        """Others' share of all cores. A short job is judged with those just before it."""
        stretches = self.stretches if began - self.last_ended < _RECENT_SECONDS else []
        sleep(max(0, LEAST_LOAD_SECONDS - sum(s for s, _ in stretches) - (monotonic() - began)))
        self.last_ended = monotonic()
        stretches.append((self.last_ended - began, self._others_seconds() - before))
        while sum(seconds for seconds, _ in stretches[1:]) >= LEAST_LOAD_SECONDS:
            del stretches[0]
        self.stretches = stretches
        seconds, others = map(sum, zip(*stretches, strict=True))
        return others / seconds / (os.cpu_count() or 1)

    def run(self, job: Job, folder: Path) -> Result:
        began, before = monotonic(), self._others_seconds()
        result = self._run(job, folder)
        if job.rounds and self._load_since(began, before) > BUSY_SHARE:
            result.warnings.append(
                "Other programs kept this computer busy. Time it again when idle."
            )
        return result

    def _run(self, job: Job, folder: Path) -> Result:
        assert self.process.stdin and self.process.stdout
        marker = folder / MARKER_FILE
        (folder / JOB_FILE).write_text(job.model_dump_json(), encoding="utf-8")
        self.log.truncate(0)
        self.process.stdin.write(os.fsencode(folder.absolute() / JOB_FILE) + b"\n")
        if not select.select([self.process.stdout], [], [], JOB_TIMEOUT_SECONDS)[0]:
            raise PocketError(f"The runtime gave no result in {JOB_TIMEOUT_SECONDS} s.")
        self.process.stdout.readline()
        self.log.seek(0)
        last_words = " ".join(self.log.read().strip().splitlines()[-2:])
        if not marker.exists() or marker.read_text() != job.id:
            raise PocketError(f"The runtime crashed (status {self.process.wait()}): {last_words}")
        result = Result.model_validate_json((folder / RESULT_FILE).read_bytes())
        for model in result.models:
            if model.error and last_words:  # ExecuTorch raises a bare code and logs the reason.
                model.error += f" ({last_words})"
        return result


class HostRunner:
    """Keeps a worker warm per thread count, since loading a runtime costs more than most jobs."""

    def __init__(self) -> None:
        self._workers: dict[int, _Worker] = {}
        self._lock = threading.Lock()

    @cached_property
    def name(self) -> str:
        if sys.platform == "darwin":
            brand = subprocess.getoutput("sysctl -n machdep.cpu.brand_string")
        else:
            # Virtual machines hide the brand's details, and Arm has only a part number.
            fields = dict(re.findall(r"^(.+?)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.M))
            keys = ("cpu family", "model", "CPU part")
            number = "/".join(fields[key] for key in keys if key in fields)
            brand = f"{fields.get('model name', platform.machine())} ({number})"
        return f"host: {brand}"

    def supports(self, format_name: str) -> bool:
        return FORMATS[format_name].runs_on_host

    def stop_workers(self) -> None:
        with self._lock:
            self._workers.clear()

    def run(self, job: Job, folder: Path, *, fresh_process: bool = False) -> Result:
        for task in job.models:
            FORMATS[task.format].runtime_version()
        with self._lock:
            if fresh_process:
                return _Worker(job.threads).run(job, folder)
            worker = self._workers.pop(job.threads, None)
            if not worker or worker.process.poll() is not None:
                worker = _Worker(job.threads)
            result = worker.run(job, folder)
            # After one failed load, ExecuTorch can fail every later load in that process.
            if not any(model.error for model in result.models):
                self._workers[job.threads] = worker
            return result


@cache
def host_runner() -> HostRunner:
    return HostRunner()


def _forget_parents_workers() -> None:
    """A forked child starts its own, or the two would read each other's answers."""
    for worker in list(_living_workers):
        worker.stop()
    host_runner.cache_clear()


os.register_at_fork(after_in_child=_forget_parents_workers)
