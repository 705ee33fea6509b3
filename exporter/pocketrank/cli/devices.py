"""`pocketrank devices`."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pocketrank.cli import options
from pocketrank.cli.terminal import console, say

if TYPE_CHECKING:
    from pocketbench.android.discovery import Phone

AdbServer = Annotated[
    str | None,
    Option(envvar="ADB_SERVER_SOCKET", metavar="HOST:PORT", help="Use a remote adb server."),
]


def _cells(phone: "Phone") -> list[str]:
    from pocketbench.table import celsius_text

    hardware, sensors = phone.hardware, phone.sensors
    if not hardware or not sensors:
        return [phone.serial, f"({phone.state})"]
    clusters = (
        f"{len(cluster.cores)}" + (f"x{cluster.max_khz / 1e6:.2f}GHz" if cluster.max_khz else "")
        for cluster in reversed(hardware.clusters)
    )
    return [
        phone.serial,
        hardware.model + " (emulator)" * hardware.emulated,
        hardware.soc,
        hardware.abi,
        hardware.android,
        " + ".join(clusters) or "unknown",
        "unknown" if sensors.battery_percent is None else f"{sensors.battery_percent}%",
        celsius_text(sensors.celsius),
    ]


def devices(adb_server: AdbServer = None, as_json: options.Json = False) -> None:
    """List the Android phones that adb can reach."""
    from pocketbench.android.adb import connect
    from pocketbench.android.discovery import NO_PHONE, list_phones
    from pocketbench.table import plain_table

    phones = list_phones(connect(adb_server))
    if as_json:
        print(json.dumps([phone.model_dump() for phone in phones], indent=1))
        return
    if not phones:
        say(NO_PHONE)
        return
    left = ["serial", "model", "SoC", "ABI", "Android", "cores"]
    console().print(plain_table("Phones", left, ["battery", "temperature"], map(_cells, phones)))
    for phone in phones:
        if phone.other_serials:
            say(f"{phone.serial} is also listed as {', '.join(phone.other_serials)}.")
        if phone.problem:
            say(phone.problem)
