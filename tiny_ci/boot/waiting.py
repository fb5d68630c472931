"""Waiting for the rest of the system, without ordering cycles.

Unit ordering is fixed before the boot starts. These waits look at systemd's jobs instead, so each
can end as soon as the other side turns out to be waiting for us.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable

from tiny_ci.host import Host, jobs, processes, readiness
from tiny_ci.host.jobs import SYSINIT
from tiny_ci.state import lock, units

MULTI_USER = "multi-user.target"
SECONDS_BETWEEN_NOTICES = 30
WIZARD = "userconfig.service"  # Raspberry Pi OS's, which waits for someone at the keyboard
# These wait for a network, or for the time from one, and so would stall an offline boot.
NEED_A_NETWORK = ("wait-online", "time-wait-sync", "chrony-wait", "ntp-wait")
# What a loop looks at when it waits for the end of the boot.
ASKS_FOR_STATUS = r"(cloud-init|tiny-ci)\b.*\bstatus|is-system-running"
SIGNS_OF_THE_END = (
    rf"{ASKS_FOR_STATUS}|boot-finished|(cloud/data|cloud-init)/result\.json"
    r"|cloud-final|cloud-init\.target"
)
LOOP = r"\b(while|until)\b|\bfor\b.*\b(in|seq)\b"
BLOCKS = r"((cloud-init|tiny-ci)\b.* status|is-system-running)\b.* (--wait|--timeout|-\w*w)"
LARGEST_SCRIPT = 1 << 16


def for_mount(host: Host, unit: str) -> bool:
    """Start a mount unit, and wait as long as systemd does. False if it fails."""
    while (code := host.query(["systemctl", "start", "--", unit], timeout=2).code) < 0:
        queue = jobs.queue(host)
        ours = (each.unit for each in units.STAGES if each.unit in queue)
        if any(unit in jobs.waiting_for(queue, each) for each in (*ours, SYSINIT)):
            return False
    return code == 0


def for_network(host: Host, limit: float, to_fetch: bool, is_holding: bool) -> str:
    """While services are held, a network that needs them is waited for only to fetch something."""
    if is_holding:
        if not readiness.needs_services(host):
            said = readiness.wait_for_network(host, limit)
            if not to_fetch or not readiness.is_down(host):
                return said
            readiness.wait_again(host)  # a supplicant, say, may be among the services
        elif not to_fetch:
            return "not waiting for the network: its manager starts after this stage"
        host.write_volatile(units.RELEASED, "")
    return readiness.wait_for_network(host, limit)


def for_services(host: Host, say: Callable[[str], object]) -> None:
    """Wait for what multi-user.target waits for, so that commands see a booted system."""
    next_notice, pause = time.monotonic() + SECONDS_BETWEEN_NOTICES, 0.02
    with lock.Idle(host):
        while starting := _starting(host):
            if time.monotonic() > next_notice:
                say(f"The final stage waits for {', '.join(starting)}")
                next_notice += SECONDS_BETWEEN_NOTICES
            time.sleep(pause)
            pause = min(pause * 1.5, 1)


def _starting(host: Host) -> list[str]:
    def counts(unit: str) -> bool:
        return unit.endswith((".service", ".mount")) and unit not in (units.FINAL.unit, WIZARD)

    if not any(is_running and counts(unit) for unit, is_running in jobs.running(host).items()):
        return []
    queue, found = jobs.queue(host), []
    behind_us = {units.FINAL.unit, *jobs.waiting_for(queue, units.FINAL.unit)}
    for unit, job in queue.items():
        waiting = jobs.waiting_for(queue, unit) if job.is_running and counts(unit) else set()
        if any(word in unit for word in NEED_A_NETWORK):
            has_followers = any(map(counts, waiting - behind_us)) and readiness.has_default_route()
            waiting = waiting if has_followers else set()
        is_awaited = MULTI_USER in waiting and not jobs.awaited_by(job) & behind_us
        if is_awaited and not waits_for_us(host, job, SIGNS_OF_THE_END):
            found.append(unit)
    return found


def waits_for_us(host: Host, job: jobs.Job, signs: str) -> bool:
    """Only its commands and their scripts can tell that a service polls for the boot's end."""
    commands = processes.command_lines(job.cgroup)
    paths = {word for argv in commands for word in argv[:3] if word.startswith("/")}
    small = (p for p in paths if os.path.isfile(p) and 0 < os.path.getsize(p) < LARGEST_SCRIPT)
    lines = [" ".join(argv) for argv in commands]
    texts = [*lines, *(_code(host, path) for path in small)]
    polls = any(re.search(LOOP, text) and re.search(signs, text) for text in texts)
    return polls or any(re.search(BLOCKS, line) for line in lines)


def _code(host: Host, script: str) -> str:
    try:
        return re.sub("#.*", "", host.text(script))
    except OSError:
        return ""
