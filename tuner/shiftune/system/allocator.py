"""The C library's allocator, which holds every tensor on a CPU."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # in glibc's malloc.h


def keep_freed_memory() -> None:
    """Keep glibc from giving each step's tensors back to the system, and faulting them in again.

    This cannot be undone, so it is for shiftune's own processes: its workers and commands.
    """
    if platform.libc_ver()[0] == "glibc":
        for option in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 2**29)
