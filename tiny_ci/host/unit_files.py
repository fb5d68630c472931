"""Reading systemd's unit folders. Every boot does, and asking systemctl would take longer."""

from __future__ import annotations

import os
from collections.abc import Iterator

from tiny_ci.host import Host

# systemd.unit(5), the most important first.
FOLDERS = (
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/run/systemd/generator.early",
    "/etc/systemd/system",
    "/etc/systemd/system.attached",
    "/run/systemd/system",
    "/run/systemd/system.attached",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
    "/run/systemd/generator.late",
)
LARGEST_UNIT = 1 << 16


def entries(host: Host) -> Iterator[os.DirEntry[str]]:
    """What the folders hold, with real paths. OSError if one cannot be listed."""
    for folder in dict.fromkeys(map(host.resolve, FOLDERS)):
        try:
            yield from list(os.scandir(host.disk.prefix + folder))
        except (FileNotFoundError, NotADirectoryError):
            continue


def drop_ins(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in os.listdir(folder) if name.endswith(".conf")]


def ordered(path: str, key: bytes = b"Before") -> list[str]:
    """The units that a unit file or drop-in names under this key, and perhaps other words."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:  # a link that leads nowhere
        return []
    try:
        raw = os.read(descriptor, LARGEST_UNIT)
    finally:
        os.close(descriptor)
    if key not in raw:
        return []
    lines = b" ".join([piece.partition(b"\n")[0] for piece in raw.split(key)[1:]])
    if b"\\" in lines:  # a line is continued
        lines = raw.replace(b"\\", b" ")
    return lines.replace(b"=", b" ").decode(errors="replace").split()


def mount_unit(host: Host, point: str) -> str:
    """The name of the unit that mounts something at `point`, if there is one."""
    plain = (
        chr(b) if bytes([b]).isalnum() or b in b"/_.:" else f"\\x{b:02x}"
        for b in os.fsencode(point[1:])
    )
    name = "".join(plain).replace("/", "-") + ".mount"
    name = f"\\x2e{name[1:]}" if name.startswith(".") else name
    paths = (f"{host.disk.prefix}{folder}/{name}" for folder in FOLDERS)
    first = next(filter(os.path.lexists, paths), "")
    return name if os.path.isfile(first) else ""  # a masked one is a link to /dev/null
