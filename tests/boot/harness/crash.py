"""Stop a first boot at points spread over the agent's run, boot again, and judge the machine."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from . import typical
from .container import children
from .machine import Machine
from .tools import HarnessError

# The typical seed, and work that is wrong if it is done twice or half.
MORE = """\
chpasswd:
  expire: false
  users:
    - {name: debian, password: first-secret, type: text}
    - {name: deploy, password: second-secret, type: text}
mounts: [[tmpfs, /srv/data, tmpfs, "mode=755,size=1m"]]
"""
APPENDS = """\
  - {path: /etc/motd, append: true, content: "one more line\\n"}
  - {path: /home/deploy/.bashrc, append: true, defer: true, content: "alias l=ls\\n"}
  - {path: /srv/data/file, defer: true, content: on the mount}
"""
SCRIPT = "#!/bin/sh\necho script >> /etc/typical.done\n"
CHECKS = {
    **typical.CHECKS,
    "passwords": "test $(passwd -S -a | grep -cE '^(debian|deploy) P ') = 2",
    "mount": "findmnt /srv/data && test $(grep -c /srv/data /etc/fstab) = 1",
    "under-mount": "unshare -m sh -c 'umount /srv/data && test ! -e /srv/data/file'",
    "append": "test $(grep -c 'one more line' /etc/motd) = 1 && grep -q Debian /etc/motd",
    "home-append": "echo 'alias l=ls' | cat /etc/skel/.bashrc - | cmp - /home/deploy/.bashrc",
}


def seed(machine: Machine) -> None:
    machine.seed(typical.SEED.read_text().replace("runcmd:\n", f"{APPENDS}runcmd:\n") + MORE)
    machine.write("var/lib/cloud/scripts/per-instance/count", SCRIPT, 0o755)


def faults(machine: Machine) -> tuple[list[str], list[int]]:
    """The checks that fail, and how often runcmd and the script have run."""
    runs = (machine.read("etc/typical.done") or "").split()
    return typical.missing(machine, CHECKS), [runs.count("ran"), runs.count("script")]


def busy_seconds(agent: str, project: Path, own_disk: bool) -> dict[str, float]:
    """How long each stretch of an undisturbed first boot takes, by the unit that opens it."""
    with Machine(agent, project, own_disk) as machine:
        seed(machine)
        machine.boot()
        if (found := faults(machine)) != ([], [1, 1]):
            raise HarnessError(f"even an undisturbed boot fails: {found}")
        return {name: end - start for start, end, name in machine.unit_runs()}


def crash_points(busy: dict[str, float], count: int) -> Iterator[tuple[str, float]]:
    for index in range(count):
        offset = sum(busy.values()) * (index + 0.5) / count
        for unit, length in busy.items():
            if offset <= length:
                yield unit, offset
                break
            offset -= length


def wait_for_start(machine: Machine, unit: str) -> None:
    marker = f"/proc/{machine.pid1}/root/run/systemd/units/invocation:{unit}"
    deadline = time.monotonic() + 30
    while not os.path.lexists(marker):
        if time.monotonic() > deadline:
            raise HarnessError(f"never saw {unit} start")
        time.sleep(0.0003)


def kill_agent(machine: Machine) -> bool:
    """Kill the stage that is running, or the next to start, and let the boot go on without it.

    False if the machine is then wrong, and `status` does not say so.
    """
    while not machine.path("run/cloud-init/result.json").exists() and not kill_stages(machine.pid1):
        time.sleep(0.001)
    machine.wait()
    is_done = machine.run("cloud-init status --wait").returncode == 0
    is_honest = not is_done or faults(machine) == ([], [1, 1])
    machine.poweroff()
    return is_honest


def kill_stages(pid1: int) -> bool:
    killed = False
    for pid in children(pid1):
        with suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text() in ("tiny-ci\n", "cloud-init\n"):
                os.kill(pid, signal.SIGKILL)
                killed = True
    return killed


STOPS = {"kill": Machine.kill, "power-cut": Machine.cut_power, "agent-only": kill_agent}


def sweep(agent: str, project: Path, count: int, how: str) -> int:
    """Recovered: all is there, and each command ran once or `status` admits it was cut short."""
    own_disk = how == "power-cut"
    tries = [busy_seconds(agent, project, own_disk) for _ in range(3)]
    busy = sorted(tries, key=lambda stretches: sum(stretches.values()))[1]
    recovered = 0
    for unit, offset in crash_points(busy, count):
        with Machine(agent, project, own_disk) as machine:
            seed(machine)
            machine.start()
            wait_for_start(machine, unit)
            time.sleep(offset)
            untrue = ["true-status"] if STOPS[how](machine) is False else []
            machine.boot()
            missing, runs = faults(machine)
            status = machine.run("cloud-init status").returncode
        good = not missing + untrue and (runs == [1, 1] or (sorted(runs) == [0, 1] and status != 0))
        recovered += good
        print(
            f"{'ok ' if good else 'BAD'} {unit} +{offset * 1000:.0f} ms: status exit {status}, "
            f"commands ran {runs}, missing: {' '.join(missing + untrue) or '-'}",
            flush=True,
        )
    return recovered
