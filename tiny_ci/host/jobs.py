"""systemd's job queue: which units are starting, and what each of them waits for."""

from __future__ import annotations

import os
from typing import NamedTuple

from tiny_ci.host import Host, processes, services

SECONDS_TO_ANSWER = 25


class Job(NamedTuple):
    is_running: bool  # else it waits for its turn
    after: set[str]
    cgroup: str


def running(host: Host) -> dict[str, bool]:
    """Each unit that has a job, and whether that job has begun."""
    listed = host.query(["systemctl", "list-jobs", "--no-legend", "--full"], SECONDS_TO_ANSWER)
    rows = (line.split() for line in listed.out.splitlines())
    return {row[1]: row[3] == "running" for row in rows if len(row) == 4 and row[0].isdigit()}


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


def asks_for(job: Job, units: set[str]) -> bool:
    """Whether a process of this job's unit is in a `systemctl` call that waits for one of these."""
    commands = processes.command_lines(job.cgroup)
    calls = (argv for argv in commands if os.path.basename(argv[0]) == "systemctl")
    blocking = (argv for argv in calls if "--no-block" not in argv and "show" not in argv)
    return any(services.full_name(word) in units for argv in blocking for word in argv[1:])
