"""Resetting what cloud-init or an older release set up: the ledger has it, but no originals."""

from __future__ import annotations

from collections.abc import Iterator

from tiny_ci import network
from tiny_ci.boot.undo import cleaning, history, seed_secrets
from tiny_ci.boot.undo.files import Undoing
from tiny_ci.engine.machine import Machine
from tiny_ci.host import Host
from tiny_ci.host.storage import fstab
from tiny_ci.state import instances, originals
from tiny_ci.state.ledger import UPGRADE, Ledger
from tiny_ci.support import host_names, secret_files
from tiny_ci.support.file_entries import File
from tiny_ci.support.kinds import Made
from tiny_ci.support.ssh import authorized_keys, sshd
from tiny_ci.upgrade import origins

BEFORE_COMMANDS = ("users_groups", "ssh", "set_passwords", "runcmd")


def find(machine: Machine) -> Made | None:
    """What the instances without originals made; None if there are no such instances."""
    host, layout = machine.host, machine.layout
    if not (folders := _folders(machine)):
        return None
    earlier = {**Ledger(host, layout.memory).made, **Ledger(host, layout.no_instance).made}
    own = {key: d for folder in folders for key, d in Ledger(host, folder).made.items()}
    past = history.past(machine)
    made = {
        key: detail
        for key, detail in past.made.items()
        if key[0] != seed_secrets.SEED.name
        and (key not in earlier or past.notes.get((origins.GIVEN_BY, " ".join(key))))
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
    return made


def accounts(made: Made | None) -> set[str]:
    return {name for kind, name in made or () if kind == authorized_keys.OPEN_ACCOUNT.name}


def set_up_at(machine: Machine) -> float:
    """When the first such instance had given its logins, and had not yet run its commands."""
    times = []
    for folder in _folders(machine):
        marks = (machine.host.stat(f"{folder}/sem/config_{name}") for name in BEFORE_COMMANDS)
        times.append(max((info.st_mtime for info in marks if info), default=0))
    return min(times)


def remove_settings(undoing: Undoing) -> None:
    steps = (cleaning.host_keys, network.remove_generated, sshd.remove_drop_ins, fstab.remove_ours)
    for step in steps:
        undoing.attempt(step, undoing.host)
    undoing.attempt(_host_name, undoing.host, undoing.machine.layout.data)


def losses(machine: Machine, made: Made | None) -> Iterator[str]:
    if made is None:
        return
    yield (
        "cannot be given back: the image's own files, passwords and host name; "
        "there are no originals, as where cloud-init or an older release set the machine up"
    )
    left = {path: f"kept: {thing}" for path, thing in history.still_there(machine, made, ())}
    for file, _ in _files(machine):
        if instances.is_marked(machine.host, file.path):
            left.setdefault(file.path, f"kept: {file.path} (it may be one of the image's)")
    yield from left.values()


def _files(machine: Machine) -> Iterator[tuple[File, str]]:
    for instance in filter(None, (origins.stored(machine, each) for each in _folders(machine))):
        yield from origins.files(machine, instance)


def _folders(machine: Machine) -> list[str]:
    host = machine.host
    has_lost_originals = not originals.folders(host, machine.layout)
    return [
        folder
        for folder in history.instance_folders(machine)
        if has_lost_originals
        or instances.is_inherited(host, folder)
        or (UPGRADE, "") in Ledger(host, folder).notes
    ]


def _host_name(host: Host, data_folder: str) -> None:
    given = instances.text(host, f"{data_folder}/previous-hostname")
    if given and given == host_names.stored_name(host):
        host.write(host_names.FILE, "localhost\n")
