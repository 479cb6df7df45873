"""Tunes the C allocator for a process that handles one picture after another."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """By default glibc hands each large array back to the kernel, and pays in page faults for the next one."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in ((_MMAP_THRESHOLD, 2**25), (_TRIM_THRESHOLD, 2**26), (_ARENA_MAX, 2)):
            ctypes.CDLL(None).mallopt(parameter, value)
