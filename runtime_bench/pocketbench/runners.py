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

Devices = str | Sequence[str] | None


@dataclass(frozen=True)
class Machine:
    """This computer, which has no serial, or a phone that nothing has been put on yet."""

    name: str
    serial: str | None
    open: Callable[[Progress], AbstractContextManager[Runner]]


def find_machines(device: Devices, options: PhoneOptions | None = None) -> list[Machine]:
    if device is None:
        return [Machine(host_runner().name, None, lambda _: nullcontext(host_runner()))]
    # Imported here, so that a run on this machine never loads adb.
    from pocketbench.android.adb import connect
    from pocketbench.android.discovery import choose, list_phones
    from pocketbench.android.runner import open_phone

    options = options or PhoneOptions()
    wanted = [device] if isinstance(device, str) else device
    client = connect(options.adb_server)
    return [
        Machine(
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
    machine, *others = find_machines(device, options)
    if others:
        raise PocketError("This runs on one phone at a time. Give --device one serial.")
    with machine.open(progress) as runner:
        yield runner
