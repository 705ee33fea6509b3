"""Pins the runner to a phone's big cores, and says what the kernel really granted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pocketbench.android.adb import Link
from pocketbench.android.hardware import Cluster, core_choices, core_mask


@dataclass(frozen=True)
class Affinity:
    command_prefix: str
    report: str
    warning: str | None = None


def choose_affinity(link: Link, clusters: Sequence[Cluster], threads: int) -> Affinity:
    choices = core_choices(clusters, threads)
    if not choices:
        if not clusters:
            warning = "The core layout is unreadable, so the runner may have used little cores."
            return Affinity("", "not pinned, core layout unknown", warning)
        if len(clusters) == 1:
            return Affinity("", "not pinned, all cores are alike")
        warning = f"{threads} threads outnumber the big cores, so little cores set the pace."
        return Affinity("", "not pinned, too few big cores", warning)
    # A parked prime core refuses the narrowest mask, and a cpuset can trim any of them.
    for mask in map(core_mask, choices):
        reply = link.shell(f"taskset {mask} grep Cpus_allowed_list /proc/self/status")
        if granted := re.search(r"Cpus_allowed_list:\s*(\S+)", reply):
            return Affinity(f"taskset {mask}", f"pinned to CPU {granted[1]} (asked for 0x{mask})")
    masks = " and ".join(f"0x{core_mask(cores)}" for cores in choices)
    warning = "The phone refused to pin the runner, so it may have used little cores."
    return Affinity("", f"not pinned, mask {masks} refused", warning)
