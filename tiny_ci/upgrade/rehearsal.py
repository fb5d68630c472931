"""Going through a stored config as a dry run, to learn which entries and logins it gives."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from tiny_ci import table
from tiny_ci.engine import runner, usercode
from tiny_ci.engine.context import Context, Items
from tiny_ci.engine.entries import Tally
from tiny_ci.engine.machine import Instance, Machine
from tiny_ci.engine.run import Mode, Run, new_run, reader_for
from tiny_ci.host import Host
from tiny_ci.state.ledger import SUCCEEDED, Key, digest
from tiny_ci.state.report import Report
from tiny_ci.support import logins
from tiny_ci.userdata.reading import Reader

if TYPE_CHECKING:
    from tiny_ci.engine.context import Action, Wanted

REHEARSAL = Mode(resumes=False, saves_commands=False, makes_host_keys=False, changes_power=False)


class Step(NamedTuple):
    """An entry that the dry run came to."""

    key: Key
    digest: str
    notes: dict[Key, str]  # what doing it would have noted


def dry_copy(machine: Machine) -> Machine:
    """The same machine, on which nothing is changed and problems are only gathered."""
    host = Host(machine.host.root, dry=True)
    report = Report(host)
    host.early, report.is_quiet = machine.host.early, True
    return machine._replace(host=host, report=report)


def offline_reader(machine: Machine, instance: Instance) -> Reader:
    reader = reader_for(new_run(machine, instance, Mode()))
    reader.folder = ""  # so that nothing is downloaded
    return reader


def rehearse(
    machine: Machine, known: Instance, rows: Sequence[table.Row], doing: str = table.LOGINS
) -> tuple[Run, list[Step]]:
    """Only rows with the trait `doing` act, and the run's ledger lists what they would make."""
    dry = dry_copy(machine)
    dry.report.close()  # modules print nothing either
    run = new_run(dry, dry.instance(known.record)._replace(user_data=known.user_data), REHEARSAL)
    ledger, tally = run.instance.ledger, _Steps(doing)
    for key in [key for key in ledger.made if key[0] != logins.ACCOUNT.name]:
        del ledger.made[key]
    for row in rows:
        if row.needs_no_key or not run.config.keys().isdisjoint(row.keys):
            job = runner.prepare(run, row, row.frequency)
            with suppress(Exception):  # its remaining entries stay unknown
                if job.settings is not None:
                    tally.steps.append(Step((row.name, runner.WHOLE), digest(job.settings), {}))
                    job.module.run(job.settings, _Rehearsal(run, row.name, row.frequency, tally))
    return run, tally.steps


class _Steps(Tally):
    def __init__(self, doing: str) -> None:
        super().__init__()
        self.doing = doing
        self.steps: list[Step] = []
        self.notes: dict[Key, str] = {}  # since the last step


class _Rehearsal(Context):
    """Notes each entry, and does only those that give a login, or those that write a secret."""

    _tally: _Steps

    def attempt(
        self,
        entry: str,
        action: Action[Wanted],
        wanted: Wanted,
        witness: Action[Wanted] | None = None,
    ) -> bool:
        traits = table.BY_NAME[self.name].traits
        if self._tally.doing in traits:
            super().attempt(entry, action, wanted)
        if table.IMPORTS_KEYS in traits:
            self.remember(logins.TOPIC, entry, logins.UNKNOWN)
        return self._step(entry, wanted, is_action=False)

    def remember(self, topic: str, name: str, value: str | None) -> None:
        super().remember(topic, name, value)
        if topic == logins.TOPIC and value:
            self._tally.notes[topic, name] = value

    def once(self, entry: str, action: Action[Wanted], wanted: Wanted) -> None:
        self._step(entry, wanted)

    def run_command(
        self, entry: str, argv: Sequence[str], env: dict[str, str] | None = None
    ) -> bool:
        return self._step(entry, usercode.from_argv(self.host, argv, {}).text)

    def run_script(
        self, entry: str, text: str, prefix: Sequence[str] | None = None, items: Items | None = None
    ) -> bool:
        return self._step(entry, text)

    def _step(self, entry: str, wanted: object, is_action: bool = True) -> bool:
        notes, self._tally.notes = self._tally.notes, {}
        if is_action:
            notes[SUCCEEDED, digest(wanted)] = ""
        self._tally.steps.append(Step((self.name, entry), digest(wanted), notes))
        return True
