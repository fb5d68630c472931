"""Tools that work while we do. Like `Host.tool`, they change nothing that lasts."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from tiny_ci.host import Host, programs


def begin(host: Host, name: str, argv: Sequence[str]) -> None:
    """Until it is collected, it gets only the processor time that nothing else wants.

    `name` is a path in /run, with which the path of each of its files starts.
    """
    host.begun[name] = programs.start(argv, programs.tool_environment())
    if host.live:
        _make_idle(host.begun[name].pid)


def collect(host: Host, name: str) -> programs.Result:
    process = host.begun.pop(name)
    _wake(process.pid)
    return programs.finish(process)


def abandon(host: Host) -> None:
    """End those whose answers were never wanted, and remove their files."""
    while host.begun:
        name, process = host.begun.popitem()
        with process:
            _wake(process.pid)
            process.kill()
        folder, start = os.path.split(name)
        host.discard(*(f"{folder}/{file}" for file in host.names(folder, start)))


def _make_idle(pid: int) -> None:
    """The way back needs CAP_SYS_NICE, which containers often lack, so a small step tries it."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, pid, 1)
        os.setpriority(os.PRIO_PROCESS, pid, 0)
        os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))


def _wake(pid: int) -> None:
    with suppress(OSError):
        os.sched_setscheduler(pid, os.SCHED_OTHER, os.sched_param(0))
