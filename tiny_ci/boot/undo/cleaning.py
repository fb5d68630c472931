"""The steps of `clean`, some of which a reset takes too."""

from __future__ import annotations

import re
from collections.abc import Callable

from tiny_ci import network
from tiny_ci.boot import identity
from tiny_ci.boot.undo import history, records
from tiny_ci.config.system import OUTPUT_LOG
from tiny_ci.engine import leftovers
from tiny_ci.engine.machine import Machine
from tiny_ci.engine.runner import RESULTS
from tiny_ci.host import Host, services
from tiny_ci.host.storage import fstab
from tiny_ci.state import instance_data, lock, originals, resets, roots, status, units
from tiny_ci.state.layout import LOG, RUN
from tiny_ci.support.ssh import keygen, sshd
from tiny_ci.support.ssh.host_keys import present as present_keys

HOOKS = "/etc/cloud/clean.d"
# In the state: the image builder's folders, and what a later `clean --all` or reset needs.
KEPT = ("seed", "scripts", "handlers", "made", "originals", resets.FILE)
MACHINE_ID, DBUS_ID = "/etc/machine-id", "/var/lib/dbus/machine-id"
SYSTEMD = ("/usr/lib/systemd/systemd", "/lib/systemd/systemd")
SYSTEMD_SECRETS = (
    "/var/lib/systemd/random-seed",
    "/var/lib/systemd/credential.secret",
    *(f"{esp}/loader/random-seed" for esp in ("/boot", "/efi", "/boot/efi")),
)
JOURNAL = "/var/log/journal"
MOUNT_SECRET = re.compile(r"\b(pass(word2?|wd)?|secret)=|\buser(name)?=[^,\s]*%|://[^/\s]*@")


def remember(machine: Machine, things: history.Past) -> None:
    history.store(machine, things)
    records.note_clean(machine)
    mark_host_keys(machine)


def mark_host_keys(machine: Machine) -> None:
    if present_keys(machine.host):
        with machine.host.unreported():
            machine.host.write(machine.layout.stale_host_keys, "")


def state(machine: Machine, *spared: str) -> None:
    """Remove the state, except the `spared` files in its data folder."""
    host, layout = machine.host, machine.layout
    host.remove(layout.link)  # first: with it goes the instance, whatever else is left
    host.remove(f"{layout.data}/instance-id")
    host.remove(roots.MARKER)
    host.remove(roots.LOGINS)
    for name in host.names(layout.state):
        if name == "data" and any(host.is_file(f"{layout.data}/{each}") for each in spared):
            for other in {*host.names(layout.data)} - {*spared}:
                host.remove(f"{layout.data}/{other}")
        elif name not in KEPT:
            host.remove(f"{layout.state}/{name}")
    stale = [f"{RUN}/{name}" for name in (status.STATUS, status.RESULT)]
    host.discard(identity.CONFIRMED, RESULTS, *stale, leftovers.FILE, *units.MARKERS)


def run_copies(host: Host) -> None:
    for name in host.names(RUN):
        if f"{RUN}/{name}" not in lock.FILES:
            host.remove(f"{RUN}/{name}")


def run_secrets(host: Host) -> None:
    host.discard(instance_data.PUBLIC, instance_data.SENSITIVE, instance_data.COMBINED)


def reset_records(machine: Machine) -> None:
    """Without these records, a later reset returns to the machine as it is now."""
    for folder in originals.folders(machine.host, machine.layout):
        machine.host.remove(folder)
    machine.host.remove(f"{machine.layout.state}/{resets.FILE}")


def hooks(host: Host) -> list[str]:
    return [path for name in host.names(HOOKS) if host.which(path := f"{HOOKS}/{name}")]


def logs(host: Host) -> None:
    for log in (LOG, OUTPUT_LOG):
        folder, _, name = log.rpartition("/")
        for rotated in host.names(folder, name):
            host.remove(f"{folder}/{rotated}")


def seed(machine: Machine) -> None:
    machine.host.remove(f"{machine.layout.cloud}/seed")


def machine_id(host: Host) -> None:
    """As after cloud-init's `clean`, systemd takes the next boot for the first, and may prompt."""
    if any(map(host.exists, SYSTEMD)):
        host.write(MACHINE_ID, "uninitialized\n", 0o444)
    else:
        host.remove(MACHINE_ID)
    _unlink_dbus_id(host)


def machine_id_quietly(host: Host) -> None:
    """An empty file gives a new id too, but no first boot: nothing is asked, no preset applied."""
    if host.exists(MACHINE_ID) or any(map(host.exists, SYSTEMD)):
        host.write(MACHINE_ID, "", 0o444)
    _unlink_dbus_id(host)


def _unlink_dbus_id(host: Host) -> None:
    """systemd would take the old id back from this copy."""
    if host.link(DBUS_ID) is None and host.exists(DBUS_ID):
        host.symlink(DBUS_ID, MACHINE_ID)


def systemd_secrets(host: Host) -> None:
    unit = "systemd-random-seed.service"
    if services.is_booted(host) and not host.query(["systemctl", "is-active", unit]).code:
        host.run(["systemctl", "stop", unit])  # or it saves a new seed at shutdown
    for path in SYSTEMD_SECRETS:
        host.remove(path)


def host_keys(host: Host) -> None:
    keygen.remove(host, present_keys(host))


def fstab_secrets(host: Host) -> None:
    rows = host.text(fstab.PATH).splitlines(keepends=True)
    kept = [row for row in rows if not (fstab.TAG in row and MOUNT_SECRET.search(row))]
    if kept != rows:
        host.write(fstab.PATH, "".join(kept))


def journal(host: Host) -> None:
    if host.live and services.is_booted(host) and host.is_dir(JOURNAL):
        with host.unreported():  # or journald goes on writing there until shutdown
            host.run(["journalctl", "--relinquish-var"])
    for name in host.names(JOURNAL):
        host.remove(f"{JOURNAL}/{name}")


Step = Callable[[Host], object]
# For `--configs`. No datasource keeps anything outside the state.
CONFIGS: dict[str, tuple[Step, ...]] = {
    "network": (network.remove_generated,),
    "ssh_config": (sshd.remove_drop_ins,),
    "fstab": (fstab.remove_ours,),
    "datasource": (),
}
ALL: tuple[Step, ...] = (
    host_keys, network.remove_generated, sshd.remove_drop_ins, fstab_secrets, systemd_secrets,
    machine_id_quietly, run_copies,
)  # fmt: skip
