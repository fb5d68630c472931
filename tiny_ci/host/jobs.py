"""systemd's job queue: which units are starting, and what each of them waits for."""

from __future__ import annotations

import os
import time
from collections.abc import Collection
from typing import NamedTuple

from tiny_ci.host import Host, job_list, processes, services
from tiny_ci.host.job_list import SECONDS_TO_ANSWER

SYSINIT = "sysinit.target"
SHUTDOWN = ("shutdown.target", "final.target")  # the first is reached before the second
WAITING_VERBS = ("start", "reload", "isolate", "--now")  # or the ends of such, as in try-restart


class Job(NamedTuple):
    is_running: bool  # else it waits for its turn
    after: set[str]
    cgroup: str


def running(host: Host) -> dict[str, bool]:
    """Each unit that has a job, and whether that job has begun."""
    return {unit: state == "running" for _, unit, _, state in job_list.read(host)}


def is_stopping(host: Host) -> bool:
    """It is not asked twice: late in a shutdown, systemd does not answer."""
    listed = job_list.read(host, patient=False) if services.is_booted(host) else []
    return any(unit in SHUTDOWN and kind == "start" for _, unit, kind, _ in listed)


def queue_anew(host: Host, units: set[str]) -> None:
    """Whoever waits for one of their jobs is told that it failed. The units still start."""
    numbers = [number for number, unit, *_ in job_list.read(host) if unit in units]
    if numbers:  # with none, it would cancel all
        host.query(["systemctl", "cancel", *numbers], SECONDS_TO_ANSWER)
        host.query(["systemctl", "start", "--no-block", "--", *units], SECONDS_TO_ANSWER)


def queue(host: Host) -> dict[str, Job]:
    begun = running(host)
    words = ["show", "--property=Id,After,ControlGroup", "--", *begun]
    blocks = job_list.from_systemctl(host, words).split("\n\n") if begun else []
    found = {}
    for block in blocks:
        unit = dict(line.partition("=")[::2] for line in block.splitlines())
        if unit.get("Id") in begun:
            after = {name.strip('"').replace("\\\\", "\\") for name in unit["After"].split()}
            found[unit["Id"]] = Job(begun[unit["Id"]], after, unit.get("ControlGroup", ""))
    return found


def waiting_for(jobs: dict[str, Job], unit: str) -> set[str]:
    """The queued units that cannot start before `unit` has, directly or through others."""
    found, new = set(), {unit}
    while new := {name for name, job in jobs.items() if job.after & new and name not in found}:
        found |= new
    return found


def awaited_by(job: Job) -> set[str]:
    """The units for which a process of this job's unit is waiting in a `systemctl` call."""
    commands = processes.command_lines(job.cgroup)
    calls = (argv for argv in commands if os.path.basename(argv[0]) == "systemctl")
    blocking = (
        argv
        for argv in calls
        if "--no-block" not in argv and any(word.endswith(WAITING_VERBS) for word in argv)
    )
    return {services.full_name(word) for argv in blocking for word in argv[1:]}


def wait_for(host: Host, units: Collection[str], seconds: float = float("inf")) -> bool:
    """As `After=` would. False if the time ran out, or one of them waits for our own unit."""
    start = asked = time.monotonic()
    next_look, left = 0.1, set(units)
    while pending := {u: begun for u, begun in running(host).items() if u in left}:
        now, own = time.monotonic(), os.path.basename(processes.own_cgroup())
        if now - start > seconds:
            return False
        if own in pending or (now - start > next_look and not all(pending.values())):
            left -= {own, *waiting_for(queue(host), own)}
            next_look = 2 * (now - start)
        # Each question takes systemd from its work, and a slow machine for longer.
        time.sleep(min(max(2 * (now - asked), (now - start) / 8), 0.25))
        asked = time.monotonic()
        host.plain_folders.clear()
    return left == set(units)
