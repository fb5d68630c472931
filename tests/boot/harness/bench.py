"""What each agent adds to a whole boot, over the same image with no agent in the same round.

Moving work from one unit to another cannot improve that.
"""

from __future__ import annotations

import os
import re
import statistics
import threading
import time
from collections.abc import Callable
from pathlib import Path

from . import images, typical
from .container import children
from .machine import Machine
from .tools import HarnessError, sh

AGENTS = ("cloud-init", "tiny-ci")
Figures = dict[str, float]


def prepare(machine: Machine, user_data: str = typical.SEED.read_text()) -> None:
    if machine.agent == "none":  # its sshd starts too
        key = machine.path("etc/ssh/ssh_host_ed25519_key")
        sh("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key)
    elif user_data:
        machine.seed(user_data)


def timed_boot(machine: Machine) -> float:
    """Milliseconds from systemd's start to the end of the boot, generators included."""
    machine.boot()
    if machine.agent != "none" and (typical.missing(machine) or typical.runcmd_runs(machine) != 1):
        raise HarnessError(f"{machine.agent} did not do the work: {typical.missing(machine)}")
    show = "systemctl show --value -p {}TimestampMonotonic".format
    start, end = (int(machine.out(show(name))) for name in ("Userspace", "Finish"))
    machine.poweroff()
    return (end - start) / 1000


def added(measure: Callable[[str], Figures], runs: int) -> dict[str, Figures]:
    """The median of each figure: with no agent, and what each agent adds to that."""
    rounds = [{agent: measure(agent) for agent in ("none", *AGENTS)} for _ in range(runs)]
    return {
        name: {
            "no agent": statistics.median(each["none"][name] for each in rounds),
            **{
                agent: statistics.median(each[agent][name] - each["none"][name] for each in rounds)
                for agent in AGENTS
            },
        }
        for name in rounds[0]["none"]
    }


def descendants(pid: int) -> list[int]:
    return [p for child in children(pid) for p in (child, *descendants(child))]


def peak_python_mib(machine: Machine) -> float:
    """The highest resident size that any Python process reached during one boot."""
    machine.start()
    waiter = threading.Thread(target=machine.wait)
    waiter.start()
    peak = 0
    while waiter.is_alive():
        for pid in descendants(machine.pid1):
            try:
                if "python" in os.readlink(f"/proc/{pid}/exe"):
                    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
                    peak = max(peak, int(found[1]) if found else 0)
            except OSError:
                continue  # the process ended between the two reads
        time.sleep(0.002)
    return peak / 1024


def added_mib(agent: str, project: Path) -> float:
    """Disk space that the agent and its dependencies add to the base image."""

    def kib(tree: Path) -> int:
        return int(sh("du", "-sk", tree).split()[0])

    base = images.layers("none", project)[0]
    return (sum(map(kib, images.layers(agent, project))) - kib(base)) / 1024


def measure(project: Path, runs: int) -> dict[str, Figures]:
    def two_boots(agent: str) -> Figures:
        with Machine(agent, project) as machine:
            prepare(machine)
            return {"first boot, ms": timed_boot(machine), "reboot, ms": timed_boot(machine)}

    def memory(agent: str) -> float:
        with Machine(agent, project) as machine:
            prepare(machine)
            return peak_python_mib(machine)

    return {
        **added(two_boots, runs),
        "peak memory, MiB": {agent: memory(agent) for agent in AGENTS},
        "image, MiB": {agent: added_mib(agent, project) for agent in AGENTS},
    }


def table(rows: dict[str, Figures]) -> str:
    columns = ("no agent", *AGENTS)
    lines = [f"{'added to':28}" + "".join(f"{name:>12}" for name in (*columns, "ratio"))]
    for name, row in rows.items():
        cells = [f"{row[column]:.1f}" if column in row else "" for column in columns]
        cells.append(f"{row['cloud-init'] / row['tiny-ci']:.1f}")
        lines.append(f"{name:28}" + "".join(f"{cell:>12}" for cell in cells))
    return "\n".join(lines)
