"""One run at a time.

A run holds two locks: its turn, and the right to work. While it waits for the user's command, it
gives up the second. A service needs only that one, since the command may be waiting for it. A
process that descends from the run needs neither.
"""

from __future__ import annotations

import fcntl
import os

from tiny_ci.host import Host, processes
from tiny_ci.state.layout import RUN

LOCK, WORK_LOCK = f"{RUN}/lock", f"{RUN}/work-lock"
HOLDER = f"{RUN}/lock-holder"  # for all to read; the locks are private, so no user can take them
FILES = (LOCK, WORK_LOCK, HOLDER)
# Our own units take turns, and so do people, whose shells may run inside these services.
TAKE_TURNS = (
    "cloud-init-local", "cloud-init-network", "cloud-config", "cloud-final", "tiny-ci-hotplug",
    "tiny-ci-late-seed", "ssh", "sshd", "dropbear", "user", "getty", "serial-getty",
    "console-getty", "container-getty",
)  # fmt: skip


class RunLock:
    """Hold the locks for the length of a `with` block. An image tree keeps no trace of them."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.turn: int | None = None

    def __enter__(self) -> RunLock:
        host = self.host
        if host.dry:
            return self
        self.made_run = not (host.running or host.exists("/run"))
        host.mkdir(RUN)
        turn = _open(host, LOCK)
        has_turn = _try_to_take(turn)
        if not has_turn and held_by_ancestor(host):
            os.close(turn)
            return self
        if has_turn or not _is_in_a_service():
            _take(host, turn)
            if not (host.running or os.fstat(turn).st_nlink):  # the last holder tidied it away
                os.close(turn)
                return self.__enter__()
            self.turn = turn
            host.write_volatile(HOLDER, f"{os.getpid()}\n")
        else:
            os.close(turn)
        host.work_lock = _open(host, WORK_LOCK)
        _take(host, host.work_lock)
        return self

    def __exit__(self, *_: object) -> None:
        if self.host.work_lock is not None:
            os.close(self.host.work_lock)
            self.host.work_lock = None
        if self.turn is not None:
            self.host.discard(HOLDER)
            if not self.host.running and {f"{RUN}/{n}" for n in self.host.names(RUN)} <= {*FILES}:
                self.host.discard(*FILES, RUN, *(["/run"] if self.made_run else []))
            os.close(self.turn)


class Idle:
    """In a `with` block this run only waits, so a service may run tiny-ci."""

    def __init__(self, host: Host) -> None:
        self.descriptor = host.work_lock

    def __enter__(self) -> None:
        if self.descriptor is not None:
            fcntl.flock(self.descriptor, fcntl.LOCK_UN)

    def __exit__(self, *_: object) -> None:
        if self.descriptor is not None:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX)


def _open(host: Host, path: str) -> int:
    return host.disk.descriptor(host.resolve(path), os.O_RDWR | os.O_CREAT)


def _try_to_take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _take(host: Host, descriptor: int) -> None:
    if not _try_to_take(descriptor):
        pid = host.text(HOLDER).strip()
        argv = processes.command_line(pid)
        start = next((at for at, word in enumerate(argv) if word.endswith(("-ci", "-init"))), 0)
        is_other = argv and pid != str(os.getpid())
        holder = f"`{' '.join(argv[start:])}` (process {pid})" if is_other else "another run"
        os.write(2, os.fsencode(f"tiny-ci: waiting for {holder}\n"))
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _is_in_a_service() -> bool:
    unit = next(
        (name for name in processes.own_cgroup().split("/") if name.endswith(".service")), ""
    )
    return bool(unit) and unit.removesuffix(".service").partition("@")[0] not in TAKE_TURNS


def held_by_ancestor(host: Host) -> bool:
    """Ancestry, unlike the environment, survives sudo and `env -i`."""
    return processes.is_ancestor(host.text(HOLDER).strip())


def was_abandoned(host: Host) -> bool:
    """Whether the last holder died. /proc may hide other users' processes, PID 1 among them."""
    holder = host.text(HOLDER).strip()
    is_gone = holder.isdigit() and not os.path.exists(f"/proc/{holder}")
    return is_gone and os.path.exists("/proc/1") and host.text(HOLDER).strip() == holder


def is_held(host: Host) -> bool:
    holder = host.text(HOLDER).strip()
    return holder.isdigit() and os.path.exists(f"/proc/{holder}")
