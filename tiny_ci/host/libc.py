"""The system calls that Python has no function for."""

from __future__ import annotations

import os


def call(name: str, *arguments: int | bytes) -> int:
    """OSError if it fails, and ImportError in a Python that has no ctypes.

    Only the core of ctypes is loaded: the rest defines types that these calls do not need.
    """
    from _ctypes import FUNCFLAG_CDECL, FUNCFLAG_USE_ERRNO, CFuncPtr, dlopen, dlsym, get_errno

    kind = type("Function", (CFuncPtr,), {"_flags_": FUNCFLAG_CDECL | FUNCFLAG_USE_ERRNO})
    result: int = kind(dlsym(dlopen(None), name))(*arguments)  # type: ignore[arg-type]
    if result < 0:
        raise OSError(get_errno(), os.strerror(get_errno()))
    return result
