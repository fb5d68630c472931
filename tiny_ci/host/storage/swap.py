"""Swap files. A new one is renamed into place only when it is complete and flushed."""

from __future__ import annotations

import math
import os

from tiny_ci.errors import ConfigError, Failure, Transient
from tiny_ci.host import Host
from tiny_ci.host.fs.disk import DRAFT_SUFFIX
from tiny_ci.host.storage import blocks

MIB, GIB = 1 << 20, 1 << 30
SIGNATURE = b"SWAPSPACE2"  # it ends the first page


def suggested_size(memory: int, free: int, most: int) -> int:
    size = min(memory, 4 * GIB) if memory < 16 * GIB else round(math.sqrt(memory / GIB)) * GIB
    return min(size, most, free * 9 // 10) if most else min(size, free // 4)


def state(host: Host, path: str, size: int | None, most: int) -> None:
    """Make `path` a swap file. With no `size`, choose one for the machine, up to `most`."""
    path = host.resolve(path)
    old = host.stat(path)
    if old and (old.st_size or not host.is_file(path)):
        if not _is_swap(host, path):
            raise ConfigError(f"{path} exists and is not a swap file", "choose another filename")
        if size is None or old.st_size // MIB == size // MIB or path in blocks.active_swap(host):
            host.set_access(path, 0o600)
            return
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}{DRAFT_SUFFIX}")
    host.mkdir(folder)
    if host.live:
        if not (old and old.st_size):  # an earlier swap file is not worth its space
            host.disk.recorder.keep(path)
        host.discard(draft)
        mebibytes = _choose_size(folder, size, most) // MIB
        try:
            _make(host, draft, mebibytes)
            os.rename(draft, path)
        finally:
            host.discard(draft)
        host.flush_names(folder)
    host.changed("file", path, "made a swap file")


def _is_swap(host: Host, path: str) -> bool:
    if not host.is_file(path):
        return False
    with host.open(path) as file:
        return file.read(os.sysconf("SC_PAGE_SIZE")).endswith(SIGNATURE)


def _choose_size(folder: str, size: int | None, most: int) -> int:
    space = os.statvfs(folder)
    free = space.f_bavail * space.f_frsize
    if size is None:
        size = suggested_size(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), free, most)
    if not MIB <= size < free:
        raise Transient(f"only {free // MIB} MiB are free in {folder}", "ask for less swap")
    return size


def _make(host: Host, path: str, mebibytes: int) -> None:
    host.write_volatile(path, "", 0o600)
    if host.has_tool("chattr"):
        host.tool(["chattr", "+C", path])  # btrfs cannot swap without it; the others refuse it
    with open(path, "r+b") as file:
        try:
            os.posix_fallocate(file.fileno(), 0, mebibytes * MIB)
        except OSError as error:
            raise Transient(f"cannot make room for swap: {error.strerror}") from None
        result = host.tool(["mkswap", path])
        if result.code:
            raise Failure(f"cannot make a swap file: {result.failure('mkswap')}")
        os.fsync(file.fileno())
