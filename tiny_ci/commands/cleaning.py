"""What `clean` removes. The code that makes a thing also says how it is undone."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tiny_ci import network
from tiny_ci.boot import identity, user_data
from tiny_ci.config.system import OUTPUT_LOG
from tiny_ci.engine import leftovers
from tiny_ci.engine.context import Kind
from tiny_ci.engine.machine import Machine
from tiny_ci.engine.runner import RESULTS
from tiny_ci.host import Host, services
from tiny_ci.host.storage import fstab
from tiny_ci.state import instances, lock, status, units
from tiny_ci.state.layout import LOG, RUN
from tiny_ci.state.ledger import MADE, Ledger
from tiny_ci.support import logins, secret_files, sudoers
from tiny_ci.support.ssh import authorized_keys, dropbear_setup, keygen, sshd

Made = dict[tuple[str, str], str]

HOOKS = "/etc/cloud/clean.d"
KEPT = ("seed", "scripts", "handlers")  # an image's builder fills these
MEMORY = "made"  # the folder that tells a later `clean --all` what forgotten instances made
MACHINE_ID, DBUS_ID = "/etc/machine-id", "/var/lib/dbus/machine-id"
SYSTEMD = ("/usr/lib/systemd/systemd", "/lib/systemd/systemd")
SYSTEMD_SECRETS = (
    "/var/lib/systemd/random-seed",
    "/var/lib/systemd/credential.secret",
    *(f"{esp}/loader/random-seed" for esp in ("/boot", "/efi", "/boot/efi")),
)
BOOT_SEEDS = ("/boot", "/boot/firmware")  # where imaging tools put one


def _cloud_inits_logins(host: Host, *_: str) -> Iterator[str]:
    found = [*logins.passwords_in_use(host), *authorized_keys.files_in_use(host)]
    if host.exists(sudoers.FILE):
        found.append(f"rules in {sudoers.FILE}")
    return (f"{login}, which cloud-init may have set" for login in found)


SEED = Kind("seed", remains=lambda _, path, detail: [f"seed {path}"])
CLOUD_INIT = Kind("cloud-init", remains=_cloud_inits_logins)  # it keeps no record of its work
WRITERS = (logins, secret_files, sudoers, authorized_keys, dropbear_setup, sshd)
KINDS = {
    kind.name: kind
    for kind in (SEED, CLOUD_INIT, user_data.SCRIPT, *(k for each in WRITERS for k in each.KINDS))
}


def made(machine: Machine) -> Made:
    """What every instance that this machine has been has made, and where its seed lay."""
    host, layout, found = machine.host, machine.layout, {}
    folders = [f"{layout.state}/instances/{n}" for n in host.names(f"{layout.state}/instances")]
    seeds = [place for place in BOOT_SEEDS if host.exists(f"{place}/user-data")]
    for folder in (f"{layout.state}/{MEMORY}", layout.no_instance, *folders):
        found.update(Ledger(host, folder).made)
        if instances.is_inherited(host, folder):
            found[CLOUD_INIT.name, "logins"] = ""
        if record := instances.load_record(host, folder):
            seeds += [path.rstrip("/") for path in record.seed_paths]
    found.update({(SEED.name, p): "" for p in seeds if not f"{p}/".startswith(f"{layout.cloud}/")})
    return {key: detail for key, detail in found.items() if key[0] in KINDS}


def remember(machine: Machine, things: Made) -> None:
    ledger = Ledger(machine.host, f"{machine.layout.state}/{MEMORY}")
    for key, detail in things.items():
        if key[0] != user_data.SCRIPT.name:
            ledger.set(MADE, key, detail)
    if ledger.pending:
        with machine.host.unreported():
            machine.host.mkdir(ledger.folder)
        ledger.commit()


def still_there(machine: Machine, things: Made) -> Iterator[str]:
    for (name, subject), detail in sorted(things.items()):
        if remains := KINDS[name].remains:
            yield from remains(machine.host, subject, detail)


def state(machine: Machine) -> None:
    host, layout = machine.host, machine.layout
    host.remove(layout.link)  # first: with it goes the instance, whatever else is left
    host.remove(f"{layout.data}/instance-id")
    for name in host.names(layout.state):
        if name not in (*KEPT, MEMORY):
            host.remove(f"{layout.state}/{name}")
    stale = [f"{RUN}/{name}" for name in (status.STATUS, status.RESULT)]
    host.discard(identity.CONFIRMED, RESULTS, *stale, leftovers.FILE, *units.MARKERS)


def memory(machine: Machine) -> None:
    machine.host.remove(f"{machine.layout.state}/{MEMORY}")


def run_copies(machine: Machine) -> None:
    for name in machine.host.names(RUN):
        if f"{RUN}/{name}" not in lock.FILES:
            machine.host.remove(f"{RUN}/{name}")


def hooks(host: Host) -> list[str]:
    return [path for name in host.names(HOOKS) if host.which(path := f"{HOOKS}/{name}")]


def logs(machine: Machine) -> None:
    for log in (LOG, OUTPUT_LOG):
        folder, _, name = log.rpartition("/")
        for rotated in machine.host.names(folder, name):
            machine.host.remove(f"{folder}/{rotated}")


def seed(machine: Machine) -> None:
    machine.host.remove(f"{machine.layout.cloud}/seed")


def machine_id(machine: Machine) -> None:
    """As cloud-init: systemd takes the next boot for the first, and may ask questions."""
    host = machine.host
    if any(map(host.exists, SYSTEMD)):
        host.write(MACHINE_ID, "uninitialized\n", 0o444)
    else:
        host.remove(MACHINE_ID)
    _unlink_dbus_id(host)


def machine_id_quietly(machine: Machine) -> None:
    """An empty file gives a new id too, but no first boot: nothing is asked, no preset applied."""
    machine.host.write(MACHINE_ID, "", 0o444)
    _unlink_dbus_id(machine.host)


def _unlink_dbus_id(host: Host) -> None:
    """systemd would take the old id back from this copy."""
    if host.link(DBUS_ID) is None and host.exists(DBUS_ID):
        host.symlink(DBUS_ID, MACHINE_ID)


def systemd_secrets(machine: Machine) -> None:
    host, unit = machine.host, "systemd-random-seed.service"
    if services.is_booted(host) and not host.query(["systemctl", "is-active", unit]).code:
        host.run(["systemctl", "stop", unit])  # or it saves a new seed at shutdown
    for path in SYSTEMD_SECRETS:
        host.remove(path)


def ssh_config(machine: Machine) -> None:
    machine.host.remove(sshd.DROP_IN)


def network_config(machine: Machine) -> None:
    network.remove_generated(machine.host)


def fstab_entries(machine: Machine) -> None:
    fstab.remove_ours(machine.host)


def host_keys(machine: Machine) -> None:
    keygen.remove_all(machine.host)


Step = Callable[[Machine], None]
CONFIGS: dict[str, tuple[Step, ...]] = {
    "network": (network_config,),
    "ssh_config": (ssh_config,),
    "fstab": (fstab_entries,),
    "datasource": (),  # no datasource keeps anything outside the state
}
EXTRAS = {"logs": logs, "seed": seed, "machine_id": machine_id}
ALL = (seed, logs, host_keys, network_config, ssh_config, systemd_secrets, machine_id_quietly)
