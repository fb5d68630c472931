"""Resetting what cloud-init or an older release set up: the ledger has it, but no originals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tiny_ci import network
from tiny_ci.boot.undo import cleaning, history, seed_secrets
from tiny_ci.boot.undo.files import Undoing
from tiny_ci.engine.machine import Machine
from tiny_ci.host import Host
from tiny_ci.host.storage import fstab
from tiny_ci.state import instances, originals
from tiny_ci.state.ledger import UPGRADE, Ledger, about, digest
from tiny_ci.support import host_names, secret_files
from tiny_ci.support.file_entries import File
from tiny_ci.support.kinds import Made
from tiny_ci.support.ssh import authorized_keys, sshd
from tiny_ci.upgrade import origins

BEFORE_COMMANDS = ("users_groups", "ssh", "set_passwords", "runcmd")


class Earlier(NamedTuple):
    """What the instances without originals did, as plain data."""

    rows: Sequence[Sequence[str]]  # the kind, subject and detail of each thing that they made
    set_up_at: float  # when the first had given its logins, and had not yet run its commands
    host_name: str  # a digest of the one that they gave

    @property
    def made(self) -> Made:
        return {(kind, subject): detail for kind, subject, detail in self.rows}


def find(machine: Machine) -> Earlier | None:
    """None if the state has no such instances."""
    host, layout = machine.host, machine.layout
    if not (found := _without_originals(machine)):
        return None
    earlier = {**Ledger(host, layout.memory).made, **Ledger(host, layout.no_instance).made}
    own = {key: d for folder in found for key, d in Ledger(host, folder).made.items()}
    past = history.past(machine)
    made = {
        key: detail
        for key, detail in past.made.items()
        if key[0] != seed_secrets.SEED.name
        and (key not in earlier or past.notes.get(about(origins.GIVEN_BY, key)))
    }
    for (kind, path), was in own.items():
        if (kind, was) == (secret_files.OPEN.name, secret_files.NEW):
            made[secret_files.OURS.name, path] = ""
    # Only scripts and secrets go: any other file may have replaced one that the image needs.
    doomed = {
        file.path
        for file, text in _files(machine)
        if file.path.startswith(f"{layout.cloud}/scripts/")
        or secret_files.seems_secret(file.path, text)
        if instances.read(host, file.path) == text.encode(errors="surrogateescape")
    }
    for path in origins.removable(host, doomed):
        if not path.startswith(origins.CONFIG_FOLDER):
            made[secret_files.OURS.name, path] = ""
    host_name = digest(instances.text(host, f"{layout.data}/previous-hostname"))
    rows = [[*key, detail] for key, detail in made.items()]
    return Earlier(rows, set_up_at(machine, BEFORE_COMMANDS), host_name)


def both(first: Earlier | None, second: Earlier | None) -> Earlier | None:
    return first._replace(rows=[*first.rows, *second.rows]) if first and second else first or second


def accounts(earlier: Earlier | None) -> set[str]:
    made = earlier.made if earlier else ()
    return {name for kind, name in made if kind == authorized_keys.OPEN_ACCOUNT.name}


def set_up_at(machine: Machine, modules: Sequence[str]) -> float:
    """When the first such instance had run these modules; 0 if it has run none."""
    times = []
    for folder in _without_originals(machine):
        marks = (machine.host.stat(f"{folder}/sem/config_{name}") for name in modules)
        times.append(max((info.st_mtime for info in marks if info), default=0))
    return min(times)


def remove_settings(undoing: Undoing, earlier: Earlier) -> None:
    steps = (cleaning.host_keys, network.remove_generated, sshd.remove_drop_ins, fstab.remove_ours)
    for step in steps:
        undoing.attempt(step, undoing.host)
    undoing.attempt(_host_name, undoing.host, earlier.host_name)


def losses(machine: Machine, earlier: Earlier | None) -> Iterator[str]:
    """A file that is back at their version is named here, and not reported as restored."""
    if not earlier:
        return
    yield (
        "cannot be given back: the image's own files, passwords and host name; "
        "there are no originals, as where cloud-init or an older release set the machine up"
    )
    host, things = machine.host, history.still_there(machine, earlier.made, ())
    left = {path: f"kept: {thing}" for path, thing in things}
    restored = {change.subject for change in host.changes if change.detail == "restored"}
    for file, text in _files(machine):
        if file.path in restored and text.strip() not in instances.text(host, file.path):
            left.pop(file.path, None)
        elif instances.is_marked(host, file.path):
            left.setdefault(file.path, f"kept: {file.path} (it may be one of the image's)")
    host.changes[:] = [change for change in host.changes if change.subject not in left]
    yield from left.values()


def _files(machine: Machine) -> Iterator[tuple[File, str]]:
    for folder in _without_originals(machine):
        if instance := origins.stored(machine, folder):
            yield from origins.files(machine, instance)


def _without_originals(machine: Machine) -> list[str]:
    has_any = originals.folders(machine.host, machine.layout)
    return folders(machine) if has_any else history.instance_folders(machine)


def folders(machine: Machine) -> list[str]:
    """Those of the instances that cloud-init or an older release set up."""
    host = machine.host
    return [
        folder
        for folder in history.instance_folders(machine)
        if instances.is_inherited(host, folder) or (UPGRADE, "") in Ledger(host, folder).notes
    ]


def _host_name(host: Host, given: str) -> None:
    if (name := host_names.stored_name(host)) and digest(name) == given:
        host.write(host_names.FILE, "localhost\n")
