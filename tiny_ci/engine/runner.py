"""Run the rows that are due, and record how each ended."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from tiny_ci import limits, table
from tiny_ci.config.problems import ERROR, WARNING, Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context, digest
from tiny_ci.engine.session import APPLY, BOOT, Session
from tiny_ci.errors import Skip, describe
from tiny_ci.host import NOT_RUNNING
from tiny_ci.host.fs.change import Change
from tiny_ci.state.ledger import DONE, FAILED, TRIED, WAITING, Entry

CHANGED, UNCHANGED, SKIPPED = "changed", "unchanged", "skipped"
FREQUENCIES = (table.ALWAYS, table.INSTANCE, table.ONCE)
SETTINGS = "settings"  # the ledger's entry for mistakes that `parse` found


class Job:
    """A row with its settings read."""

    def __init__(self, row: table.Row, frequency: str, session: Session) -> None:
        self.row, self.frequency, self.problems = row, frequency, Problems()
        self.module: Any = None
        self.settings: Any = None
        try:
            self.module = load(row)
            self.settings = self.module.parse(session.settings(self.problems), self.problems)
        except Exception as error:
            self.problems.error(row.name, describe(error))


class Plan:
    """The rows that are due in a stage. A row's module is imported only when it is come to."""

    def __init__(self, session: Session, group: str) -> None:
        self.session, self.problems = session, Problems()
        rows = listed(session.settings(self.problems), group)
        self._rows = [(row, frequency) for row, frequency in rows if is_awake(row, session.config)]
        self._jobs: dict[tuple[table.Row, str], Job] = {}
        self._has_begun = False

    def __iter__(self) -> Iterator[Job]:
        for entry in self._rows:
            if is_due(self.session, *entry):
                if entry not in self._jobs:
                    self._jobs[entry] = Job(*entry, self.session)
                yield self._jobs[entry]

    def first_to_wait(self, needs: tuple[str, ...] = (table.NETWORK, table.SERVICES)) -> Job | None:
        """The first job that cannot run without one of `needs`."""
        return next((job for job in self if job.row.needs in needs and self._waits(job)), None)

    def begin(self) -> None:
        """Let each module start the slow tools whose answers it will want."""
        if self.session.host.live and not self._has_begun:
            self._has_begun = True
            for job in self:
                self._ask(job, "begin")

    def _waits(self, job: Job) -> bool:
        if hasattr(job.module, "waits"):
            return bool(self._ask(job, "waits"))
        return job.settings is not None

    def _ask(self, job: Job, function: str) -> object:
        if job.settings is None or not hasattr(job.module, function):
            return None
        try:
            context = Context(self.session, job.row.name, job.frequency)
            return getattr(job.module, function)(job.settings, context)
        except Exception:
            return None  # `run` will meet the same trouble, and report it


class Outcome:
    def __init__(self, name: str, state: str, reason: str, changes: list[Change]) -> None:
        self.name, self.state, self.reason, self.changes = name, state, reason, changes

    def __repr__(self) -> str:
        return f"{self.name}: {self.state}" + (f" ({self.reason})" if self.reason else "")

    def lines(self) -> list[str]:
        return [repr(self), *(f"  {'skipped ' * c.skipped}{c!r}" for c in self.changes)]


def load(row: table.Row) -> Any:
    name = f"tiny_ci.modules.{row.file}"
    __import__(name)
    return sys.modules[name]


def is_awake(row: table.Row, config: dict[str, Any]) -> bool:
    return row.needs_no_key or any(key in config for key in row.keys)


def listed(config: Config, group: str) -> list[tuple[table.Row, str]]:
    """A stage's rows and their frequencies: the config's own list, or else the table's."""
    given = config[table.LIST_KEYS[group]]
    if table.LIST_KEYS[group] not in config:
        return [(row, row.frequency) for row in table.ROWS if row.stage == group]
    rows = []
    for item in given.items():
        fields = [item["name"], item["frequency"]] if item.is_mapping else item.items()
        name = table.canonical(fields[0].line()) if fields else ""
        if row := table.BY_NAME.get(name):
            frequency = fields[1].choice(FREQUENCIES, row.frequency) if fields[1:] else ""
            rows.append((row, frequency or row.frequency))
        elif name not in table.NOT_SUPPORTED:
            config.problems.warn(item, f"there is no module {name!r}; see `tiny-ci modules --list`")
    return rows


def is_due(session: Session, row: table.Row, frequency: str) -> bool:
    if frequency == table.ALWAYS:
        return True
    # With the record lost, running a module on no data would use up its turn.
    finished = session.ledger(once=frequency == table.ONCE).is_finished(row.name)
    return session.record.whole and (not finished or not session.changed_keys.isdisjoint(row.keys))


def run(session: Session, job: Job) -> Outcome:
    name, report, host = job.row.name, session.report, session.host
    context = Context(session, name, job.frequency)
    report.log(
        f"Running module {name} (tiny_ci.modules.{job.row.file}) with frequency {job.frequency}"
    )
    report.event("start", f"config-{name}", f"running config-{name} with frequency {job.frequency}")
    first_change = len(host.changes)
    again = _reopen(context, job.row)
    mistakes = [text for level, text in session.tell(job.problems) if level == ERROR]
    if mistakes:
        context.failures += mistakes
        context.visited.add((name, SETTINGS))
        context.note(SETTINGS, Entry(FAILED, detail=mistakes[0]))
    else:
        context.settle(SETTINGS)
    reason = "nothing is configured" if job.settings is None else _run_module(job, context)
    outcome = _outcome(context, reason, host.changes[first_change:])
    if again and (name, "") not in context.visited:
        _forget_old_failures(context, job.row, outcome)
    _end(context, outcome)
    session.results[name] = outcome.state
    for line in outcome.lines():
        report.log(line, "INFO")
    verdict = "FAIL" if context.failures else "SUCCESS"
    ending = "failed" if context.failures else "ran successfully"
    report.event("finish", f"config-{name}", f"{verdict}: config-{name} {ending}")
    return outcome


def _reopen(context: Context, row: table.Row) -> bool:
    """Whether this run takes the place of an earlier one: by hand, or for an edited seed."""
    if not context.resuming:
        return context.cause != APPLY and row.frequency != table.ALWAYS
    context.ledger.reopen(context.name)
    is_edited = context.ledger.is_finished(context.name)
    context.run_commands = context.run_commands and not is_edited
    return is_edited


def _forget_old_failures(context: Context, row: table.Row, outcome: Outcome) -> None:
    """Of entries that are no longer asked for, or that a run which keeps no record has done."""
    ledger = context.session.ledger(once=row.frequency == table.ONCE)
    is_whole = not context.failures and not _left_out(outcome.changes)
    did_all = context.frequency == table.ALWAYS and is_whole
    for module, name, entry in ledger.unfinished():
        is_failure = module == row.name and entry.detail and entry.state != WAITING
        if is_failure and (did_all or (module, name) not in context.visited):
            ledger.set(module, name, Entry(DONE))


def _run_module(job: Job, context: Context) -> str:
    """The reason, if the module was skipped."""
    # A module can be left open by user-data that came incomplete. If it then did all that the
    # same settings ask, it must not undo what an administrator has done since.
    mark = digest(job.settings) if context.resuming and not job.row.needs_no_key else ""
    if mark and context.is_done("", job.settings):
        context.visited.add((context.name, ""))
        return ""
    first_change = len(context.host.changes)
    try:
        job.module.run(job.settings, context)
    except Skip as reason:
        context.settle("")
        return str(reason)
    except Exception as error:
        context.fail("", error)
        return ""
    context.settle("")
    if mark and not context.retry and not _left_out(context.host.changes[first_change:]):
        context.note("", Entry(DONE, mark))
    return ""


def _left_out(changes: list[Change]) -> bool:
    return any(change.skipped for change in changes)


def _outcome(context: Context, reason: str, changes: list[Change]) -> Outcome:
    if context.failures:
        return Outcome(context.name, FAILED, "", changes)
    if any(not change.skipped for change in changes):
        return Outcome(context.name, CHANGED, "", changes)
    reason = reason or next((change.detail for change in changes), "")
    return Outcome(context.name, SKIPPED if reason else UNCHANGED, reason, changes)


def _end(context: Context, outcome: Outcome) -> None:
    """Give the module its semaphore, unless a later boot could do better."""
    if context.cause != BOOT or context.frequency == table.ALWAYS:
        return
    ledger, intake = context.ledger, context.session.intake or {}
    if context.retry:
        ledger.set(context.name, "", Entry(TRIED))
    out_of_tries = ledger.tries.get(context.name, 0) >= limits.BOOTS_TO_TRY
    # What an image tree had to leave out is done when that image boots.
    left_out = not context.host.running and (
        _left_out(outcome.changes) or outcome.reason == NOT_RUNNING
    )
    if (out_of_tries or not context.retry) and intake.get("complete", True) and not left_out:
        ledger.close(context.name, outcome.state)


def tell_unfinished(session: Session, already: Iterable[str]) -> None:
    """Warn of what earlier boots left undone."""
    told = set(already)
    for once in (False, True):
        for module, name, entry in session.ledger(once).unfinished():
            if entry.detail and entry.detail not in told:
                rerun = "runcmd" if name == "runcmd" else module
                hint = f"to try again, run `tiny-ci single --name {rerun}`"
                session.report.problem(WARNING, f"{entry.detail}; {hint}")
