"""How to reach a phone, and what to leave on it."""

import os
from dataclasses import dataclass, field

DEFAULT_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class PhoneOptions:
    """`timeout_seconds` is what a job may take beyond the time that its rounds are planned for."""

    adb_server: str | None = field(default_factory=lambda: os.environ.get("ADB_SERVER_SOCKET"))
    runner_apk: str | None = field(default_factory=lambda: os.environ.get("POCKETRANK_RUNNER"))
    keep_files: bool = False
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
