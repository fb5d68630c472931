"""Recording what a predecessor did, as far as its stored config and its semaphores tell."""

from __future__ import annotations

import pickletools
from collections.abc import Iterator
from contextlib import suppress

from tiny_ci import table
from tiny_ci.config.stack import Layer
from tiny_ci.engine.machine import Instance, Machine
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.host.accounts import user_db
from tiny_ci.record import UserData
from tiny_ci.state import instances
from tiny_ci.state.ledger import CONSUME, DONE, ENTRY, NOTE, UNKNOWN, UPGRADE, Entry, Ledger
from tiny_ci.support import logins
from tiny_ci.support.ssh import authorized_keys
from tiny_ci.upgrade.rehearsal import rehearse
from tiny_ci.userdata.reading import USER, Reader

# What runs on every boot has no entries, and matters only if it can run the user's code.
ROWS = [row for row in table.ROWS if row.frequency != table.ALWAYS or row.needs]


def from_format_1(machine: Machine, known: Instance) -> Instance:
    """Give the entries their digests, so that an edit of the seed is still told from no edit."""
    ledger = known.ledger
    for thing in _removed_logins(machine.host, ledger):
        ledger.set(NOTE, (logins.TOPIC, thing), logins.UNKNOWN)
    if known.user_data:
        _record_work(machine, known)
        for key, entry in list(ledger.entries.items()):
            if entry.digest == UNKNOWN:  # the stored config does not ask for it
                ledger.set(ENTRY, key, entry._replace(digest="other"))
    return _finish(known, "done")


def from_cloud_init(machine: Machine, known: Instance) -> Instance:
    """An instance that cloud-init finished is finished, whatever we would make of its seed."""
    host, ledger = machine.host, known.ledger
    user_data = as_cloud_init_read_it(host, known.folder)
    last_rows = table.ROWS[table.ROWS.index(table.having(table.RUNS_SCRIPTS)[0]) + 1 :]
    # cloud-init removes these two files at each boot, and a boot can be cut short.
    ends = (f"{known.folder}/boot-finished", f"{machine.layout.data}/result.json")
    if any(map(host.exists, ends)) or any(ledger.is_closed(row.name) for row in last_rows):
        for name in (CONSUME, *(row.name for row in table.ROWS if row.frequency == table.INSTANCE)):
            if not ledger.is_closed(name):
                ledger.close(name, "skipped")
        instances.save_user_data(host, known.folder, user_data)
        known = known._replace(user_data=user_data)
    texts = sorted(pickled_strings(host, known.folder))
    keys = [t for t in texts if t.strip() and all(map(authorized_keys.parse_line, t.splitlines()))]
    record = known.record.but(public_keys=keys)
    _record_work(machine, known._replace(record=record, user_data=user_data))
    return _finish(known, "taken over")


def _record_work(machine: Machine, known: Instance) -> None:
    ledger = known.ledger
    troubled = {module for module, _ in ledger.unfinished()}
    for key, mark, notes in rehearse(machine, known, ROWS)[1]:
        row, last = table.BY_NAME[key[0]], ledger.entries.get(key)
        # cloud-init kept no entries, only the module's semaphore.
        semaphores = known.once_ledger if row.frequency == table.ONCE else ledger
        has_run = row.frequency == table.ALWAYS or semaphores.is_closed(row.name)
        is_done = last.state == DONE if last else has_run and row.name not in troubled
        if last and last.digest == UNKNOWN:
            ledger.set(ENTRY, key, last._replace(digest=mark))
        elif not last and is_done and row.frequency == table.INSTANCE:
            ledger.set(ENTRY, key, Entry(DONE, mark))
        for note, value in notes.items() if is_done else ():
            ledger.set(NOTE, note, value)


def _removed_logins(host: Host, ledger: Ledger) -> Iterator[str]:
    """The logins that were made and are gone. `apply` made some that the stored config lacks."""
    failed = {word for _, entry in ledger.unfinished() for word in entry.split()}
    for kind, name in ledger.made:
        if kind == logins.ACCOUNT.name and name not in failed and not user_db.find(host, name):
            yield f"account {name}"
    keys = [text.rpartition(" ") for kind, text in ledger.made if kind == authorized_keys.KEY.name]
    for account in user_db.accounts(host) if keys else ():
        with suppress(OSError, Failure):
            own = authorized_keys.path_for(host, account)
            for path, _, blob in keys if account.name not in failed else ():
                if path == own and blob not in host.text(path):
                    yield authorized_keys.name_of(blob, account.name)


def _finish(known: Instance, how: str) -> Instance:
    try:
        known.ledger.commit()  # the semaphores first: the next boot comes here until the note
        known.ledger.set_now(NOTE, (UPGRADE, ""), how)
    except OSError:
        known.ledger.set(NOTE, (UPGRADE, ""), how)  # the stage's own commit reports the trouble
    return known


def as_cloud_init_read_it(host: Host, folder: str) -> UserData:
    """Read cloud-init's merged copies, which lack what it ignored and hold what it included."""
    layers: list[Layer] = []
    documents = []
    for name in instances.CONFIG_FILES.values():
        raw = instances.read(host, f"{folder}/{name}")
        if raw or not layers:
            found = Reader(host, dict).read_file(name, raw)
            layers += found.layers
            documents += found.documents or []
    boothooks = [f"{folder}/boothooks/{name}" for name in host.names(f"{folder}/boothooks")]
    # It wrote each one just before it ran it.
    boothooks.sort(key=lambda path: info.st_mtime_ns if (info := host.stat(path)) else 0)
    handled = [USER] if host.names(f"{folder}/handlers", "part-handler") else []
    return UserData(layers, [], documents, boothooks=boothooks, handled=handled)


def pickled_strings(host: Host, folder: str) -> set[str]:
    """The texts in cloud-init's cache, which holds the meta-data. It is scanned, never loaded."""
    with suppress(ValueError):
        steps = pickletools.genops(instances.read(host, f"{folder}/obj.pkl"))
        return {argument for _, argument, _ in steps if isinstance(argument, str)}
    return set()
