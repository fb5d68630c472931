"""What `clean` removes. The code that makes a thing also says how it is undone."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tiny_ci import network
from tiny_ci.boot import identity, user_data
from tiny_ci.boot.undo import records, seed_secrets
from tiny_ci.config.system import OUTPUT_LOG
from tiny_ci.engine import leftovers
from tiny_ci.engine.context import Kind
from tiny_ci.engine.machine import Machine
from tiny_ci.engine.runner import RESULTS
from tiny_ci.errors import Failure
from tiny_ci.host import Host, placing, services
from tiny_ci.host.accounts import user_db
from tiny_ci.host.fs.tree import is_within
from tiny_ci.host.storage import fstab
from tiny_ci.state import instance_data, instances, lock, originals, resets, roots, status, units
from tiny_ci.state.layout import LOG, RUN
from tiny_ci.state.ledger import BAKED, FOLLOWED, MADE, NOTE, UPGRADE, Key, Ledger
from tiny_ci.support import kinds, logins, secret_files, sudoers
from tiny_ci.support.kinds import Made
from tiny_ci.support.ssh import authorized_keys, keygen, sshd
from tiny_ci.support.ssh.host_keys import present as present_keys
from tiny_ci.upgrade import origins, takeover
from tiny_ci.upgrade.origins import GIVEN_BY

HOOKS = "/etc/cloud/clean.d"
# The builder's folders, and our memory.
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


def _cloud_inits_logins(host: Host, *_: str) -> Iterator[tuple[str, str]]:
    found = [*logins.passwords_in_use(host), *authorized_keys.files_in_use(host)]
    if host.exists(sudoers.FILE):
        found.append((sudoers.FILE, f"rules in {sudoers.FILE}"))
    return ((path, f"{login}, which cloud-init may have set") for path, login in found)


CLOUD_INIT = Kind("cloud-init", remains=_cloud_inits_logins)  # where its stored data is lost
KINDS = {**kinds.KINDS, **{k.name: k for k in (*seed_secrets.KINDS, CLOUD_INIT, user_data.SCRIPT)}}
WAS_READ = (CLOUD_INIT.name, "read")  # a note: its stored data was there


class Past(NamedTuple):
    made: Made
    notes: dict[Key, str]  # which seed gave each login, and which logins `apply` gave


def past(machine: Machine) -> Past:
    """What every instance that this machine has been has made, and where its seed lay."""
    host, layout = machine.host, machine.layout
    memory = Ledger(host, layout.memory)
    things = Past({k: d for k, d in memory.made.items() if k[0] in KINDS}, dict(memory.notes))
    folders = [f"{layout.state}/instances/{n}" for n in host.names(f"{layout.state}/instances")]
    noted = Ledger(host, layout.data).notes  # the platform can still revoke these logins
    things.notes.update({key: note for key, note in noted.items() if key[0] == FOLLOWED})
    for folder in (layout.no_instance, *folders):
        _add_made(machine, folder, things)
        if instances.is_inherited(host, folder):
            things.notes[WAS_READ] = ""
            if not takeover.pickled_strings(host, folder):
                things.made[CLOUD_INIT.name, "logins"] = ""
        for place in seed_secrets.places(host, folder):
            if not is_within(place, layout.cloud):
                things.made[seed_secrets.SEED.name, place] = ""
    with suppress(OSError, Failure):
        if _has_unrecorded_logins(host, things):
            things.made[CLOUD_INIT.name, "logins"] = ""
    things.made.update(dict.fromkeys(list(_backups(host, things.made)), ""))
    from_seeds = [key for key in things.made if things.notes.get((GIVEN_BY, " ".join(key)))]
    of_image = origins.of_image(machine) if from_seeds else set()
    for key in from_seeds:
        state_now = origins.state(host, key, things.made[key])
        if key in of_image or things.notes.get((BAKED, " ".join(key))) == state_now:
            things.notes[GIVEN_BY, " ".join(key)] = ""
    return things


def _backups(host: Host, things: Made) -> Iterator[Key]:
    """A secret file's backups are removed, or named, as it is."""
    for kind, path in things:
        if kind in (secret_files.OURS.name, secret_files.SHARED.name):
            with suppress(OSError, Failure):  # the file itself meets the same error
                yield from ((kind, each) for each in placing.backups(host, path))


def _has_unrecorded_logins(host: Host, things: Past) -> bool:
    """Whether a boot's traces are there without its state, as after cloud-init's own `clean`."""
    if "by cloud-init" in host.text(sudoers.FILE) and WAS_READ not in things.notes:
        return True
    path = authorized_keys.path_for(host, user_db.require(host, "root"))
    keys = (k for k in authorized_keys.keys_in(host, path) if "Please login as the" in k.options)
    traces = {(authorized_keys.KEY.name, f"{path} {key.blob}") for key in keys}
    traces |= {(sudoers.RULES.name, name) for name in sudoers.named(host)}
    return not traces <= things.made.keys()


def _add_made(machine: Machine, folder: str, things: Past) -> None:
    ledger, instance = Ledger(machine.host, folder), origins.stored(machine, folder)
    own = origins.of_boots(machine, instance) if instance else {}
    things.notes.update({key: value for key, value in ledger.notes.items() if key[0] == BAKED})
    for key, detail in {**ledger.made, **own}.items():
        kind, name = KINDS.get(key[0]), " ".join(key)
        if kind and not (kind.found and key in things.made):  # the first saw how it was before
            things.made[key] = detail
        if kind and kind.login and instance and key in own:
            things.notes[GIVEN_BY, name] = instance.record.instance_id
        elif kind and kind.login:
            things.notes.setdefault((GIVEN_BY, name), "")
            if (UPGRADE, "") in ledger.notes:  # format 1 did not note what `apply` gave
                things.notes.setdefault((BAKED, name), origins.state(machine.host, key, detail))


def remember(machine: Machine, things: Past) -> None:
    store(machine, things)
    records.note_clean(machine)
    mark_host_keys(machine)


def mark_host_keys(machine: Machine) -> None:
    if present_keys(machine.host):
        with machine.host.unreported():
            machine.host.write(machine.layout.stale_host_keys, "")


def store(machine: Machine, things: Past) -> None:
    host, ledger = machine.host, Ledger(machine.host, machine.layout.memory)
    for key, detail in things.made.items():
        if key[0] != user_data.SCRIPT.name:
            ledger.set(MADE, key, detail)
    for key, value in things.notes.items():
        ledger.set(NOTE, key, value)
    with host.unreported():
        if ledger.pending:
            host.mkdir(ledger.folder)
            ledger.commit()


def still_there(
    machine: Machine, things: Made, seeds: Iterable[str] = seed_secrets.BOOT_SEEDS
) -> Iterator[tuple[str, str]]:
    """The path and description of each login or secret that undoing these things leaves."""
    host = machine.host
    used = {subject for name, subject in things if name == seed_secrets.SEED.name}
    unused = {(seed_secrets.UNUSED_SEED.name, p): "" for p in {*seeds} - used}
    cleared = secret_files.cleared(host, things, secret_files.LINE, sudoers.WRITTEN_RULE)
    for (name, subject), detail in sorted({**things, **unused}.items()):
        if (remains := KINDS[name].remains) and (name, subject) not in cleared:
            yield from remains(host, subject, detail)


def state(machine: Machine, *spared: str) -> None:
    """`spared` are files in the data folder."""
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


def memory(machine: Machine, things: Past, has_spared: bool) -> None:
    """Forget all but what `--keep` spared. A clone leaves that too, but not a later `--all`."""
    host = machine.host
    made = things.made.items() if has_spared and not host.dry else ()
    kept = {key: detail for key, detail in made if _is_left(host, key, detail)}
    host.remove(machine.layout.memory)
    if kept:
        notes = {(GIVEN_BY, " ".join(key)): "" for key in kept}
        store(machine, Past(kept, {**notes, WAS_READ: ""}))


def _is_left(host: Host, key: Key, detail: str) -> bool:
    kind, dry = KINDS[key[0]], Host(host.root, dry=True)
    if kind.undo:
        kind.undo(dry, key[1], detail)
    return bool(dry.changes or (kind.remains and any(kind.remains(host, key[1], detail))))


def run_copies(machine: Machine) -> None:
    for name in machine.host.names(RUN):
        if f"{RUN}/{name}" not in lock.FILES:
            machine.host.remove(f"{RUN}/{name}")


def run_secrets(machine: Machine) -> None:
    machine.host.discard(instance_data.PUBLIC, instance_data.SENSITIVE, instance_data.COMBINED)


def reset_records(machine: Machine) -> None:
    """What is left is the image, to which a reset returns."""
    for folder in originals.folders(machine.host, machine.layout):
        machine.host.remove(folder)
    machine.host.remove(f"{machine.layout.state}/{resets.FILE}")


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
    if machine.host.exists(MACHINE_ID) or any(map(machine.host.exists, SYSTEMD)):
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
    sshd.remove_drop_ins(machine.host)


def network_config(machine: Machine) -> None:
    network.remove_generated(machine.host)


def fstab_entries(machine: Machine) -> None:
    fstab.remove_ours(machine.host)


def host_keys(machine: Machine) -> None:
    keygen.remove(machine.host, present_keys(machine.host))


def fstab_secrets(machine: Machine) -> None:
    rows = machine.host.text(fstab.PATH).splitlines(keepends=True)
    kept = [row for row in rows if not (fstab.TAG in row and MOUNT_SECRET.search(row))]
    if kept != rows:
        machine.host.write(fstab.PATH, "".join(kept))


def journal(machine: Machine) -> None:
    host = machine.host
    if host.live and services.is_booted(host) and host.is_dir(JOURNAL):
        with host.unreported():  # or journald goes on writing there until shutdown
            host.run(["journalctl", "--relinquish-var"])
    for name in host.names(JOURNAL):
        host.remove(f"{JOURNAL}/{name}")


Step = Callable[[Machine], None]
CONFIGS: dict[str, tuple[Step, ...]] = {
    "network": (network_config,),
    "ssh_config": (ssh_config,),
    "fstab": (fstab_entries,),
    "datasource": (),  # no datasource keeps anything outside the state
}
EXTRAS = {"seed": seed, "machine_id": machine_id}
ALL = (
    seed, host_keys, network_config, ssh_config, fstab_secrets, systemd_secrets,
    machine_id_quietly, run_copies, reset_records,
)  # fmt: skip
