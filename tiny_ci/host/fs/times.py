"""File times in a reproducible build."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from tiny_ci.host.fs.disk import Disk

# A builder may have mounted the running system's here.
KERNEL_FOLDERS = ("/proc", "/sys", "/dev")


@contextmanager
def fixed(disk: Disk, date: int | None) -> Iterator[None]:
    """Give this date to whatever a `with` block, or a tool that it runs, writes in a tree.

    Other files keep their times, on which Python's byte-code depends.
    """
    if date is None or not disk.prefix:
        yield
        return
    before = set(_states(disk, "/"))
    try:
        yield
    finally:
        for path, *_ in set(_states(disk, "/")) - before:
            disk.set_time(path, date)


def _states(disk: Disk, path: str) -> Iterator[tuple[str, int, int]]:
    try:
        info = None if path in KERNEL_FOLDERS else disk.stat(path)
        if info:
            yield path, info.st_ino, info.st_mtime_ns
            names = disk.names(path) if stat.S_ISDIR(info.st_mode) else []
            for name in names:
                yield from _states(disk, os.path.join(path, name))
    except PermissionError:  # so this user has written nothing there
        return
