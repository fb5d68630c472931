"""First boots beyond the typical one: a metadata service, a small VM, and more user-data."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path

from tests.support import clouds

from . import bench, typical
from .machine import Machine
from .tools import sh
from .vm import VM

SMALL_VM_MIB, MOST_VM_RUNS = 128, 3
LOG_IN = """\
until ssh -i /root/key -o BatchMode=yes -o StrictHostKeyChecking=no deploy@127.0.0.1 true; do
    sleep 1
done
cut -d ' ' -f 1 /proc/uptime > /run/logged-in"""


def scaled(times: int) -> str:
    """The typical seed with `times` as many users, files and commands."""
    more = range(1, times)
    key = typical.SEED.read_text().partition("ssh_authorized_keys:\n")[2].partition("\n")[0]
    user = "  - name: user{}\n    sudo: ALL=(ALL) ALL\n    ssh_authorized_keys:\n" + key + "\n"
    files = "  - {{path: /etc/app/{0}, content: a}}\n  - {{path: /etc/app/{0}d, defer: true}}\n"
    text = typical.SEED.read_text()
    for heading, item in (("users", user), ("write_files", files), ("runcmd", "  - echo {}\n")):
        text = text.replace(f"\n{heading}:\n", f"\n{heading}:\n" + "".join(map(item.format, more)))
    return text


def more_user_data(project: Path, agent: str) -> bench.Figures:
    found = {}
    for times in (10, 100):
        with Machine(agent, project) as machine:
            bench.prepare(machine, scaled(times))
            found[f"user-data x {times}, ms"] = bench.timed_boot(machine)
    return found


def use_ec2(machine: Machine, cloud: clouds.Ec2) -> None:
    own = {"metadata_urls": [machine.serve(cloud).url], "strict_id": False, "max_wait": 5}
    settings = {"datasource_list": ["Ec2"], "datasource": {"Ec2": own}}
    machine.write("etc/cloud/cloud.cfg.d/95-mock.cfg", json.dumps(settings))


def ec2(project: Path, agent: str) -> bench.Figures:
    cloud = clouds.Ec2(typical.SEED.read_text())
    # Where the firmware does not say AWS, cloud-init takes no token and polls the oldest version.
    cloud.token, cloud.files["/2009-04-04/meta-data/instance-id"] = None, cloud.instance_id
    with Machine(agent, project) as machine:
        use_ec2(machine, cloud)
        bench.prepare(machine, user_data="")
        return {"Ec2 mock, ms": bench.timed_boot(machine)}


def small_vm(project: Path, agent: str) -> bench.Figures:
    """From the kernel's start until a key has logged in, which is tried as soon as it may work."""
    with Machine(agent, project) as machine:
        sh("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", machine.path("root/key"))
        key, heading = machine.read("root/key.pub"), "ssh_authorized_keys:\n"
        bench.prepare(machine, typical.SEED.read_text().replace(heading, f"{heading}      - {key}"))
        if agent == "none":
            machine.out("useradd -m -s /bin/bash deploy")
            machine.write("home/deploy/.ssh/authorized_keys", key)
        order = "After=ssh.service systemd-user-sessions.service"
        machine.add_unit("log-in", LOG_IN, order)
        with VM(machine, SMALL_VM_MIB) as vm:
            seconds = float(vm.out("cat /run/logged-in", timeout=600))
    return {f"key login, {SMALL_VM_MIB} MiB VM, ms": 1000 * seconds}


def measure(project: Path, runs: int) -> dict[str, bench.Figures]:
    return {
        **bench.added(partial(more_user_data, project), runs),
        **bench.added(partial(ec2, project), runs),
        **bench.added(partial(small_vm, project), min(runs, MOST_VM_RUNS)),
    }
