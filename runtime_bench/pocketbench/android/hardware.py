"""What a phone is, and what state it is in."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from pydantic import BaseModel

from pocketbench.android.adb import Link

CPUS = "/sys/devices/system/cpu"
DESCRIBE = (
    f"getprop; grep -H . {CPUS}/cpu*/cpu_capacity {CPUS}/cpu*/cpufreq/cpuinfo_max_freq"
    " /proc/sys/kernel/random/boot_id 2>/dev/null"
)
READ_SENSORS = "dumpsys battery; dumpsys thermalservice 2>/dev/null | grep 'Thermal Status'"


class Cluster(BaseModel):
    cores: list[int]
    max_khz: int | None


class Hardware(BaseModel):
    """`clusters` go from slowest to fastest. `identity` is the same by any route to one phone."""

    model: str
    soc: str
    abi: str
    android: str
    api_level: int
    emulated: bool
    clusters: list[Cluster]
    identity: str

    @property
    def name(self) -> str:
        kind = "emulator: " if self.emulated else ""
        return f"{kind}{self.model} ({self.soc}, Android {self.android})"


class Sensors(BaseModel):
    """`celsius` is the battery's. `thermal_status` is Android's: 0, or 1 to 6 when throttling."""

    battery_percent: int | None
    celsius: float | None
    thermal_status: int | None


def parse_clusters(text: str) -> list[Cluster]:
    readings: dict[int, dict[str, int]] = defaultdict(dict)
    for core, kind, value in re.findall(r"/cpu(\d+)/(?:cpufreq/)?(\w+):(\d+)$", text, re.M):
        readings[int(core)][kind] = int(value)
    # Capacity comes first: a little core can be clocked as high as a big one.
    groups: dict[tuple[int, int], list[int]] = defaultdict(list)
    for core, values in sorted(readings.items()):
        groups[values.get("cpu_capacity", 0), values.get("cpuinfo_max_freq", 0)].append(core)
    return [Cluster(cores=cores, max_khz=khz or None) for (_, khz), cores in sorted(groups.items())]


def parse_hardware(text: str) -> Hardware:
    properties = dict(re.findall(r"^\[(.+?)\]: \[(.+)\]$", text, re.M))

    def first(*names: str, default: str = "unknown") -> str:
        return next((properties[name] for name in names if name in properties), default)

    level = first("ro.build.version.sdk")
    boot_id = "".join(re.findall(r"boot_id:(\S+)", text))
    return Hardware(
        model=f"{first('ro.product.manufacturer', default='')} {first('ro.product.model')}".strip(),
        soc=first("ro.soc.model", "ro.board.platform", "ro.hardware"),
        abi=first("ro.product.cpu.abi"),
        android=first("ro.build.version.release"),
        api_level=int(level) if level.isdecimal() else 0,
        emulated=first("ro.boot.qemu", "ro.kernel.qemu") == "1",
        clusters=parse_clusters(text),
        identity=f"{first('ro.serialno')}/{boot_id}",
    )


def parse_sensors(text: str) -> Sensors:
    def number(label: str) -> int | None:
        match = re.search(rf"^\s*{label}: (-?\d+)\s*$", text, re.M)
        return int(match[1]) if match else None

    level, tenths = number("level"), number("temperature")
    return Sensors(
        battery_percent=None if level is None else 100 * level // (number("scale") or 100),
        celsius=tenths / 10 if tenths else None,  # A phone without the sensor reports 0.
        thermal_status=number("Thermal Status"),
    )


def read_hardware(link: Link) -> Hardware:
    return parse_hardware(link.shell(DESCRIBE))


def read_sensors(link: Link) -> Sensors:
    return parse_sensors(link.shell(READ_SENSORS))


def core_choices(clusters: Sequence[Cluster], threads: int) -> list[list[int]]:
    """The fastest clusters that have a core for each thread, then wider sets to fall back on."""
    choices: list[list[int]] = []
    cores: list[int] = []
    for cluster in reversed(clusters[1:]):
        cores = sorted(cores + cluster.cores)
        if len(cores) >= threads:
            choices.append(cores)
    return choices


def core_mask(cores: Iterable[int]) -> str:
    return f"{sum(1 << core for core in cores):x}"
