"""Rewrites an Android x86-64 library so that glibc's loader, and so a desktop JVM, can load it."""

import re
import struct
from pathlib import Path

from tools import run

BIONIC = Path(__file__).parent / "xnnpack/bionic.c"
PT_LOAD, PT_DYNAMIC, PT_NOTE, PAGE = 1, 2, 4, 0x4000
DT_RELA, DT_RELASZ, DT_VERSYM, DT_VERNEED = 7, 8, 0x6FFFFFF0, 0x6FFFFFFE
DT_ANDROID_RELA, DT_ANDROID_RELASZ, DT_VERDEF = 0x60000011, 0x60000012, 0x6FFFFFFC
SEGMENT = struct.Struct("<IIQQQQQQ")
# These would reach bionic's standard streams, which glibc cannot read, so they do nothing here.
SILENCED = ["__cxa_atexit", "fflush", "fprintf", "fputc", "fwrite", "vfprintf"]
# In a JVM, glibc's own would be found first, so ours get other names of the same length.
RENAMED = {name: name[:-1] + name[-1].upper() for name in ["sysconf", *SILENCED]}
ABSENT = r" U ((?:AAsset|egl|gl[A-Z]|__write_chk)\w*)"


def _numbers(data):
    """Signed LEB128."""
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield value - ((byte & 0x40) << 1 << (shift - 7))
            value = shift = 0


def _unpacked(packed):
    """Android's packed relocations as plain ones."""
    read = _numbers(packed.removeprefix(b"APS2")).__next__
    remaining, offset, addend = read(), read(), 0
    while remaining:
        size, flags = read(), read()
        same_info, same_step, same_addend, has_addend = (flags >> bit & 1 for bit in range(4))
        step = read() if same_step else None
        info = read() if same_info else None
        addend = addend + (read() if same_addend else 0) if has_addend else 0
        for _ in range(size):
            offset += step if same_step else read()
            info = info if same_info else read()
            addend += read() if has_addend and not same_addend else 0
            yield struct.pack("<QQq", offset, info, addend)
        remaining -= size


def _rewrite(library):
    data = bytearray(library.read_bytes())
    (table,), (count,) = struct.unpack_from("<Q", data, 32), struct.unpack_from("<H", data, 56)
    segments = [SEGMENT.unpack_from(data, table + n * SEGMENT.size) for n in range(count)]
    _, _, start, _, _, size, _, _ = next(s for s in segments if s[0] == PT_DYNAMIC)
    entries = list(struct.iter_unpack("<QQ", data[start : start + size]))
    values = dict(entries)  # The first segment maps each address in them to the same offset.

    # Its symbols ask for bionic's versions. Version 1 stands for any.
    versions = slice(values[DT_VERSYM], values.get(DT_VERDEF, values[DT_VERNEED]))
    data[versions] = b"\1\0" * (len(data[versions]) // 2)
    for old, new in RENAMED.items():
        data = data.replace(f"\0{old}\0".encode(), f"\0{new}\0".encode(), 1)

    if DT_ANDROID_RELA in values:  # The plain table goes in a new segment, in the place of a note.
        packed = data[values[DT_ANDROID_RELA] :][: values[DT_ANDROID_RELASZ]]
        plain = b"".join(_unpacked(bytes(packed)))
        data += bytes(-len(data) % PAGE)
        address = (max(s[3] + s[6] for s in segments) // PAGE + 1) * PAGE
        segments.remove(next(s for s in segments if s[0] == PT_NOTE))
        segments.append((PT_LOAD, 4, len(data), address, address, len(plain), len(plain), PAGE))
        data += plain
        swaps = {DT_ANDROID_RELA: (DT_RELA, address), DT_ANDROID_RELASZ: (DT_RELASZ, len(plain))}
        tags = (struct.pack("<QQ", *swaps.get(tag, (tag, value))) for tag, value in entries)
        data[start : start + size] = b"".join(tags)
        data[table : table + count * SEGMENT.size] = b"".join(SEGMENT.pack(*s) for s in segments)
    library.write_bytes(data)


def make_loadable(libraries):
    """Changes them in place, and writes what they need of Android beside them."""
    folder = libraries[0].parent
    absent = set(re.findall(ABSENT, run("nm", "-D", *libraries)))
    stubs = sorted(absent) + [RENAMED[name] for name in SILENCED]
    (folder / "stubs.c").write_text("".join(f"long {name}() {{ return 0; }}\n" for name in stubs))
    rename = f"-Dsysconf={RENAMED['sysconf']}"
    run("gcc", "-shared", "-fPIC", rename, BIONIC, folder / "stubs.c", "-o", folder / "bionic.so")
    for name in ("c", "m", "dl", "log", "android", "EGL", "GLESv3"):
        (folder / f"lib{name}.so").symlink_to("bionic.so")
    for library in libraries:
        _rewrite(library)
