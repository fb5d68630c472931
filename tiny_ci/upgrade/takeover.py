"""Working out what a predecessor did, by going through the stored config as a dry run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tiny_ci import table
from tiny_ci.config.stack import Layer
from tiny_ci.engine import runner, usercode
from tiny_ci.engine.context import Context, Items
from tiny_ci.engine.machine import Instance, Machine
from tiny_ci.engine.run import Mode, Run, new_run
from tiny_ci.host import Host
from tiny_ci.record import UserData
from tiny_ci.state import instances
from tiny_ci.state.ledger import (
    CONSUME,
    DONE,
    ENTRY,
    NOTE,
    SUCCEEDED,
    UNKNOWN,
    UPGRADE,
    Entry,
    Ledger,
    digest,
)  # fmt: skip
from tiny_ci.state.report import Report
from tiny_ci.support import logins
from tiny_ci.userdata.reading import USER, Reader

if TYPE_CHECKING:
    from tiny_ci.engine.context import Action, Wanted

REHEARSAL = Mode(resumes=False, saves_commands=False, makes_host_keys=False, changes_power=False)
WANTED = "wanted"  # the state of an entry that the dry run came to


def from_format_1(machine: Machine, known: Instance) -> Instance:
    """Give the entries their digests, so that an edit of the seed is still told from no edit."""
    ledger = known.ledger
    found = _rehearse(machine, known) if known.user_data else None
    for key, wanted in found.entries.items() if found else ():
        last = ledger.entries.get(key)
        if last and last.digest == UNKNOWN and wanted.state == WANTED:
            ledger.set(ENTRY, key, last._replace(digest=wanted.digest))
            if last.state == DONE and wanted.message == SUCCEEDED:
                ledger.set(NOTE, (SUCCEEDED, wanted.digest), "")
    return _finish(machine, known, found, "done")


def from_cloud_init(machine: Machine, known: Instance) -> Instance:
    """An instance that cloud-init finished is finished, whatever we would make of its seed."""
    host, ledger = machine.host, known.ledger
    last_rows = table.ROWS[table.ROWS.index(table.having(table.RUNS_SCRIPTS)[0]) + 1 :]
    # cloud-init removes these two files at each boot, and a boot can be cut short.
    ends = (f"{known.folder}/boot-finished", f"{machine.layout.data}/result.json")
    if not any(map(host.exists, ends)) and not any(ledger.is_closed(row.name) for row in last_rows):
        return known
    known = known._replace(user_data=as_cloud_init_read_it(host, known.folder))
    found = _rehearse(machine, known)
    for key, wanted in found.entries.items():
        if wanted.state == WANTED:
            ledger.set(ENTRY, key, Entry(DONE, wanted.digest))
            if wanted.message == SUCCEEDED:
                ledger.set(NOTE, (SUCCEEDED, wanted.digest), "")
    for name in (CONSUME, *(row.name for row in table.ROWS if row.frequency == table.INSTANCE)):
        if not ledger.is_closed(name):
            ledger.close(name, "skipped")
    instances.save_user_data(host, known.folder, known.user_data or UserData([], []))
    return _finish(machine, known, found, "taken over")


def _finish(machine: Machine, known: Instance, found: Ledger | None, how: str) -> Instance:
    for key, value in found.notes.items() if found else ():
        if key[0] == logins.TOPIC:
            known.ledger.set(NOTE, key, value)
    try:
        known.ledger.commit()  # the semaphores first: the next boot comes here until the note
        known.ledger.set_now(NOTE, (UPGRADE, ""), how)
    except OSError:
        known.ledger.set(NOTE, (UPGRADE, ""), how)  # the stage's own commit reports the trouble
    return known


def as_cloud_init_read_it(host: Host, folder: str) -> UserData:
    """From its own merged copies, which leave out what it ignored and hold what it included."""
    layers: list[Layer] = []
    documents = []
    for name in instances.CONFIG_FILES.values():
        raw = instances.read(host, f"{folder}/{name}")
        if raw or not layers:
            found = Reader(host, dict).read_file(name, raw)
            layers += found.layers
            documents += found.documents or []
    boothooks = [f"{folder}/boothooks/{name}" for name in host.names(f"{folder}/boothooks")]
    handled = [USER] if host.names(f"{folder}/handlers", "part-handler") else []
    return UserData(layers, [], documents, boothooks=boothooks, handled=handled)


def _rehearse(machine: Machine, known: Instance) -> Ledger:
    """A ledger with each entry that the stored config asks for, and the logins that it gives."""
    return rehearse(machine, known, table.ROWS).instance.ledger


def rehearse(machine: Machine, known: Instance, rows: Sequence[table.Row]) -> Run:
    """The dry run of these rows. Its ledger has as made only what they would make."""
    host = Host(machine.host.root, dry=True)
    host.early = machine.host.early
    (report := Report(host)).close()  # it says nothing
    dry = machine._replace(host=host, report=report)
    run = new_run(dry, dry.instance(known.record)._replace(user_data=known.user_data), REHEARSAL)
    ledger = run.instance.ledger
    for key in [key for key in ledger.made if key[0] != logins.ACCOUNT.name]:
        del ledger.made[key]
    for row in rows:
        is_awake = row.needs_no_key or not run.config.keys().isdisjoint(row.keys)
        if is_awake and row.frequency == table.INSTANCE:
            job = runner.prepare(run, row, row.frequency)
            try:
                if job.settings is not None:
                    ledger.entries[row.name, runner.WHOLE] = Entry(WANTED, digest(job.settings))
                    job.module.run(job.settings, _Rehearsal(run, row.name, row.frequency))
            except Exception:
                continue  # its remaining entries are known by their names alone
    return run


class _Rehearsal(Context):
    """Notes each entry, and does only those that give a login."""

    def attempt(
        self,
        entry: str,
        action: Action[Wanted],
        wanted: Wanted,
        witness: Action[Wanted] | None = None,
    ) -> bool:
        if table.LOGINS in table.BY_NAME[self.name].traits:
            super().attempt(entry, action, wanted)
        return self._note(entry, wanted, "")

    def once(self, entry: str, action: Action[Wanted], wanted: Wanted) -> None:
        self._note(entry, wanted, SUCCEEDED)

    def run_command(
        self, entry: str, argv: Sequence[str], env: dict[str, str] | None = None
    ) -> bool:
        return self._note(entry, usercode.from_argv(self.host, argv, {}).text, SUCCEEDED)

    def run_script(
        self, entry: str, text: str, prefix: Sequence[str] | None = None, items: Items | None = None
    ) -> bool:
        return self._note(entry, text, SUCCEEDED)

    def _note(self, entry: str, wanted: object, topic: str) -> bool:
        self._ledger.entries[self.name, entry] = Entry(WANTED, digest(wanted), topic)
        return True
