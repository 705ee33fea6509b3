"""Benchmarks bundles and model files, on this machine or on any number of phones at once."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from threading import Event
from typing import Any

from pocketbench.android.options import PhoneOptions
from pocketbench.errors import PocketError
from pocketbench.formats import FORMATS
from pocketbench.jobs import interleaved_job
from pocketbench.measure import LayerWriter, Trial
from pocketbench.progress import Progress
from pocketbench.protocol import Runner
from pocketbench.races import read_races
from pocketbench.results import Comparison, Results
from pocketbench.runners import Devices, Machine, find_machines
from pocketbench.scratch import temporary_folder
from pocketbench.subjects import Subject, subjects_in

__all__ = ["Extras", "benchmark", "interleaved_job", "run"]

PathLike = str | os.PathLike[str]

MAX_THREADS = 256
MAX_SUSTAINED_SECONDS = 1500
ACCELERATOR_FORMATS = {f.accelerator: f.name for f in FORMATS.values() if f.accelerator}


@dataclass(frozen=True)
class Extras:
    """What to do beyond the plain race. With `write_layer`, each layer is timed alone too."""

    accelerator: str | None = None
    sustained_seconds: float = 0
    write_layer: LayerWriter | None = None
    phone: PhoneOptions = field(default_factory=PhoneOptions)


def _check(device: Devices, threads: int, extras: Extras) -> None:
    if not 1 <= threads <= MAX_THREADS:
        raise PocketError(f"The thread count must be from 1 to {MAX_THREADS}, not {threads}.")
    if not 0 <= extras.sustained_seconds <= MAX_SUSTAINED_SECONDS:
        raise PocketError(f"A sustained run lasts from 0 to {MAX_SUSTAINED_SECONDS} seconds.")
    if extras.accelerator and extras.accelerator not in ACCELERATOR_FORMATS:
        raise PocketError(f"The accelerators are {' and '.join(ACCELERATOR_FORMATS)}.")
    if extras.accelerator and device is None:
        raise PocketError("An accelerator can be chosen only on a phone. Add --device.")


def _fill(
    entry: Comparison, subject: Subject, runner: Runner, threads: int, extras: Extras
) -> None:
    title = FORMATS[subject.format].title
    if not runner.supports(subject.format):
        entry.accelerator, entry.skipped = None, f"{title} does not run on this device."
    elif entry.accelerator and ACCELERATOR_FORMATS[entry.accelerator] != subject.format:
        entry.accelerator, entry.skipped = None, f"{title} has no {entry.accelerator} option."
    elif subject.model.obstacle:
        entry.accelerator, entry.skipped = None, subject.model.obstacle
    else:
        if subject.dense and subject.dense.obstacle:
            entry.warnings.append(f"The dense baseline was left out. {subject.dense.obstacle}")
            subject = replace(subject, dense=None)
        if FORMATS[subject.format].platform == "ios":
            entry.threads = None
        with temporary_folder() as folder:
            trial = Trial(subject, runner, entry, threads, folder)
            trial.race()
            if extras.write_layer:
                trial.profile(extras.write_layer)
            if extras.sustained_seconds:
                trial.sustain(extras.sustained_seconds)


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, PocketError) else f"{type(error).__name__}: {error}"


def _compare_on(
    machine: Machine, subjects: Sequence[Subject], threads: int, extras: Extras, say: Progress
) -> list[Comparison]:
    """Any failure is recorded, not raised: it must not cost other results."""
    entries = [
        Comparison(
            name=subject.name,
            location=subject.location,
            format=subject.format,
            device=machine.name,
            serial=machine.serial,
            threads=threads,
            accelerator=extras.accelerator,
        )
        for subject in subjects
    ]
    with ExitStack() as stack:
        try:
            runner = stack.enter_context(machine.open(say))
        except Exception as error:
            return [entry.model_copy(update={"failure": _cause(error)}) for entry in entries]
        for entry, subject in zip(entries, subjects, strict=True):
            if runner.supports(subject.format):
                say(f"Timing {subject.name} in {FORMATS[subject.format].title}")
            try:
                _fill(entry, subject, runner, threads, extras)
            except Exception as error:
                entry.failure = _cause(error)
    return entries


def _compare_everywhere(
    machines: Sequence[Machine],
    subjects: Sequence[Subject],
    threads: int,
    extras: Extras,
    progress: Progress,
) -> list[Comparison]:
    if len(machines) == 1:
        return _compare_on(machines[0], subjects, threads, extras, progress)
    abandoned = Event()

    def compare(machine: Machine) -> list[Comparison]:
        def say(step: str) -> None:
            if abandoned.is_set():
                raise PocketError("Interrupted.")
            progress(f"{machine.serial}: {step}")

        return _compare_on(machine, subjects, threads, extras, say)

    # Its threads are daemons, so Ctrl-C does not wait for the slowest phone.
    with ThreadPool(len(machines)) as pool:
        try:
            return [entry for entries in pool.map(compare, machines, 1) for entry in entries]
        finally:
            abandoned.set()


def benchmark(
    paths: PathLike | Iterable[PathLike],
    device: Devices = None,
    threads: int = 1,
    progress: Progress = lambda _: None,
    extras: Extras | None = None,
) -> Results:
    """A `.json` path is a race that a demo app shared; it is read back, not run."""
    extras = extras or Extras()
    _check(device, threads, extras)
    given = list(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths))
    shared = [path for path in given if path.suffix.lower() == ".json" and path.is_file()]
    comparisons = [entry for path in shared for entry in read_races(path)]
    subjects = subjects_in((path for path in given if path not in shared), extras.accelerator)
    if subjects:
        machines = find_machines(device, extras.phone)
        comparisons += _compare_everywhere(machines, subjects, threads, extras, progress)
    return Results(comparisons=comparisons)


def run(
    paths: PathLike | Iterable[PathLike], device: Devices = None, threads: int = 1
) -> dict[str, Any]:
    """Benchmark bundles or model files, and return what `pocketrank bench --json` prints."""
    return benchmark(paths, device, threads).model_dump(mode="json")
