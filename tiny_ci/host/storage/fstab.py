"""/etc/fstab. Our lines carry cloud-init's tag; every other line is kept byte for byte."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tiny_ci.host import Host
from tiny_ci.host.fs.tree import is_within
from tiny_ci.host.kernel import unescape

PATH = "/etc/fstab"
TAG = "comment=cloudconfig"
AFTER_US = (
    r"x-systemd\.(after|requires)="
    r"(tiny-ci-(local|network|config|final)|cloud-(init|init-(local|main|network)|config|final))"
    r"(\.service|\.target)?"
)
REMOTE_TYPES = ("nfs", "nfs4", "cifs", "smb3", "glusterfs", "ceph", "efs", "lustre", "davfs")
TAGS = ("LABEL=", "UUID=", "PARTLABEL=", "PARTUUID=", "ID=")


class Line(NamedTuple):
    device: str
    point: str
    type: str = "auto"
    options: str = "defaults"
    dump: str = "0"
    check: str = "0"

    def has(self, option: str) -> bool:
        return option in self.options.split(",")

    def plus(self, option: str) -> Line:
        return self if self.has(option) else self._replace(options=f"{self.options},{option}")

    @property
    def place(self) -> str:
        """The line's unique key: the mount point, or for swap the device."""
        return self.device if self.type == "swap" else posixpath.normpath(self.point)

    @property
    def follows_us(self) -> bool:
        return any(re.fullmatch(AFTER_US, option) for option in self.options.split(","))

    @property
    def is_block(self) -> bool:
        return self.device.startswith(("/dev/", *TAGS)) and not self.has("bind")

    @property
    def is_remote(self) -> bool:
        names_a_server = not self.is_block and re.match(r"//|[^/]+:", self.device)
        return bool(names_a_server) or self.type in REMOTE_TYPES or self.has("_netdev")


def read(host: Host) -> list[Line]:
    return [line for text in host.text(PATH).split("\n") if (line := _parse(text))]


def state(host: Host, lines: Sequence[Line]) -> bool:
    """Replace our lines with `lines`, leaving out any whose place an untagged line has."""
    old = host.text(PATH)
    rows = old.removesuffix("\n").split("\n") if old else []
    ours = [row for row in rows if _is_ours(row)]
    kept = [row for row in rows if row not in ours]
    taken = {line.place for row in kept if (line := _parse(row))}
    free = {line.place: line for line in lines if line.place not in taken}
    wanted = ["\t".join(map(_escape, line.plus(TAG))) for line in in_mount_order(free.values())]
    return wanted != ours and host.write(PATH, "".join(f"{row}\n" for row in kept + wanted))


def in_mount_order(lines: Iterable[Line]) -> list[Line]:
    """Each line after those that it needs, since `mount -a` goes down the file."""
    left = sorted(lines, key=lambda line: (line.type == "swap", line.place.count("/")))
    ordered = []
    while left:
        ready = (line for line in left if not any(_needs(line, other) for other in left))
        ordered.append(next(ready, left[0]))
        left.remove(ordered[-1])
    return ordered


def remove_ours(host: Host) -> bool:
    return state(host, [])


def stalling_entries(host: Host) -> list[str]:
    """The later stages follow local-fs.target, so these mount points make an ordering cycle."""
    waiting = (line for line in read(host) if re.search(r"=[a-z-]+-(config|final)", line.options))
    return [line.place for line in waiting if not line.has("nofail") and not line.has("noauto")]


def _needs(line: Line, other: Line) -> bool:
    """Whether `other` holds its mount point, its source or a path among its options."""
    paths = (line.place, line.device, *re.findall(r"/[^,:]*", line.options))
    return other != line and any(is_within(path, other.place) for path in paths)


def _is_ours(row: str) -> bool:
    line = _parse(row)
    return line is not None and line.has(TAG)


def _parse(row: str) -> Line | None:
    fields = re.findall(r"[^ \t\r]+", row)
    if len(fields) < 2 or fields[0].startswith("#"):
        return None
    return Line(*map(unescape, fields[:6]))


def _escape(field: str) -> str:
    return re.sub(r"[ \t\r\n\\]|^#", lambda found: f"\\{ord(found[0]):03o}", field)
