"""One runner process on a phone, under `app_process`."""

import re
from contextlib import suppress
from uuid import uuid4

from pocketbench.android.adb import Link
from pocketbench.android.apk import DEX_ARCHIVE
from pocketbench.android.workspace import ROOT
from pocketbench.errors import PocketError

MAIN_CLASS = "dev.pocketrank.shell.Main"
RUNNER_FOLDER = "runner"
LOG_LINES = 6
# Blank lines, buffer headings, Java stack frames and ART's thread dump bury the reason.
NOISE = re.compile(r"^\s*$|^-----|\tat |runtime\.cc:")


class RunnerProcess:
    """Takes job paths on standard input, so that starting a VM is paid once for many jobs."""

    def __init__(self, link: Link, threads: int, command_prefix: str) -> None:
        self.threads = threads
        self._link = link
        self._log = f"{ROOT}/jobs/{uuid4().hex}.log"
        self._pid: str | None = None
        home = f"{ROOT}/{RUNNER_FOLDER}"
        start = f"exec app_process -Djava.library.path={home} / {MAIN_CLASS} 2>{self._log}"
        # The status travels as text, since adb reports 0 when it loses a phone.
        self._stream = link.open_shell(
            f"ORT_DISABLE_TELEMETRY=1 LD_LIBRARY_PATH={home} CLASSPATH={home}/{DEX_ARCHIVE} "
            f"{command_prefix} sh -c 'echo pid $$; {start}'; printf '\\nstatus %s\\n' $?"
        )

    def submit(self, job_path: str, timeout: float) -> str | None:
        """Wait for the job. If the process ends instead of answering, return how, in words."""
        self._stream.send_line(f"{ROOT}/{job_path}")
        try:
            line = self._stream.read_until(r"done|pid \d+|status \d+", timeout)
            if line and line.startswith("pid"):
                self._pid = line.split()[1]
                line = self._stream.read_until(r"done|status \d+", timeout)
        except TimeoutError:
            with suppress(PocketError):
                self._link.shell(f"kill -9 {self._pid}")
            raise PocketError(
                f"The runner on {self._link.serial} gave no result in {timeout:.0f} s, and was "
                "stopped. If the model is that slow, raise --timeout."
            ) from None
        return None if line == "done" else line or "its shell died"

    def last_words(self) -> str:
        """A crash under app_process prints only "Aborted". The reason is in logcat."""
        logcat = f"logcat -d -v tag --pid={self._pid} '*:E'" if self._pid else ":"
        reply = self._link.shell(f"tail -n 3 {self._log} 2>/dev/null; {logcat}")
        lines = [line.strip() for line in reply.splitlines() if not NOISE.search(line)]
        return " | ".join(list(dict.fromkeys(lines))[-LOG_LINES:])[-1000:]

    def close(self) -> None:
        self._stream.close()
