"""The logins and secrets that this machine's instances made. Their list outlasts `clean`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tiny_ci.boot import user_data
from tiny_ci.boot.undo import seed_secrets
from tiny_ci.engine.context import Kind
from tiny_ci.engine.machine import Machine
from tiny_ci.errors import Failure
from tiny_ci.host import Host, placing
from tiny_ci.host.accounts import user_db
from tiny_ci.host.fs.tree import is_within
from tiny_ci.state import instances
from tiny_ci.state.ledger import BAKED, FOLLOWED, MADE, NOTE, UPGRADE, Key, Ledger, about
from tiny_ci.support import kinds, logins, secret_files, sudoers
from tiny_ci.support.kinds import Made
from tiny_ci.support.ssh import authorized_keys
from tiny_ci.upgrade import origins, takeover
from tiny_ci.upgrade.origins import GIVEN_BY


def _cloud_inits_logins(host: Host, *_: str) -> Iterator[tuple[str, str]]:
    found = [*logins.passwords_in_use(host), *authorized_keys.files_in_use(host)]
    if host.exists(sudoers.FILE):
        found.append((sudoers.FILE, f"rules in {sudoers.FILE}"))
    return ((path, f"{login}, which cloud-init may have set") for path, login in found)


CLOUD_INIT = Kind("cloud-init", remains=_cloud_inits_logins)  # for when its stored data is lost
KINDS = {**kinds.KINDS, **{k.name: k for k in (*seed_secrets.KINDS, CLOUD_INIT, user_data.SCRIPT)}}
WAS_READ = (CLOUD_INIT.name, "read")  # a note that cloud-init's stored data was there


class Past(NamedTuple):
    made: Made
    notes: dict[Key, str]  # which seed gave each login, and which logins `apply` gave


def instance_folders(machine: Machine) -> list[str]:
    top = f"{machine.layout.state}/instances"
    return [f"{top}/{name}" for name in machine.host.names(top)]


def past(machine: Machine) -> Past:
    """What every instance that this machine has been has made, and where its seed lay."""
    host, layout = machine.host, machine.layout
    memory = Ledger(host, layout.memory)
    things = Past({k: d for k, d in memory.made.items() if k[0] in KINDS}, dict(memory.notes))
    noted = Ledger(host, layout.data).notes  # the platform can still revoke these logins
    things.notes.update({key: note for key, note in noted.items() if key[0] == FOLLOWED})
    for folder in (layout.no_instance, *instance_folders(machine)):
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
    from_seeds = [key for key in things.made if things.notes.get(about(GIVEN_BY, key))]
    of_image = origins.of_image(machine) if from_seeds else set()
    for key in from_seeds:
        state_now = origins.state(host, key, things.made[key])
        if key in of_image or things.notes.get(about(BAKED, key)) == state_now:
            things.notes[about(GIVEN_BY, key)] = ""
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
        kind = KINDS.get(key[0])
        if kind and not (kind.found and key in things.made):  # the first saw how it was before
            things.made[key] = detail
        if kind and kind.login and instance and key in own:
            things.notes[about(GIVEN_BY, key)] = instance.record.instance_id
        elif kind and kind.login:
            things.notes.setdefault(about(GIVEN_BY, key), "")
            if (UPGRADE, "") in ledger.notes:  # format 1 did not note what `apply` gave
                things.notes.setdefault(about(BAKED, key), origins.state(machine.host, key, detail))


def store(machine: Machine, things: Past) -> None:
    ledger = Ledger(machine.host, machine.layout.memory)
    for key, detail in things.made.items():
        if key[0] != user_data.SCRIPT.name:
            ledger.set(MADE, key, detail)
    for key, value in things.notes.items():
        ledger.set(NOTE, key, value)
    commit(ledger)


def commit(memory: Ledger) -> None:
    if memory.pending:
        with memory.host.unreported():
            memory.host.mkdir(memory.folder)
        memory.commit()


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


def forget(machine: Machine, things: Past, has_spared: bool) -> None:
    """Keep only what `--keep` spared. A clone does not withdraw that, but a later `--all` does."""
    host = machine.host
    made = things.made.items() if has_spared and not host.dry else ()
    kept = {key: detail for key, detail in made if _is_left(host, key, detail)}
    host.remove(machine.layout.memory)
    if kept:
        notes = {about(GIVEN_BY, key): "" for key in kept}
        store(machine, Past(kept, {**notes, WAS_READ: ""}))


def _is_left(host: Host, key: Key, detail: str) -> bool:
    kind, dry = KINDS[key[0]], Host(host.root, dry=True)
    if kind.undo:
        kind.undo(dry, key[1], detail)
    return bool(dry.changes or (kind.remains and any(kind.remains(host, key[1], detail))))
