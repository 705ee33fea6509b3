"""Lists the phones on an adb server, and picks the ones that `--device` means."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from adbutils import AdbClient
from pydantic import BaseModel, Field

from pocketbench.android.adb import Link, Listing, listings
from pocketbench.android.hardware import Hardware, Sensors, read_hardware, read_sensors
from pocketbench.errors import PocketError

EVERY_PHONE = "all"
ONLY_PHONE = "android"
NO_PHONE = "No phone is connected. Plug one in, and turn on USB debugging in its developer options."
ADVICE = {
    "unauthorized": "Unlock it and accept the USB debugging prompt.",
    "offline": "Plug it in again, or run `adb reconnect offline`.",
    "no permissions": "Add a udev rule for it, and join the plugdev group.",
    "authorizing": "Wait a moment, and run again.",
    "connecting": "Wait a moment, and run again.",
    "detached": "Run `adb attach`.",
}


class Phone(BaseModel):
    """`problem` says why it cannot be used and what to do. Otherwise it has `hardware`."""

    serial: str
    state: str
    transport_id: int = Field(exclude=True)
    other_serials: list[str] = Field(default_factory=list)
    hardware: Hardware | None = None
    sensors: Sensors | None = None
    problem: str | None = None

    def link(self, client: AdbClient) -> Link:
        return Link(client, Listing(self.serial, self.state, self.transport_id))


def _examine(client: AdbClient, listing: Listing) -> Phone:
    phone = Phone(serial=listing.serial, state=listing.state, transport_id=listing.transport_id)
    if phone.state != "device":
        advice = ADVICE.get(phone.state, "Boot it into Android.")
        phone.problem = f"adb lists {phone.serial} as '{phone.state}'. {advice}"
        return phone
    link = phone.link(client)
    try:
        phone.hardware, phone.sensors = read_hardware(link), read_sensors(link)
    except PocketError as error:
        phone.problem = str(error)
    return phone


def merge_routes(phones: Sequence[Phone]) -> list[Phone]:
    """One entry per phone, with a serial of its own. A cable is preferred to the network."""
    merged: dict[str | int, Phone] = {}
    for phone in sorted(phones, key=lambda p: (":" in p.serial or "._tcp" in p.serial, p.serial)):
        first = merged.setdefault(
            phone.hardware.identity if phone.hardware else phone.transport_id, phone
        )
        if first.serial != phone.serial:
            first.other_serials.append(phone.serial)
    uses = Counter(phone.serial for phone in merged.values())
    for phone in merged.values():
        if uses[phone.serial] > 1:
            phone.other_serials.append(phone.serial)
            phone.serial += f"#{phone.transport_id}"
    return list(merged.values())


def list_phones(client: AdbClient, wanted: Sequence[str] = (EVERY_PHONE,)) -> list[Phone]:
    found = listings(client)
    # On a farm, phones that were not asked for are somebody else's.
    if {entry.serial for entry in found}.issuperset(wanted):
        found = [entry for entry in found if entry.serial in wanted]
    with ThreadPoolExecutor(32) as pool:
        return merge_routes(list(pool.map(lambda entry: _examine(client, entry), found)))


def _matching(phones: Sequence[Phone], name: str) -> Sequence[Phone]:
    if name == EVERY_PHONE:
        return phones
    if name == ONLY_PHONE:
        matches = [phone for phone in phones if not phone.problem] or phones
    else:
        matches = [phone for phone in phones if name in (phone.serial, *phone.other_serials)]
    if not matches:
        serials = ", ".join(repr(phone.serial) for phone in phones)
        raise PocketError(f"No phone has the serial {name!r}. Give --device one of: {serials}.")
    if len(matches) > 1:
        serials = ", ".join(repr(phone.serial) for phone in matches)
        raise PocketError(f"More than one phone fits. Choose with --device, from: {serials}.")
    return matches


def choose(phones: Sequence[Phone], wanted: Sequence[str]) -> list[Phone]:
    if not phones:
        raise PocketError(NO_PHONE)
    return list({p.serial: p for name in wanted for p in _matching(phones, name)}.values())
