"""Finding block devices, seeing what they hold, and mounting them."""

from __future__ import annotations

import errno
import os
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from tiny_ci.errors import Failure, Transient
from tiny_ci.host import Host, kernel, services
from tiny_ci.host.storage import fstab, volumes

KERNEL_NAME = re.compile(r"(sd|vd|xvd|hd)[a-z]+\d*|(sr|md|nvme\d+n|mmcblk)\d+(p\d+)?")
CLOUD_NAME = re.compile(r"ephemeral\d*|ebs\d+|swap|ami|root")
SECONDS_FOR_UDEV = 30
SECONDS_TO_MOUNT = 90


class Content(NamedTuple):
    """What blkid recognises. `id` is the filesystem's UUID, or else the partition table's."""

    type: str
    label: str
    table: str
    id: str
    partition_type: str
    usage: str

    @property
    def found(self) -> str:
        return self.type or (self.table and f"a {self.table} partition table")


def locate(host: Host, name: str, aliases: Mapping[str, str]) -> tuple[str, int | None]:
    """The device path ("" if the cloud has no such disk), and the N of `name.N`."""
    suffixed = re.fullmatch(r"((?:/dev/)?[^/=:]+)\.(\d+)", name)
    base, partition = (suffixed[1], int(suffixed[2])) if suffixed else (name, None)
    base = "ephemeral0" if base == "ephemeral" and base not in aliases else base
    path = aliases.get(base, base)
    path = aliases.get(path, path)  # the user's alias for a cloud's name
    if CLOUD_NAME.fullmatch(path):
        return "", partition
    path = f"/dev/{path}" if KERNEL_NAME.fullmatch(path) else path
    if not path.startswith("/dev/") and base not in aliases:
        return name, None
    if base in aliases and path.startswith("/dev/sd") and host.running:
        # EC2's sdb may be the kernel's xvdb or vdb.
        spellings = (path.replace("sd", prefix, 1) for prefix in ("sd", "xvd", "vd"))
        path = next(filter(host.exists, spellings), path)
    return path, partition


def partition_path(disk: str, number: int) -> str:
    if disk.startswith("/dev/disk/"):
        return f"{disk}-part{number}"
    return f"{disk}p{number}" if disk[-1].isdigit() else f"{disk}{number}"


def settle(host: Host) -> None:
    """Wait until udev's event queue is empty. This needs no D-Bus."""
    if host.live and host.has_tool("udevadm") and host.exists("/run/udev/control"):
        host.tool(["udevadm", "settle", f"--timeout={SECONDS_FOR_UDEV}"])


def find(host: Host, device: str) -> str:
    """The kernel's name for a path or a `LABEL=`; empty if there is no such device."""
    if device.startswith(fstab.TAGS):
        device = host.query(["findfs", device]).out.strip()
    return volumes.name_of(host, device)


def probe(host: Host, path: str) -> Content:
    """Ask blkid. An unclear answer raises, because a disk that seems blank gets formatted."""
    with open(path, "rb", buffering=0) as device:
        device.read(4096)  # blkid exits alike for a blank disk and for one that it cannot read
    result = host.tool(["blkid", "--probe", "--output", "udev", path])
    tags = dict(re.findall(r"^ID_(\w+)=(.*)", result.out, re.M))
    is_blank = result.code == 2 and not result.err.strip()
    if not is_blank and (result.code or not tags):
        raise Transient(f"cannot tell what {path} holds: {result.failure('blkid')}")
    label = re.sub(r"\\x(..)", lambda code: chr(int(code[1], 16)), tags.get("FS_LABEL_ENC", ""))
    return Content(
        tags.get("FS_TYPE", ""),
        label,
        tags.get("PART_TABLE_TYPE", ""),
        (tags.get("FS_UUID") or tags.get("PART_TABLE_UUID", "")).lower(),
        tags.get("PART_ENTRY_TYPE", "").lower().removeprefix("0x"),
        tags.get("FS_USAGE", ""),
    )


def active_swap(host: Host) -> list[str]:
    rows = host.text("/proc/swaps").split("\n")[1:]
    return [kernel.unescape(row.split(" ")[0].split("\t")[0]) for row in rows if row]


def is_up(host: Host, line: fstab.Line) -> bool:
    if line.type != "swap":
        return volumes.mounted_at(host, line.point) is not None
    if not line.is_block:
        return host.resolve(line.device) in active_swap(host)
    return find(host, line.device) in {volumes.name_of(host, n) or n for n in active_swap(host)}


def bring_up(host: Host, line: fstab.Line, at_boot: bool) -> None:
    """Mount a line of fstab. If it was there `at_boot`, systemd may already be mounting it."""
    could_deadlock = line.follows_us or line.is_remote
    if line.type == "swap":
        argv = ["swapon", *_swap_flags(line), "--", line.device]
    elif at_boot and line.is_block and not could_deadlock and services.is_booted(host):
        argv = ["systemctl", "start", "--", line.point]
    else:
        argv = ["mount", line.point]
    try:
        host.run(argv, timeout=SECONDS_TO_MOUNT, change=("mount", line.place, "activated"))
    except Failure:
        if not is_up(host, line):
            raise


def _swap_flags(line: fstab.Line) -> list[str]:
    """Short flags, which BusyBox's swapon takes too."""
    flags = {"pri": "-p", "discard": "-d"}
    options = (option.partition("=") for option in line.options.split(","))
    return [flags[name] + value for name, _, value in options if name in flags]


def release(host: Host, name: str) -> None:
    """Undo our own mounts of a device and its partitions; fail if anything else uses it."""
    names = {name, *volumes.partitions(host, name).values()}
    for line in reversed(fstab.read(host)):
        is_ours = line.has(fstab.TAG) and line.is_block
        if is_ours and find(host, line.device) in names and is_up(host, line):
            argv = ["swapoff" if line.type == "swap" else "umount", "--", line.place]
            host.run(argv, change=("mount", line.place, "deactivated"))
    if host.live and not any(_is_free(volumes.node(name), pause) for pause in (0, 0.5, 2)):
        raise Transient(f"{volumes.node(name)} is in use, so it is left as it is", "unmount it")


def wipe(host: Host, name: str) -> None:
    """Wipe the partition table last, so that the partitions can be found after a power cut."""
    parts = volumes.partitions(host, name).values()
    for each in (*parts, name):
        if volumes.number(host, each, "size") > 2:  # an extended partition has no room of its own
            path = volumes.node(each)
            host.run(["wipefs", "--all", "--force", path], change=("disk", path, "wiped"))
    if parts and host.live:
        settle(host)
        host.tool(["blockdev", "--rereadpt", volumes.node(name)])


def _is_free(path: str, pause: float) -> bool:
    time.sleep(pause)
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True
