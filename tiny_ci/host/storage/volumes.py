"""What /proc and /sys say of block devices."""

from __future__ import annotations

import os
import stat

from tiny_ci.host import Host
from tiny_ci.host.kernel import Mount, mounts

BLOCK = "/sys/class/block"


def mounted_at(host: Host, point: str) -> Mount | None:
    real = host.resolve(point)
    found = [mount for mount in mounts(host) if mount.point == real and mount.type != "autofs"]
    return found[-1] if found else None


def name_of(host: Host, node: str) -> str:
    """The kernel's name for a device node, such as `vda1`; empty if it is not a block device."""
    info = host.stat(node) if node.startswith("/") else None
    if not info or not stat.S_ISBLK(info.st_mode):
        return ""
    return _name_by_number(host, f"{os.major(info.st_rdev)}:{os.minor(info.st_rdev)}")


def name_under(host: Host, mount: Mount) -> str:
    """A mount's device. Try its number first: the source may be /dev/root, which is no file."""
    name = _name_by_number(host, mount.number) or name_of(host, mount.source)
    if name or mount.type != "btrfs":
        return name
    # btrfs has no such number. The root is on the one device that no other mount names.
    top = "/sys/fs/btrfs"
    used = {name for each in host.names(top) for name in host.names(f"{top}/{each}/devices")}
    used -= {name_of(host, other.source) for other in mounts(host) if other.type == "btrfs"}
    return used.pop() if len(used) == 1 else ""


def node(name: str) -> str:
    return f"/dev/{name.replace('!', '/')}"


def number(host: Host, name: str, attribute: str) -> int:
    """`size` and `start` count sectors of 512 bytes; `partition` is 0 for a whole disk."""
    return int(host.text(f"{BLOCK}/{name}/{attribute}") or 0)


def disk_of(host: Host, partition: str) -> str:
    return host.resolve(f"{BLOCK}/{partition}").split("/")[-2]


def partitions(host: Host, disk: str) -> dict[int, str]:
    """By number. An eMMC's boot areas are listed among them, but have none."""
    names = host.names(f"{BLOCK}/{disk}", starting=disk)
    return dict(sorted((at, name) for name in names if (at := number(host, name, "partition"))))


def _name_by_number(host: Host, device_number: str) -> str:
    return (host.link(f"/sys/dev/block/{device_number}") or "").rpartition("/")[2]
