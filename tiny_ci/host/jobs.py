"""systemd's job queue: which units are starting, and what each of them waits for."""

from __future__ import annotations

import os
from typing import NamedTuple

from tiny_ci.host import Host, processes, services

SECONDS_TO_ANSWER = 25
WAITING_VERBS = ("start", "reload", "isolate", "--now")  # or the ends of such, as in try-restart


class Job(NamedTuple):
    is_running: bool  # else it waits for its turn
    after: set[str]
    cgroup: str


def _listed(host: Host) -> list[list[str]]:
    listed = host.query(["systemctl", "list-jobs", "--no-legend", "--full"], SECONDS_TO_ANSWER)
    rows = (line.split() for line in listed.out.splitlines())
    return [row for row in rows if len(row) == 4 and row[0].isdigit()]


def running(host: Host) -> dict[str, bool]:
    """Each unit that has a job, and whether that job has begun."""
    return {unit: state == "running" for _, unit, _, state in _listed(host)}


def queue_anew(host: Host, units: set[str]) -> None:
    """Whoever waits for one of their jobs is told that it failed. The units still start."""
    numbers = [number for number, unit, *_ in _listed(host) if unit in units]
    if numbers:  # with none, it would cancel all
        host.query(["systemctl", "cancel", *numbers], SECONDS_TO_ANSWER)
        host.query(["systemctl", "start", "--no-block", "--", *units], SECONDS_TO_ANSWER)


def queue(host: Host) -> dict[str, Job]:
    begun = running(host)
    argv = ["systemctl", "show", "--property=Id,After,ControlGroup", "--", *begun]
    blocks = host.query(argv, SECONDS_TO_ANSWER).out.split("\n\n") if begun else []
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
