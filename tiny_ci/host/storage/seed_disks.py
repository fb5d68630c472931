"""Finding the disks that hold a seed, and mounting them."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator

from tiny_ci.errors import Failure
from tiny_ci.host import Host, kernel

BY_LABEL = "/dev/disk/by-label"
PRIVATE = "/run/cloud-init/seed-disks"
UDEV, UDEV_QUEUE = "/run/udev/control", "/run/udev/queue"
SECONDS_FOR_UDEV = 10
SECONDS_FOR_DISK = 5  # udev learns of a USB stick or a card only after the kernel's scan
SECONDS_FOR_MOUNT = 30
# A mount with one of these options may be ordered after our units.
LATE_OPTIONS = ("noauto", "_netdev", "x-systemd.requires", "x-systemd.after")


def has_disks(host: Host) -> bool:
    return host.running and not kernel.in_container(host)


def labelled(host: Host, label: str, patient: bool, expected: bool = False) -> list[str]:
    """The devices with this label, in any case. Only a `patient` search starts a program."""
    if not label or not has_disks(host):
        return []
    wanted = label.lower().replace(" ", "\\x20")

    def linked() -> list[str]:
        names = (name for name in host.names(BY_LABEL) if name.lower() == wanted)
        return sorted({host.resolve(f"{BY_LABEL}/{name}") for name in names}, reverse=True)

    if not patient:
        return linked()
    for links_suffice in _poll_udev(host, expected):
        if found := linked() or ([] if links_suffice else ask_blkid(host, label)):
            return found
    return []


def any_labelled(host: Host, labels: list[str], expected: bool) -> bool:
    """Whether a disk has one of these labels, or, if one is `expected`, comes in a moment."""
    for links_suffice in _poll_udev(host, expected) if labels and has_disks(host) else ():
        if any(labelled(host, label, patient=not links_suffice) for label in labels):
            return True
    return False


def optical(host: Host) -> list[str]:
    if not has_disks(host):
        return []
    for _ in _poll_udev(host):
        if names := host.names("/sys/class/block", starting="sr"):
            return [f"/dev/{name}" for name in names]
    return []


def unmounted_under(host: Host, path: str, expected: bool) -> tuple[str, str]:
    """The device that fstab would mount above `path`, and the path within it."""
    above = [row for row in _fstab(host) if row[1] != "/" and path.startswith(f"{row[1]}/")]
    if above and has_disks(host):
        link, point, _ = max(above, key=lambda row: len(row[1]))
        for _ in _poll_udev(host, expected):
            if link.startswith("/dev/") and host.exists(link):
                return host.resolve(link), path[len(point) :]
    return "", path


class Mounted:
    """`with` gives the folder at which a device's files are; for no device, the root."""

    def __init__(self, host: Host, device: str, writable: bool = False) -> None:
        self.host, self.device, self.writable = host, device, writable
        self.own = ""

    def __enter__(self) -> str:
        if not self.device:
            return ""
        if point := _mount_point(self.host, self.device) or self._mount_from_fstab():
            return point.rstrip("/")
        os.makedirs(PRIVATE, 0o700, exist_ok=True)
        point = f"{PRIVATE}/{os.getpid()}"
        os.makedirs(point, exist_ok=True)
        options = f"{'rw' if self.writable else 'ro'},nosuid,nodev,noexec"
        result = self.host.query(["mount", "-o", options, self.device, point], SECONDS_FOR_MOUNT)
        if result.code:
            os.rmdir(point)
            raise Failure(f"cannot mount {self.device}", "check that the kernel has its filesystem")
        self.own = point
        return point

    def __exit__(self, *_: object) -> None:
        if self.own and not self.host.query(["umount", self.own], SECONDS_FOR_MOUNT).code:
            os.rmdir(self.own)

    def _mount_from_fstab(self) -> str:
        """Have systemd mount the device: its own mount would fail if we held it read-only."""
        host = self.host
        for link, point, options in _fstab(host):
            is_late = any(option.startswith(LATE_OPTIONS) for option in options)
            if host.live and not is_late and host.resolve(link) == self.device:
                host.query(["systemctl", "start", "--", point], SECONDS_FOR_MOUNT)
                return _mount_point(host, self.device)
        return ""


def empty(host: Host, path: str) -> None:
    """Truncate a file in place, since FAT can neither rename safely nor keep an owner."""
    host.disk.fsync(host.resolve(path), os.O_WRONLY | os.O_TRUNC)


def _poll_udev(host: Host, expected: bool = False) -> Iterator[bool]:
    """Yield at once, then while udev is busy, and for a moment more if a disk is `expected`.

    Each value says whether udev's links can be relied on; if not, ask blkid.
    """
    yield True
    # Until udev has started and answered, its queue looks empty.
    has_udev = host.exists(UDEV) and host.has_tool("udevadm")
    answers = has_udev and not host.query(["udevadm", "control", "--ping"], SECONDS_FOR_UDEV).code
    start, grace = time.monotonic(), SECONDS_FOR_DISK if expected else 0
    while True:
        busy = answers and host.exists(UDEV_QUEUE)
        if time.monotonic() - start >= (SECONDS_FOR_UDEV if busy else grace):
            yield answers and not busy and host.exists("/dev/disk")
            return
        yield answers
        time.sleep(0.02 if answers else 0.25)


def ask_blkid(host: Host, label: str) -> list[str]:
    """The devices with this label. BusyBox's blkid takes no options, so filter its output."""
    lines = host.query(["blkid"], SECONDS_FOR_UDEV).out if host.has_tool("blkid") else ""
    rows = (line.partition(":") for line in lines.splitlines())
    wanted = f' label="{label.lower()}"'
    return sorted((device for device, _, tags in rows if wanted in tags.lower()), reverse=True)


def _mount_point(host: Host, device: str) -> str:
    info = host.stat(device)
    number = f"{os.major(info.st_rdev)}:{os.minor(info.st_rdev)}" if info else ""
    whole = (mount for mount in kernel.mounts(host) if mount.is_whole)
    return next((mount.point for mount in whole if mount.number == number), "")


def _fstab(host: Host) -> list[tuple[str, str, list[str]]]:
    """Each entry's device or udev link, mount point and options. `fstab` would import `re`."""
    rows = []
    for fields in map(str.split, host.text("/etc/fstab").splitlines()):
        if len(fields) > 2 and not fields[0].startswith("#") and fields[1].startswith("/"):
            tag, _, value = fields[0].replace('"', "").partition("=")
            value = value.lower() if tag == "PARTUUID" else value.replace("\\040", "\\x20")
            link = f"/dev/disk/by-{tag.lower()}/{value}" if value else tag
            point = kernel.unescape(fields[1]).rstrip("/") or "/"
            rows.append((link, point, "".join(fields[3:4]).split(",")))
    return rows
