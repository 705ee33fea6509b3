"""A phone as somewhere that jobs run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import TypeVar
from uuid import uuid4

from adbutils import AdbClient
from pydantic import ValidationError

from pocketbench.android.adb import Link, PhoneLostError
from pocketbench.android.affinity import choose_affinity
from pocketbench.android.apk import RunnerParts, runner_apk
from pocketbench.android.cooling import Cooler, heat_warnings
from pocketbench.android.discovery import Phone
from pocketbench.android.hardware import Hardware, read_sensors
from pocketbench.android.options import PhoneOptions
from pocketbench.android.process import RUNNER_FOLDER, RunnerProcess
from pocketbench.android.workspace import ROOT, Workspace, hold_workspace
from pocketbench.errors import PocketError
from pocketbench.formats import formats_for
from pocketbench.manifest import sha256
from pocketbench.progress import Progress
from pocketbench.protocol import (
    JOB_FILE,
    MARKER_FILE,
    RESULT_FILE,
    Conditions,
    Job,
    ModelTask,
    Result,
    TensorFile,
)
from pocketbench.results import EMULATOR_WARNING
from pocketbench.scratch import temporary_folder

MIN_API_LEVEL = 28
MAX_FILE_BYTES = 2**31 - 1
# Long enough for the governor to raise the clock, and for ART to compile the timing loop.
WARMUP_SECONDS = 0.25

Entry = TypeVar("Entry", ModelTask, TensorFile)


def _for_phone(job: Job, folder: Path, job_folder: str) -> tuple[Job, dict[str, Path]]:
    """The job with the phone's paths, and the files to put at them, named by their hashes."""
    files: dict[str, Path] = {}

    def moved(entry: Entry, **changes: object) -> Entry:
        local = folder / entry.path
        if not local.is_file():
            raise PocketError(f"{local} is not a file.")
        if local.stat().st_size > MAX_FILE_BYTES:
            raise PocketError(f"{local} is over 2 GiB, the most that a phone's runner takes.")
        # What lives in the job's folder is scratch, and goes when the job does.
        remote = f"{job_folder if local.is_relative_to(folder) else 'files'}/{sha256(local)}"
        files[remote] = local
        return entry.model_copy(update={"path": f"{ROOT}/{remote}", **changes})

    models = [
        moved(task, input_sets=[list(map(moved, inputs)) for inputs in task.input_sets])
        for task in job.models
    ]
    warmup = max(job.warmup_seconds, WARMUP_SECONDS if job.rounds else 0)
    return job.model_copy(update={"models": models, "warmup_seconds": warmup}), files


class AndroidRunner:
    def __init__(
        self,
        link: Link,
        hardware: Hardware,
        workspace: Workspace,
        parts: RunnerParts,
        timeout: float,
        say: Progress,
    ) -> None:
        self._link, self._hardware, self._workspace = link, hardware, workspace
        self._parts, self._timeout, self._say = parts, timeout, say
        self._provided: set[str] = set()
        self._cooler = Cooler(partial(read_sensors, link), say)
        self._affinity = cache(partial(choose_affinity, link, hardware.clusters))
        self._warm: RunnerProcess | None = None

    @property
    def name(self) -> str:
        return self._hardware.name

    def supports(self, format_name: str) -> bool:
        return format_name in formats_for("android")

    def _provide_runtimes(self, job: Job) -> None:
        needs = {need for task in job.models for need in (task.format, task.accelerator) if need}
        if missing := needs - self._provided:
            self._say("Pushing the runner")
            parts = [self._parts.code, *self._parts.libraries(missing)]
            self._workspace.provide({f"{RUNNER_FOLDER}/{part.name}": part for part in parts})
            self._provided |= missing

    def run(self, job: Job, folder: Path, *, fresh_process: bool = False) -> Result:
        # A new folder for each run, so no earlier result can be taken for this one's.
        job_folder = f"jobs/{uuid4().hex}"
        job, files = _for_phone(job, folder, job_folder)
        (folder / JOB_FILE).write_text(job.model_dump_json(), encoding="utf-8")
        try:
            self._provide_runtimes(job)
            self._workspace.provide(files | {f"{job_folder}/{JOB_FILE}": folder / JOB_FILE})
            before = self._cooler.wait()
            result = self._execute(job, job_folder, fresh_process)
            after = read_sensors(self._link)
            self._fetch_outputs(result, job_folder, folder)
        finally:
            with suppress(PhoneLostError):
                self._workspace.remove(job_folder)
        affinity = self._affinity(job.threads)
        warnings = [EMULATOR_WARNING if self._hardware.emulated else None, affinity.warning]
        result.conditions = Conditions(
            affinity=affinity.report,
            start_celsius=before.celsius,
            end_celsius=after.celsius,
            warnings=[*filter(None, warnings), *heat_warnings(before, after)],
        )
        return result

    def _execute(self, job: Job, job_folder: str, fresh_process: bool) -> Result:
        if fresh_process or (self._warm and self._warm.threads != job.threads):
            self.close()
        prefix = self._affinity(job.threads).command_prefix
        process = self._warm = self._warm or RunnerProcess(self._link, job.threads, prefix)
        planned = job.rounds * len(job.models) * (job.slot_seconds + job.pause_seconds)
        try:
            ending = process.submit(f"{job_folder}/{JOB_FILE}", planned + self._timeout)
            result = self._read_result(job, job_folder, process, ending)
        except BaseException:
            self.close()
            raise
        failed = [model for model in result.models if model.error]
        if failed or ending:  # After a failed load, ExecuTorch can fail every later one.
            self.close()
        if failed and (last_words := process.last_words()):
            for model in failed:
                model.error = f"{model.error} ({last_words})"
        return result

    def _read_result(
        self, job: Job, job_folder: str, process: RunnerProcess, ending: str | None
    ) -> Result:
        stopped = f"The runner on {self._link.serial}"
        if self._workspace.read(f"{job_folder}/{MARKER_FILE}") != job.id.encode():
            raise PocketError(
                f"{stopped} left no completion marker ({ending or 'though it answered'}): "
                f"{process.last_words() or 'logcat gives no reason.'}"
            )
        with suppress(ValidationError):
            text = self._workspace.read(f"{job_folder}/{RESULT_FILE}") or b""
            result = Result.model_validate_json(text)
            if len(result.models) == len(job.models):
                return result
        raise PocketError(f"{stopped} wrote an unreadable result. Build it from this release.")

    def _fetch_outputs(self, result: Result, job_folder: str, folder: Path) -> None:
        for outputs in (outputs for model in result.models for outputs in model.output_sets):
            for tensor in outputs:
                tensor.path = PurePosixPath(tensor.path).name
                data = self._workspace.read(f"{job_folder}/{tensor.path}")
                if data is None:
                    raise PocketError(f"The runner on {self._link.serial} lost {tensor.path}.")
                (folder / tensor.path).write_bytes(data)

    def close(self) -> None:
        if self._warm:
            self._warm.close()
        self._warm = None


@contextmanager
def open_phone(
    client: AdbClient, phone: Phone, options: PhoneOptions, progress: Progress
) -> Iterator[AndroidRunner]:
    if phone.problem or not phone.hardware:
        raise PocketError(phone.problem)
    if phone.hardware.api_level < MIN_API_LEVEL:
        raise PocketError(
            f"{phone.serial} has Android {phone.hardware.android}. The runner needs 9 or later."
        )
    link = phone.link(client)
    with temporary_folder() as scratch:
        apk = runner_apk(options.runner_apk, progress)
        parts = RunnerParts(apk, phone.hardware.abi, scratch)
        with hold_workspace(link, keep_files=options.keep_files) as workspace:
            runner = AndroidRunner(
                link, phone.hardware, workspace, parts, options.timeout_seconds, progress
            )
            try:
                yield runner
            finally:
                runner.close()
