"""Hands freed memory back to the system."""

import ctypes
import gc
import platform


def return_memory() -> None:
    """glibc keeps the gigabytes that fitting has freed, and the converters need them next."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
