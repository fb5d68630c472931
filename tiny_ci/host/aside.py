"""Tools that work while we do. Like `Host.tool`, they change nothing that lasts."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from tiny_ci.host import Host, programs


def begin(host: Host, name: str, argv: Sequence[str]) -> None:
    """Until it is collected, it gets only the processor time that nothing else wants."""
    host.begun[name] = programs.start(argv, programs.tool_environment())
    if host.live:
        _schedule(host.begun[name].pid, os.SCHED_IDLE)


def collect(host: Host, name: str) -> programs.Result:
    process = host.begun.pop(name)
    _schedule(process.pid, os.SCHED_OTHER)
    return programs.finish(process)


def _schedule(pid: int, policy: int) -> None:
    with suppress(OSError):  # without CAP_SYS_NICE, it stays as it is
        os.sched_setscheduler(pid, policy, os.sched_param(0))
