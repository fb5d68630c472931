"""Reading the records of `state/originals.py`, and deciding whose they are after `clean`."""

from __future__ import annotations

from typing import Any, NamedTuple

from tiny_ci.engine.machine import Machine
from tiny_ci.host import Host
from tiny_ci.record import Record
from tiny_ci.sources.nocloud_record import DEFAULT_ID
from tiny_ci.state import codec, instances, originals, roots
from tiny_ci.state.ledger import Ledger, digest
from tiny_ci.state.originals import ACCOUNTS, BY_HAND, CLEANED, HOME, KEY_FILES, PATH, RESETS
from tiny_ci.support import secret_files
from tiny_ci.support.kinds import Made
from tiny_ci.support.ssh import host_keys
from tiny_ci.upgrade.origins import GIVEN_BY

LOGIN = "login"  # the topic for a login that the image has from the seed that built it
PRUNE_ABOVE = 500  # files in a folder of records


class Saved(NamedTuple):
    value: Any
    original: str  # the path of what was saved with it

    @property
    def was_away(self) -> bool:
        """Of a path: whether it was off the root filesystem."""
        return bool(self.value[0])

    @property
    def mode(self) -> int:
        """Of a path; 0 if nothing was there."""
        return int(self.value[1])


Records = dict[str, dict[str, Saved]]  # by topic and name


def read(host: Host, folders: list[str]) -> Records:
    found: Records = {}
    for path in (f"{folder}/{name}" for folder in folders for name in host.names(folder)):
        fields = None if path.endswith(".old") else codec.loads(host.link(path) or "")
        if isinstance(fields, list) and len(fields) == 3:
            topic, name, value = fields
            found.setdefault(topic, {}).setdefault(name, Saved(value, f"{path}.old"))
    return found


def seeds_logins(machine: Machine) -> Made:
    """The logins that the seeds of forgotten instances gave."""
    memory = Ledger(machine.host, machine.layout.memory)
    return {k: d for k, d in memory.made.items() if memory.notes.get((GIVEN_BY, " ".join(k)))}


def note_clean(machine: Machine) -> None:
    marks = _marks(machine.known.record) if machine.known else []
    for folder in originals.folders(machine.host, machine.layout):
        originals.add(machine.host, folder, CLEANED, "", marks)


def hand_over(machine: Machine, record: Record | None) -> None:
    """What was there at `clean` is the image's, unless the same seed now sets the machine up again.

    What `apply FILE` made is the image's in any case.
    """
    host, was_cleaned = machine.host, False
    for folder in originals.folders(host, machine.layout):
        found, note = read(host, [folder]), originals.place(folder, CLEANED)
        cleaned = found.get(CLEANED, {}).get("")
        was_cleaned |= bool(cleaned)
        if record and cleaned and not {*cleaned.value} & {*_marks(record)}:
            names = (f"{folder}/{name}" for name in host.names(folder))
            kept = (note, originals.place(folder, RESETS))
            host.discard(*(path for path in names if path not in kept))
        else:
            _bake(host, folder, found)
        if record:
            host.discard(note)
    if record and ACCOUNTS not in read(host, originals.folders(host, machine.layout)):
        for key, detail in seeds_logins(machine).items():
            host.disk.recorder.note(LOGIN, " ".join(key), [*key, detail])
        for path in host_keys.present(host) if was_cleaned else ():
            host.disk.recorder.note(LOGIN, path, [secret_files.OURS.name, path, ""])


def prune(machine: Machine) -> None:
    """Forget files that have come and gone, as backups and releases do on a long-lived device."""
    host = machine.host
    for folder in originals.folders(host, machine.layout):
        paths = read(host, [folder]).get(PATH, {}) if len(host.names(folder)) > PRUNE_ABOVE else {}
        for path, saved in paths.items():
            is_needed = saved.was_away or saved.mode or path.endswith(KEY_FILES)
            if not (is_needed or instances.is_marked(host, path)):
                mark = originals.place(folder, BY_HAND, originals.place("", PATH, path))
                host.discard(mark, originals.place(folder, PATH, path))


def leave_root(machine: Machine) -> None:
    """A state that was copied to another root still has the first root's originals in it."""
    host, folder = machine.host, originals.in_state(machine.layout)
    for topic, things in read(host, [folder]).items():
        for name, (value, original) in things.items():
            is_shared = topic == PATH and (value[0] or roots.is_beside(machine.layout.state, name))
            if not (is_shared or topic in (HOME, RESETS) or name == roots.MARKER):
                host.discard(original.removesuffix(".old"), original)


def _bake(host: Host, folder: str, found: Records) -> None:
    """Make what `apply FILE` did a part of the image."""
    for path in found.get(PATH, ()):
        if originals.place("", PATH, path) in found.get(BY_HAND, ()):
            originals.add(host, folder, originals.BAKED_PATH, path)
    for name in sorted(found.get(BY_HAND, ()), reverse=True):  # the one without a name last
        if name == originals.place("", ACCOUNTS):
            originals.save_accounts(host, folder)
        elif name:
            host.discard(folder + name, f"{folder}{name}.old")
        host.discard(originals.place(folder, BY_HAND, name))


def _marks(record: Record) -> list[str]:
    """Two seeds are the same if they share a mark. The default id is none, since many get it."""
    marks = [] if record.instance_id == DEFAULT_ID else [digest(record.instance_id)]
    return [*marks, digest(record.user_data)] if record.user_data else marks
