"""One run at a time. A command that a stage's own script calls shares that stage's turn."""

from __future__ import annotations

import fcntl
import os

from tiny_ci.host import Host
from tiny_ci.state.layout import RUN

LOCK = f"{RUN}/lock"
HOLDER = f"{RUN}/lock-holder"  # for all to read; the lock is private, so no user can take it


class RunLock:
    """Hold the lock for the length of a `with` block."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.descriptor: int | None = None

    def __enter__(self) -> None:
        host = self.host
        if host.dry:
            return
        host.mkdir(RUN)
        descriptor = host.disk.descriptor(host.resolve(LOCK), os.O_RDWR | os.O_CREAT)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if held_by_ancestor(host):
                os.close(descriptor)
                return
            os.write(2, b"tiny-ci: waiting for another run to end\n")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        self.descriptor = descriptor
        host.write_volatile(HOLDER, f"{os.getpid()}\n")

    def __exit__(self, *_: object) -> None:
        if self.descriptor is not None:
            self.host.discard(HOLDER)
            os.close(self.descriptor)


def held_by_ancestor(host: Host) -> bool:
    """Ancestry, unlike the environment, survives sudo and `env -i`."""
    holder, pid = host.text(HOLDER).strip(), str(os.getppid())
    while holder and pid not in ("0", holder):
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = file.read().rpartition(b")")[2].split()[1].decode()
        except OSError:
            return False
    return pid == holder


def was_abandoned(host: Host) -> bool:
    """Whether the last holder died. /proc may hide other users' processes, PID 1 among them."""
    holder = host.text(HOLDER).strip()
    is_gone = holder.isdigit() and not os.path.exists(f"/proc/{holder}")
    return is_gone and os.path.exists("/proc/1") and host.text(HOLDER).strip() == holder


def is_held(host: Host) -> bool:
    holder = host.text(HOLDER).strip()
    return holder.isdigit() and os.path.exists(f"/proc/{holder}")
