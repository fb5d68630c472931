"""What `apply` gave an instance is stored, so that a new root gets it too."""

from __future__ import annotations

from collections.abc import Iterator

from tiny_ci import table
from tiny_ci.config.problems import ERROR
from tiny_ci.config.stack import stack
from tiny_ci.engine import runner
from tiny_ci.engine.run import Mode, Run, new_run
from tiny_ci.record import UserData
from tiny_ci.state import cache, roots
from tiny_ci.state.ledger import NOTE
from tiny_ci.support import user_entries

REPLAY = Mode(
    resumes=False, unattended=False, keeps_failures=False, prunes=False, makes_host_keys=False,
    changes_power=False, erases=False, locks_passwords=False, new_root=True,
)  # fmt: skip
ROWS = [row for row in table.ROWS if row.is_redone and row.keys]


def over_stored(stored: Run, given: UserData) -> Run:
    """The run in which a file's keys wake their modules."""
    keys, under_file = frozenset(stack(*given.layers)), stored.config
    if stored.has_instance or "users" not in keys:
        under_file = stack(user_entries.instance_default(stored.settings()), stored.config)
    run = new_run(stored.machine, stored.instance, stored.mode, [given])
    return run._replace(asked=keys, under_file=under_file, scripts=given.scripts)


def store(run: Run) -> None:
    """Keep the FILE that `apply` was given or, without one, what the datasource said."""
    (host, report, *_), ledger = run.machine, run.instance.ledger
    given, files = run.given[0] if run.given else run.instance.user_data, _stored(run)
    known = run.machine.known and run.machine.known.user_data
    if not given or not _rows(given) or (not files and known and known.layers == given.layers):
        return
    for level, text in report.problems:
        if level == ERROR:
            ledger.set(NOTE, (roots.FAILED_BEFORE, text), "")
    same = [name for name, file in files.items() if file.layers == given.layers]
    if same and same == list(files)[-1:]:
        return
    name = f"{int(max(files, default='0').partition('.')[0]) + 1:06}.json"
    with host.unreported():
        cache.save(host, _path(run, name), given._replace(scripts=())._asdict())
        for old in same:
            host.remove(_path(run, old))
    for row in _rows(given):
        ledger.set(NOTE, (roots.REPLAYED, f"{name} {row.name}"), "")


def jobs(run: Run, stage: str) -> Iterator[runner.Job]:
    """The last stage goes through them all, so that each file has its last word in turn."""
    stages = list(table.LIST_KEYS) if stage == table.FINAL else [stage]
    for name, given in _stored(run).items():
        replay = over_stored(run._replace(mode=REPLAY), given)
        for row, frequency in (e for s in stages for e in runner.listed(run.settings(), s)):
            note = (roots.REPLAYED, f"{name} {row.name}")
            if row in _rows(given) and note not in run.instance.ledger.notes:
                job = runner.prepare(replay, row, frequency)
                yield job._replace(note=note) if stage == table.FINAL else job


def _rows(given: UserData) -> list[table.Row]:
    keys = {key for layer in given.layers for key in layer}
    return [row for row in ROWS if keys.intersection(row.keys)]


def _path(run: Run, name: str = "") -> str:
    return f"{run.instance.folder}/{roots.APPLIED_FILES}/{name}"


def _stored(run: Run) -> dict[str, UserData]:
    host = run.machine.host
    names = (name for name in host.names(_path(run)) if name.removesuffix(".json").isdecimal())
    files = {name: cache.load_as(UserData, host, _path(run, name)) for name in names}
    return {name: file for name, file in files.items() if file}
