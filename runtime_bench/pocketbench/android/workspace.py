"""The harness's folder on a phone: who holds it, what is in it, and its removal."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from pocketbench.android.adb import READ_ONLY, Link
from pocketbench.errors import PocketError
from pocketbench.manifest import sha256

ROOT = "/data/local/tmp/pocketrank"
LOCK = f"{ROOT}.lock"
FILES_PER_COMMAND = 200

# Runs for as long as the host stays connected. It cleans up by itself when its input ends, so
# also after a pulled cable or a killed host. A dying runner can still be writing, hence the second
# try. The lock holds its process id.
KEEPER = f"""
trap '' HUP PIPE
holder=$(cat {LOCK} 2>/dev/null)
if [ "$holder" != $$ ] && grep -qs {LOCK} "/proc/${{holder:-none}}/cmdline"; then
  echo busy; exit
fi
rm -rf {LOCK} {ROOT}/jobs
reason=$( (set -C; printf '%s\\n' $$ >{LOCK} && mkdir -p {ROOT}/jobs) 2>&1)
if [ -n "$reason" ]; then [ -s {LOCK} ] || rm -f {LOCK}; echo "failed" $reason; exit; fi
echo held
read -r line
rm -rf "$removed" || {{ sleep 1; rm -rf "$removed"; }}
rm -f {LOCK}
echo released
"""


class Workspace:
    """Paths are relative to ROOT, and are made here: a user's file name never reaches the phone."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._verified: dict[str, str] = {}

    def _on_each(self, script: str, paths: Iterable[str]) -> str:
        names = list(paths)
        batches = (
            " ".join(names[start : start + FILES_PER_COMMAND])
            for start in range(0, len(names), FILES_PER_COMMAND)
        )
        return "".join(self._link.shell(f"cd {ROOT} && set -- {b} && {script}") for b in batches)

    def _faults(self, digests: Mapping[str, str]) -> dict[str, str]:
        reply = self._on_each("""{ sha256sum "$@"; stat -c 'mode %a %n' "$@"; }""", digests)
        hashes = {path: value for value, path in re.findall(r"^(\w{64}) +(\S+)$", reply, re.M)}
        modes = {path: value for value, path in re.findall(r"^mode (\d+) (\S+)$", reply, re.M)}
        faults = {}
        for path, digest in digests.items():
            if hashes.get(path) != digest:
                faults[path] = "it was cut short or changed, as its SHA-256 differs"
            elif modes.get(path) != f"{READ_ONLY:o}":
                faults[path] = f"its mode is {modes.get(path)}, not {READ_ONLY:o}"
        return faults

    def provide(self, files: Mapping[str, Path]) -> None:
        """Push whichever of `files` the phone does not hold already, and check that they arrive."""
        digests = {path: sha256(local) for path, local in files.items()}
        unknown = dict(sorted(digests.items() - self._verified.items()))
        missing = {path: digests[path] for path in self._faults(unknown)}
        if missing:
            self._link.push({f"{ROOT}/{path}": files[path] for path in missing})
        for path, fault in self._faults(missing).items():
            raise PocketError(
                f"{files[path].name} did not reach {self._link.serial} intact: {fault}. "
                "Check the cable and the phone's free space, and run again."
            )
        self._verified |= digests

    def read(self, path: str) -> bytes | None:
        return self._link.pull(f"{ROOT}/{path}")

    def remove(self, folder: str) -> None:
        self._on_each('rm -rf "$@"', [folder])
        self._verified = {
            path: value for path, value in self._verified.items() if not path.startswith(folder)
        }


@contextmanager
def hold_workspace(link: Link, *, keep_files: bool) -> Iterator[Workspace]:
    """Only one run at a time holds a phone: two would spoil each other's timings."""
    removed = f"{ROOT}/jobs" if keep_files else ROOT
    with closing(link.open_shell(f"removed={removed}{KEEPER}")) as keeper:
        answer = None
        with suppress(TimeoutError):
            answer = keeper.read_until("held|busy|failed .*")
        if answer == "busy":
            raise PocketError(f"Another pocketrank run is using {link.serial}. Wait for it to end.")
        if answer != "held":
            raise PocketError(
                f"Could not make {ROOT} on {link.serial} ({answer or 'no answer'}). "
                "Check its cable and free space, and run again."
            )
        try:
            yield Workspace(link)
        finally:
            with suppress(TimeoutError):
                keeper.send_line("release")
                keeper.read_until("released")
