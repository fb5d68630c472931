"""tiny-ci-hold.service. It runs beside the network stage, so it imports little."""

from __future__ import annotations

import os
import time

from tiny_ci.host import Host, jobs
from tiny_ci.host.jobs import SYSINIT
from tiny_ci.state import units


def hold_services(host: Host) -> int:
    """Keep sysinit.target waiting until the network stage is done, or needs what follows it."""
    next_look = time.monotonic() + 0.5
    while not host.exists(units.RELEASED):
        time.sleep(0.01)
        if time.monotonic() > next_look:
            if (cause := _cause_to_release(host)) is not None:
                host.mkdir(os.path.dirname(units.RELEASED))
                host.write_volatile(units.RELEASED, cause)
            next_look = time.monotonic() + 1
    return 0


def _cause_to_release(host: Host) -> str | None:
    queue, name = jobs.queue(host), units.NETWORK.unit
    held = jobs.waiting_for(queue, SYSINIT)
    if name not in queue or name in held:  # the image has ordered it so
        return ""
    awaited = jobs.awaited_by(queue[name])
    # Such as sshd: the command would wait for ever, and the owner with it.
    if behind_us := awaited & jobs.waiting_for(queue, name):
        jobs.queue_anew(host, behind_us)
    elif needed := sorted(awaited & held):
        return f"a command waited for {needed[0]}; give systemctl --no-block, or use runcmd"
    return None
