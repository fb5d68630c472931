"""What the running kernel knows: its command line, uptime, host name and mounts."""

from __future__ import annotations

import os
import time

from tiny_ci.host import Host
from tiny_ci.host.fs.tree import is_within

# A tool that fails frees what it had written, so a filesystem this full may have been the cause.
FEW_BYTES, FEW_INODES = 1 << 20, 16


def in_container(host: Host) -> bool:
    return host.exists("/run/systemd/container")


def command_line(host: Host) -> str:
    """In a container, the kernel's line belongs to another machine: PID 1's arguments stand in."""
    if "DEBUG_PROC_CMDLINE" in os.environ:
        return os.environ["DEBUG_PROC_CMDLINE"]
    if host.sees_builder:
        return ""
    path = "/proc/1/cmdline" if in_container(host) else "/proc/cmdline"
    return host.text(path).replace("\0", " ").strip()


def words(host: Host) -> list[str]:
    """The kernel line, split at white space outside double quotes. The quotes are removed."""
    parts = command_line(host).split('"')
    parts[::2] = [part.translate(dict.fromkeys(b" \t\n\r", "\0")) for part in parts[::2]]
    # Single quotes group nothing, but a boot loader may pass them on.
    return [word.strip("'") for word in "".join(parts).split("\0") if word]


def option(host: Host, *names: str) -> str:
    """The value of the last `name=value` on the kernel line with one of these names, or ""."""
    pairs = (word.partition("=") for word in reversed(words(host)))
    return next((value.strip("'") for name, equals, value in pairs if equals and name in names), "")


def uptime() -> float:
    return round(time.clock_gettime(time.CLOCK_BOOTTIME), 2)


def host_name(host: Host) -> str:
    return os.uname().nodename if host.running else ""


def set_host_name(host: Host, name: str) -> bool:
    if not host.running or host_name(host) == name:
        return False
    if host.live:
        import _socket  # `socket` would add 3 ms of imports

        _socket.sethostname(name)
    host.changed("setting", "host name", name)
    return True


class Mount:
    def __init__(self, row: str) -> None:
        own, _, shared = (part.split(" ") for part in row.partition(" - "))
        self.number, self.point = own[2], unescape(own[4])
        self.is_whole = own[3] == "/"  # not one folder of its filesystem, as a bind mount may be
        self.type, self.source, self.options = shared[0], unescape(shared[1]), shared[2]
        self.writable = own[5].startswith("rw") and self.options.startswith("rw")


def unescape(field: str) -> str:
    """Undo the octal escapes of fstab and of the kernel's tables. Each stands for one byte."""
    raw, *pieces = field.encode(errors="surrogateescape").split(b"\\")
    for piece in pieces:
        is_octal = len(piece) > 2 and not piece[:3].strip(b"01234567")
        byte = int(piece[:3], 8) if is_octal else 0
        raw += bytes([byte]) + piece[3:] if 0 < byte < 256 else b"\\" + piece
    return raw.decode(errors="surrogateescape")


def mounts(host: Host) -> list[Mount]:
    return [Mount(row) for row in host.text("/proc/self/mountinfo").split("\n") if row]


def mount_points(host: Host) -> set[str]:
    """Where something is mounted, in an image tree too."""
    if not os.path.exists(table := "/proc/self/mountinfo"):
        return set()
    with open(table, errors="surrogateescape", newline="\n") as rows:
        points = [Mount(row).point for row in rows]
    prefix = host.disk.prefix
    return {point.removeprefix(prefix) for point in points if point.startswith(f"{prefix}/")}


def is_read_only(host: Host, folder: str) -> bool:
    """Whether nothing can be stored in `folder`, as when a file or a bad link is in its way."""
    try:
        while not host.exists(folder):
            folder = os.path.dirname(folder)
    except OSError:
        return True
    if not host.is_dir(folder):
        return True
    return host.running and bool(os.statvfs(folder).f_flag & os.ST_RDONLY)


def lacks_room(host: Host, paths: list[str]) -> bool:
    """Whether the filesystem of any of these is read-only, or all but out of space or inodes."""
    for path in paths:
        try:
            while not host.exists(path):
                path = os.path.dirname(path)
            info = os.statvfs(host.disk.prefix + host.resolve(path))
        except OSError:
            continue
        is_full = info.f_blocks and info.f_bavail * info.f_frsize < FEW_BYTES
        if is_full or (info.f_files and info.f_ffree < FEW_INODES) or info.f_flag & os.ST_RDONLY:
            return True
    return False


def is_in_memory(host: Host, path: str) -> bool:
    """Whether what is written at `path` is gone after a restart."""
    mount = holding(host, host.resolve(path)) if host.running else None
    if mount and mount.type == "overlay" and not in_container(host):
        upper = mount.options.partition("upperdir=")[2].partition(",")[0]
        mount = holding(host, unescape(upper)) if upper else mount
    return mount is not None and mount.type in ("tmpfs", "ramfs", "rootfs")


def holding(host: Host, path: str) -> Mount | None:
    above = [mount for mount in mounts(host) if is_within(path, mount.point)]
    return max(reversed(above), key=lambda mount: len(mount.point), default=None)
