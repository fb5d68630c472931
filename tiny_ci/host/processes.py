"""Other processes of the running system, from /proc."""

from __future__ import annotations

import os

CGROUP_ROOTS = ("/sys/fs/cgroup", "/sys/fs/cgroup/systemd")  # version 2, and version 1


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:  # the process has ended
        return ""


def command_line(pid: str) -> list[str]:
    return _read(f"/proc/{pid}/cmdline").split("\0")[:-1]


def is_ancestor(pid: str) -> bool:
    parent = str(os.getppid())
    while pid and parent not in ("", "0", pid):
        parent = "".join(_read(f"/proc/{parent}/stat").rpartition(")")[2].split()[1:2])
    return bool(pid) and parent == pid


def own_cgroup() -> str:
    """The cgroup that systemd put this process in, such as /system.slice/cron.service."""
    rows = (line.split(":", 2) for line in _read("/proc/self/cgroup").splitlines())
    paths = {row[1]: row[2] for row in rows}
    return paths.get("") or paths.get("name=systemd", "")


def command_lines(cgroup: str) -> list[list[str]]:
    """The arguments of each process in a cgroup."""
    lists = (_read(f"{root}{cgroup}/cgroup.procs") for root in CGROUP_ROOTS if cgroup)
    return list(filter(None, map(command_line, next(filter(None, lists), "").split())))
