"""`tiny_ci: {reapply: true}`: follow a seed that was edited under the same instance id."""

from __future__ import annotations

from tiny_ci import limits, table
from tiny_ci.config.problems import NOTICE
from tiny_ci.engine.run import Run
from tiny_ci.state import cache
from tiny_ci.state.ledger import digest

APPLIED = "applied.json"
SCRIPTS = "scripts"  # stands among the keys for the user-data's scripts


def changed_keys(run: Run) -> frozenset[str]:
    """The keys that differ from when the seed was last applied, less the actions."""
    applied = cache.load(run.machine.host, _path(run)) if _is_on(run) else None
    if not applied or applied["seed"] == _seed(run) or not _is_readable(run):
        return frozenset()
    before, now = applied["keys"], _keys(run)
    changed = {key for key in {*before, *now} if before.get(key) != now.get(key)}
    rows = table.having(table.ACTION)
    actions = {SCRIPTS, *(key for row in rows for key in row.keys)}
    # A new key wakes its module as on a first boot, but the turn of the scripts is over.
    first_use = {key for row in rows if table.SAVES_SCRIPT not in row.traits for key in row.keys}
    if commands := sorted(changed & actions - (first_use - before.keys())):
        text = f"reapply runs no command, but the seed's {' and '.join(commands)} changed"
        run.machine.report.problem(NOTICE, f"{text}; use `tiny-ci apply` or a new instance id")
    return frozenset(changed - actions)


def remember(run: Run) -> None:
    """Take the seed as applied, unless the next boot has something of it to try again."""
    if not _is_on(run):
        return
    ledger, applied = run.instance.ledger, cache.load(run.machine.host, _path(run))
    retrying = any(
        ledger.will_retry(row.name) and ledger.tries(row.name) < limits.BOOTS_TO_TRY
        for row in table.ROWS
    )
    if not applied or (applied["seed"] != _seed(run) and not retrying and _is_readable(run)):
        cache.save(run.machine.host, _path(run), {"seed": _seed(run), "keys": _keys(run)})


def _is_on(run: Run) -> bool:
    return (
        bool(run.machine.system.config.get("tiny_ci"))
        and run.settings()["tiny_ci"]["reapply"].flag()
    )


def _path(run: Run) -> str:
    return f"{run.instance.folder}/{APPLIED}"


def _is_readable(run: Run) -> bool:
    """A slip that makes the whole file unreadable must not count as removing every key."""
    user_data = run.instance.user_data
    return bool(user_data and (any(user_data.layers[:1]) or not user_data.problems))


def _seed(run: Run) -> str:
    record = run.instance.record
    return digest((record.user_data, record.vendor_data, record.public_keys))


def _keys(run: Run) -> dict[str, str]:
    from tiny_ci.support import user_entries

    host, folder = run.machine.host, f"{run.instance.folder}/scripts"
    saved = [row.name for row in table.having(table.SAVES_SCRIPT)]
    paths = (f"{folder}/{name}" for name in host.names(folder) if name not in saved)
    values = {
        **run.config,
        **user_entries.with_their_owner(run.settings(), run.instance.record.public_keys),
        SCRIPTS: [host.read(path) for path in paths if host.is_file(path)],
    }
    return {key: digest(value) for key, value in values.items()}
