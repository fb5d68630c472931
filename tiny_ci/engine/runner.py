"""From a run's config to jobs, one for each row that is due; and running a job."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tiny_ci import limits, table
from tiny_ci.config import locate
from tiny_ci.config.problems import ERROR, FAILED_ITEM, WARNING, Problems
from tiny_ci.config.stack import Layer, stack
from tiny_ci.config.values import Config
from tiny_ci.engine import leftovers
from tiny_ci.engine.context import Context
from tiny_ci.engine.entries import Tally, ledger_for
from tiny_ci.engine.machine import Instance
from tiny_ci.engine.run import Run
from tiny_ci.errors import MustWait, Skip, describe
from tiny_ci.host import NOT_RUNNING
from tiny_ci.host.fs.change import Change
from tiny_ci.state import roots
from tiny_ci.state.layout import RUN
from tiny_ci.state.ledger import (
    DONE,
    ENTRY,
    FAILED,
    FAILED_ITEMS,
    NOTE,
    STARTED,
    Entry,
    Key,
    Ledger,
    digest,
)

CHANGED, UNCHANGED, SKIPPED = "changed", "unchanged", "skipped"
NOTHING_CONFIGURED = "nothing is configured"
FREQUENCIES = (table.ALWAYS, table.INSTANCE, table.ONCE)
RESULTS = f"{RUN}/module-results"
# Two entries that the runner keeps: the module as a whole, and the mistakes that `parse` found.
WHOLE, SETTINGS = "", "settings"


class Job(NamedTuple):
    run: Run  # with the config that this module sees
    row: table.Row
    frequency: str
    module: Any
    settings: Any  # None if there is nothing to do
    problems: Problems
    note: Key | None = None  # kept in the ledger once the job has succeeded

    @property
    def ledger(self) -> Ledger:
        return ledger_for(self.run, self.frequency)


class Outcome(NamedTuple):
    name: str
    state: str
    reason: str
    changes: list[Change]
    at_end: Sequence[Callable[[], object]] = ()

    @property
    def heading(self) -> str:
        return f"{self.name}: {self.state}" + (f" ({self.reason})" if self.reason else "")

    def lines(self) -> list[str]:
        changes = (
            f"  skipped {each!r}" if each.skipped else f"  {each!r}" for each in self.changes
        )
        return [self.heading, *changes]


def listed(config: Config, stage: str) -> list[tuple[table.Row, str]]:
    """A stage's rows and their frequencies: the config's own list, or else the table's."""
    if table.LIST_KEYS[stage] not in config:
        return [(row, row.frequency) for row in table.ROWS if row.stage == stage]
    rows = []
    for item in config[table.LIST_KEYS[stage]].items():
        fields = [item["name"], item["frequency"]] if item.is_mapping else item.items()
        name = table.canonical(fields[0].line()) if fields else ""
        if row := table.BY_NAME.get(name):
            frequency = fields[1].choice(FREQUENCIES, row.frequency) if fields[1:] else ""
            rows.append((row, frequency or row.frequency))
        elif name not in table.NOT_SUPPORTED:
            config.problems.warn(item, f"there is no module {name!r}; see `tiny-ci modules --list`")
    return rows


def all_listed(run: Run) -> list[tuple[table.Row, str]]:
    return [each for stage in table.LIST_KEYS for each in listed(run.settings(), stage)]


def name_unlisted_keys(run: Run, keys: Iterable[str], level: str) -> None:
    if run.config.keys().isdisjoint(table.LIST_KEYS.values()):
        return
    rows = [row for row, _ in all_listed(run)]
    if not any(table.RUNS_SCRIPTS in row.traits for row in rows):
        rows = [row for row in rows if table.SAVES_SCRIPT not in row.traits]
    served = {key for row in rows for key in row.keys}
    for key in sorted({key for row in table.ROWS for key in row.keys}.intersection(keys) - served):
        text = f"{key} is ignored: the module lists leave its module out"
        run.machine.report.problem(level, text)


def jobs(run: Run, rows: Iterable[tuple[table.Row, str]]) -> Iterator[Job]:
    """Those that are due. A row's module is imported only when its job is asked for."""
    return (prepare(run, row, frequency) for row, frequency in rows if is_due(run, row, frequency))


def is_due(run: Run, row: table.Row, frequency: str) -> bool:
    is_asked = not run.asked.isdisjoint(row.keys)
    if not run.mode.resumes:
        return is_asked
    if not row.needs_no_key and not any(key in run.config for key in row.keys):
        return False
    if frequency == table.ALWAYS:
        return True
    # With the record lost, running a module on no data would use up its turn.
    is_open = not ledger_for(run, frequency).is_closed(row.name)
    return run.instance.record.whole and (is_open or is_asked)


def prepare(run: Run, row: table.Row, frequency: str) -> Job:
    """Import the row's module, and have it parse its keys."""
    problems, module, settings = Problems(), None, None
    if roots.NEW in run.instance.ledger.notes and run.mode.resumes and row.is_redone:
        run = run._replace(mode=run.mode._replace(new_root=True))
    try:
        __import__(name := f"tiny_ci.modules.{row.file}")
        module = sys.modules[name]
        if run.under_file is not None:
            run = run._replace(config=_file_over_stored(run, run.under_file, row, module))
        settings = module.parse(run.settings(problems), problems)
    except Exception as error:
        problems.error(row.name, describe(error))
    return Job(run, row, frequency, module, settings, problems)


def _file_over_stored(run: Run, stored: Layer, row: table.Row, module: Any) -> Layer:
    """Of the row's own keys, the module sees only the file's and those that its `merge` keeps."""
    own = stack(*(layer for file in run.given for layer in file.layers))
    replaced = {key for keys in table.ONE_SETTING if own.keys() & keys for key in keys}
    stored = {key: value for key, value in stored.items() if key not in replaced}
    others = {key: value for key, value in stored.items() if key not in row.keys}
    from_image = {key: value for key, value in run.machine.system.config.items() if key in own}
    return stack(module.merge(own, stored) if hasattr(module, "merge") else own, others, from_image)


def waits_for(job: Job) -> str:
    """What the job cannot run without: its row's `needs`, a lesser one, or nothing."""
    if not job.row.needs or job.settings is None:
        return ""
    try:
        context = Context(job.run, job.row.name, job.frequency)
        need = not hasattr(job.module, "waits") or job.module.waits(job.settings, context)
    except Exception:
        return ""  # `run` will meet the same trouble, and report it
    return job.row.needs if need is True else need or ""


def execute(job: Job) -> Outcome:
    name, tally, report = job.row.name, Tally(), job.run.machine.report
    how_often = f"with frequency {job.frequency}"
    report.log(f"Running module {name} (tiny_ci.modules.{job.row.file}) {how_often}")
    report.event("start", f"config-{name}", f"running config-{name} {how_often}")
    run, report.module = job.run, name
    if run.mode.resumes and job.frequency != table.ALWAYS:
        if name in table.BUILDS_ON:
            left = leftovers.read(run.machine.host)
            tally.awaits += (
                n for n in table.BUILDS_ON[name].split() if n in left and not left[n].until
            )
        job.ledger.forget_if_reopened(name)
        if job.ledger.is_closed(name):  # it is due for an edited seed, which runs no command
            run = run._replace(mode=run.mode._replace(runs_commands=False))
    if run.mode.new_root:
        _excuse_old_failures(job)
    _report_mistakes(job, tally)
    with run.machine.host.watching() as changes:
        reason = _run_module(job, Context(run, name, job.frequency, tally), tally)
    result = outcome(name, tally, reason, changes)
    _record(job, tally, result)
    report.module = ""
    report.modules_run.add(name)
    if result.state == CHANGED or job.frequency != table.ALWAYS:
        report.keep_details()
    for line in result.lines():
        report.log(line, "INFO")
    verdict = "FAIL: config-{} failed" if tally.failures else "SUCCESS: config-{} ran successfully"
    report.event("finish", f"config-{name}", verdict.format(name))
    return result


def outcome(name: str, tally: Tally, reason: str, changes: list[Change]) -> Outcome:
    if tally.failures:
        return Outcome(name, FAILED, "", changes, tally.at_end)
    if any(not change.skipped for change in changes):
        return Outcome(name, CHANGED, "", changes, tally.at_end)
    reason = reason or next((change.detail for change in changes), "")
    return Outcome(name, SKIPPED if reason else UNCHANGED, reason, changes, tally.at_end)


def _excuse_old_failures(job: Job) -> None:
    """What was wrong before an update must not make the update fail."""
    excused, notes = job.run.machine.report.excused, job.run.instance.ledger.notes
    excused.update(text for topic, text in notes if topic == roots.FAILED_BEFORE)
    mistakes = [text for _, text in locate.lines(job.problems, job.run.documents)]
    if excused.intersection(mistakes):  # the ledger has only a module's first
        excused.update(mistakes)


def _report_mistakes(job: Job, tally: Tally) -> None:
    tally.failures += [text for level, text in job.run.report(job.problems) if level == ERROR]
    if tally.failures and job.frequency != table.ALWAYS and job.run.mode.keeps_failures:
        tally.visited.add(key := (job.row.name, SETTINGS))
        job.ledger.set(ENTRY, key, Entry(FAILED, message=tally.failures[0]))


def _run_module(job: Job, context: Context, tally: Tally) -> str:
    """Returns the reason, if the module was skipped."""
    if job.settings is None:
        return NOTHING_CONFIGURED
    if tally.awaits and table.ACTION in job.row.traits:
        context.warn(f"waits for {tally.awaits[0]}, which the next boot finishes")
        return f"waits for {tally.awaits[0]}"
    # Incomplete user-data leaves a module open. If it has done all that the same settings ask,
    # it must not undo what an administrator has done since.
    is_one_entry = job.run.mode.resumes and job.frequency != table.ALWAYS
    is_one_entry = is_one_entry and not job.row.needs_no_key
    key = job.row.name, WHOLE
    try:
        if is_one_entry and context.is_done(WHOLE, job.settings):
            tally.visited.update(each for each in job.ledger.entries if each[0] == key[0])
            return ""
        with context.host.watching() as changes:
            job.module.run(job.settings, context)
        if (
            is_one_entry
            and not (tally.retry or tally.awaits or tally.until)
            and not _left_out(changes)
        ):
            job.ledger.set(ENTRY, key, Entry(DONE, digest(job.settings)))
    except Skip as reason:
        return str(reason)
    except MustWait as need:
        tally.until = str(need)
    except Exception as error:
        context.fail(WHOLE, error)
    return ""


def _left_out(changes: list[Change]) -> bool:
    return any(change.skipped for change in changes)


def _record(job: Job, tally: Tally, result: Outcome) -> None:
    """Note the result, and give the module its semaphore unless a later boot could do better."""
    run, name, host = job.run, job.row.name, job.run.machine.host
    # `apply` leaves no trace when it changes nothing.
    is_news = result.state in (CHANGED, FAILED) and host.exists(RESULTS)
    if run.mode.keeps_failures or is_news:
        host.append(RESULTS, f"{name} {result.state}\n", 0o644)
    is_whole = not _left_out(result.changes) and result.reason != NOT_RUNNING
    if run.mode.keeps_failures and is_whole and not tally.until:
        _clear_old_failures(job, tally)
    if job.note and run.machine.report.excused.issuperset(tally.failures):
        job.ledger.set(NOTE, job.note, "")
    if not run.mode.resumes:
        return
    is_once = job.frequency != table.ALWAYS
    if is_once and tally.retry and not tally.until:
        job.ledger.count_try(name)
    is_retried = is_once and tally.retry and job.ledger.tries(name) < limits.BOOTS_TO_TRY
    is_open = is_retried or tally.awaits or tally.until
    leftover = leftovers.Leftover(tally.until, tally.missing if is_retried else [])
    leftovers.record(host, name, leftover if is_open else None)
    has_all_data = not run.instance.user_data or run.instance.user_data.complete
    # What an image tree had to leave out is done when that image boots.
    if is_once and not is_open and has_all_data and (is_whole or host.running):
        job.ledger.close(name, result.state)


def _clear_old_failures(job: Job, tally: Tally) -> None:
    """A failed entry that a whole run of its module no longer meets is over."""
    name, ledger = job.row.name, ledger_for(job.run, job.row.frequency)
    has_entries = job.frequency != table.ALWAYS
    whole = ledger.entries.get((name, WHOLE))
    was_cut_off = (name, WHOLE) in tally.visited and whole and whole.state != DONE
    if not was_cut_off and (has_entries or not tally.failures):
        for key, entry in ledger.unfinished().items():
            is_postponed = not entry.digest and entry.state == STARTED
            if key[0] == name and key not in tally.visited and not is_postponed:
                ledger.set(ENTRY, key, Entry(DONE))


def results_of_this_boot(run: Run) -> dict[str, str]:
    return dict(line.partition(" ")[::2] for line in run.machine.host.text(RESULTS).splitlines())


def unfinished(instance: Instance, already: Sequence[str] = ()) -> Iterator[tuple[str, str]]:
    """A warning of each thing that boots have left undone. What a new root lacks is an error."""
    for ledger in (instance.ledger, instance.once_ledger):
        for (topic, _), texts in ledger.notes.items():
            if topic == FAILED_ITEMS:
                yield from ((FAILED_ITEM, text) for text in texts.split("\n"))
        for (module, name), entry in ledger.unfinished().items():
            if entry.message and entry.message not in already:
                # A script that a module saved has that module's name, and is rerun through it.
                rerun = name if name in table.BY_NAME else module
                hint = f"to try again, run `tiny-ci single --name {rerun}`"
                level = ERROR if is_lost(ledger, module, entry) else WARNING
                yield level, f"{entry.message}; {hint}"


def is_lost(ledger: Ledger, module: str, entry: Entry) -> bool:
    """Whether an unfinished entry is one that only this new root lacks."""
    is_redone = module in table.BY_NAME and table.BY_NAME[module].is_redone
    is_old = (roots.FAILED_BEFORE, entry.message) in ledger.notes
    return roots.NEW in ledger.notes and is_redone and not is_old
