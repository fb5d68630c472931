"""The two logs: private, bounded, and spared the details of a boot that changes nothing."""

from __future__ import annotations

import os

from tiny_ci.config.system import OUTPUT_LOG
from tiny_ci.host import Host
from tiny_ci.state.layout import LOG, RUN

MODE = 0o640
LARGEST = 4 << 20
# Where a log's lines are held in memory, for as long as the boot has nothing to tell.
HELD = {LOG: f"{RUN}/held.log", OUTPUT_LOG: f"{RUN}/held-output.log"}


def open_log(host: Host, path: str, may_hold: bool = True) -> int:
    """A descriptor that appends to a log, which only root and the adm group may read."""
    if may_hold and path in HELD and host.exists(HELD[path]):
        path = HELD[path]
    elif not host.exists(path):
        groups = (line.split(":") for line in host.text("/etc/group").splitlines())
        adm = next((int(g[2]) for g in groups if g[0] == "adm" and g[2:] and g[2].isdigit()), -1)
        host.mkdir(os.path.dirname(path))
        host.write_volatile(path, "", MODE, owner=(-1, adm))
    return host.disk.descriptor(host.resolve(path), os.O_WRONLY | os.O_APPEND)


def append(host: Host, path: str, raw: bytes) -> None:
    """Add to a log on disk. A full or read-only one must not stop the boot."""
    try:
        with open(open_log(host, path, may_hold=False), "ab") as file:
            file.write(raw)
    except OSError:
        return


def begin_boot(host: Host, hold: bool) -> None:
    for path, held in HELD.items():
        host.discard(held)
        if hold:
            host.write_volatile(held, "", MODE)
        try:
            _restrict_and_trim(host, path)
        except OSError:
            continue


def _restrict_and_trim(host: Host, path: str) -> None:
    """The end of a log that has grown too large is kept as NAME.1."""
    info = host.stat(path)
    if not info or not host.is_file(path):
        return
    if info.st_mode & 0o7777 & ~MODE:
        host.disk.set_access(host.resolve(path), MODE, (-1, -1))
    if info.st_size > LARGEST:
        with host.open(path) as file:
            file.seek(-LARGEST, os.SEEK_END)
            end = file.read().partition(b"\n")[2]
        os.close(host.disk.descriptor(host.resolve(path), os.O_WRONLY | os.O_TRUNC))
        host.write_volatile(f"{path}.1", end, MODE, (info.st_uid, info.st_gid))


def is_held(host: Host) -> bool:
    return host.exists(HELD[LOG])


def release(host: Host) -> None:
    """Move the held lines to disk, where the next ones then go too."""
    for path, held in HELD.items():
        if raw := host.read(held):
            append(host, path, raw)
        host.discard(held)
