"""The calls that the harness makes to an adb server. Each has a timeout."""

import re
import socket
import stat
import struct
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from adbutils import AdbClient, AdbConnection, AdbDevice, AdbError, AdbTimeout

from pocketbench.errors import PocketError

CALL_TIMEOUT_SECONDS = 60
SYNC_CHUNK_BYTES = 64 * 1024
# Android 14 refuses to load code from a file that can be written to.
READ_ONLY = 0o444
ADB_FAILURES = (AdbError, EOFError, OSError, ValueError, subprocess.SubprocessError)

# Serials can hold spaces, so the state marks where one ends.
LISTING_LINE = re.compile(
    r"(?P<serial>\S.*?)\s+(?P<state>device|offline|unauthorized|authorizing|connecting|detached"
    r"|no permissions|bootloader|recovery|rescue|sideload|host|unknown)(?:\s.*)?"
    r"\stransport_id:(?P<transport>\d+)\s*"
)


class PhoneLostError(PocketError):
    """The phone stopped answering, so no later call to it is worth making."""


@dataclass(frozen=True)
class Listing:
    serial: str
    state: str
    transport_id: int


def parse_listings(text: str) -> list[Listing]:
    matches = filter(None, map(LISTING_LINE.fullmatch, text.splitlines()))
    return [Listing(m["serial"], m["state"], int(m["transport"])) for m in matches]


def connect(address: str | None) -> AdbClient:
    """`address` is HOST:PORT, or as in ADB_SERVER_SOCKET. Without one, adb starts locally."""
    if not address:
        return AdbClient(socket_timeout=CALL_TIMEOUT_SECONDS)
    match = re.fullmatch(r"(?:tcp:)?(?:([^:]+):)?(\d{1,5})", address)
    if not match or int(match[2]) > 65535:
        raise PocketError(f"{address!r} is not an adb server's address. Write it as HOST:PORT.")
    host, port = match[1] or "127.0.0.1", int(match[2])
    try:
        # adbutils would answer a failure by starting a server on this machine.
        socket.create_connection((host, port), timeout=5).close()
    except OSError as error:
        raise PocketError(
            f"No adb server answers at {host}:{port} ({error}). Check the address and your tunnel."
        ) from error
    return AdbClient(host, port, socket_timeout=CALL_TIMEOUT_SECONDS)


def listings(client: AdbClient) -> list[Listing]:
    # AdbClient.list splits a serial at its first space.
    try:
        with client.make_connection() as connection:
            connection.send_command("host:devices-l")
            connection.check_okay()
            return parse_listings(connection.read_string_block())
    except ADB_FAILURES as error:
        raise PocketError(
            f"adb gave no device list ({error}). Install Android's platform-tools, and check "
            "that `adb devices` works."
        ) from error


class _Device(AdbDevice):  # type: ignore[misc]
    def open_transport(
        self, command: str | None = None, timeout: float | None = None
    ) -> AdbConnection:
        # adbutils waits ten minutes for a shell to open, whatever timeout the call has.
        return super().open_transport(command, timeout or CALL_TIMEOUT_SECONDS)


class Link:
    """One phone, addressed by its transport, since two phones can share a serial."""

    def __init__(self, client: AdbClient, listing: Listing) -> None:
        self.serial = listing.serial
        self._device = _Device(client, transport_id=listing.transport_id)
        self._loss: str | None = None

    @contextmanager
    def _call(self) -> Iterator[None]:
        if self._loss:
            raise PhoneLostError(self._loss)
        try:
            yield
        except ADB_FAILURES as error:
            silent = isinstance(error, AdbTimeout | TimeoutError)
            self._loss = (
                f"{self.serial} gave no answer in {CALL_TIMEOUT_SECONDS} s."
                if silent
                else f"The connection to {self.serial} broke before a command completed."
            ) + " Check its cable or network, and run again."
            raise PhoneLostError(self._loss) from error

    def shell(self, script: str) -> str:
        """The output of `script`, whatever its status. Callers judge by what it prints."""
        with self._call():
            # This form ends the output with a marker, and raises if that never arrives.
            reply = self._device.shell2(f"({script})", timeout=CALL_TIMEOUT_SECONDS)
        return str(reply.output).replace("\r", "")

    def open_shell(self, script: str) -> "Stream":
        with self._call():
            return Stream(self._device.open_shell(script))

    def push(self, files: Mapping[str, Path]) -> None:
        # Sync.push drops the reason for a refusal, and opens two connections for each file.
        with self._call(), self._device.open_transport() as connection:
            # Otherwise each file's last packet waits 40 ms for an acknowledgement.
            connection.conn.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.send_command("sync:")
            connection.check_okay()
            for remote, local in files.items():
                _send_file(connection, remote, local)

    def pull(self, remote: str) -> bytes | None:
        """None if the phone has no such file."""
        with self._call():
            try:
                return bytes(self._device.sync.read_bytes(remote))
            except AdbError as error:
                if error.args[1:] != (remote,):  # Only a refusal by the phone names the path.
                    raise
                return None


def _send_file(connection: AdbConnection, remote: str, local: Path) -> None:
    def send(kind: bytes, payload: bytes) -> None:
        connection.conn.sendall(kind + struct.pack("<I", len(payload)) + payload)

    # After a refusal the phone may hang up before the file is through; its reason still follows.
    with local.open("rb") as source, suppress(ConnectionError):
        send(b"SEND", f"{remote},{stat.S_IFREG | READ_ONLY}".encode())
        while chunk := source.read(SYNC_CHUNK_BYTES):
            send(b"DATA", chunk)
        send(b"DONE", b"")
    verdict, length = struct.unpack("<4sI", connection.read_exact(8))
    if verdict != b"OKAY":
        raise PocketError(
            f"The phone refused {local.name} ({connection.read_string(length)}). "
            "Check its free space, and run again."
        )


class Stream:
    """A command that is still running. Closing the stream hangs up on it."""

    def __init__(self, connection: AdbConnection) -> None:
        self._connection = connection
        self._lines = connection.conn.makefile(errors="replace")

    def send_line(self, line: str) -> None:
        with suppress(ConnectionError):  # The next read reports the end.
            self._connection.conn.sendall(f"{line}\n".encode())

    def read_until(self, pattern: str, timeout: float = CALL_TIMEOUT_SECONDS) -> str | None:
        """The next line that matches, or None at the end. Raises TimeoutError on silence."""
        self._connection.conn.settimeout(timeout)
        with suppress(ConnectionError):
            for line in map(str.strip, self._lines):
                if re.fullmatch(pattern, line):
                    return line
        return None

    def close(self) -> None:
        self._lines.close()
        self._connection.close()
