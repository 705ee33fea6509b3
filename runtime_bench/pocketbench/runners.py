"""Turns a `device` argument into somewhere to run jobs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from pocketbench.android.options import PhoneOptions
from pocketbench.errors import PocketError
from pocketbench.host import host_runner
from pocketbench.progress import Progress
from pocketbench.protocol import Runner

__all__ = ["Devices", "Progress", "Target", "find_targets", "open_runner"]

Devices = str | Sequence[str] | None


@dataclass(frozen=True)
class Target:
    """This machine, which has no serial, or a phone that nothing has been put on yet."""

    name: str
    serial: str | None
    open: Callable[[Progress], AbstractContextManager[Runner]]


def find_targets(device: Devices, options: PhoneOptions | None = None) -> list[Target]:
    if device is None:
        return [Target(host_runner().name, None, lambda _: nullcontext(host_runner()))]
    # Imported here, so that a run on this machine never loads adb.
    from pocketbench.android.adb import connect
    from pocketbench.android.discovery import choose, list_phones
    from pocketbench.android.runner import open_phone

    options = options or PhoneOptions()
    wanted = [device] if isinstance(device, str) else device
    client = connect(options.adb_server)
    return [
        Target(
            phone.hardware.name if phone.hardware else "a phone",
            phone.serial,
            partial(open_phone, client, phone, options),
        )
        for phone in choose(list_phones(client, wanted), wanted)
    ]


@contextmanager
def open_runner(
    device: str | None, options: PhoneOptions | None = None, progress: Progress = lambda _: None
) -> Iterator[Runner]:
    target, *others = find_targets(device, options)
    if others:
        raise PocketError("This runs on one phone at a time. Give --device one serial.")
    with target.open(progress) as runner:
        yield runner
