"""What an edit of a known instance's user-data or vendor-data ends."""

from __future__ import annotations

from tiny_ci import table
from tiny_ci.config.problems import ERROR
from tiny_ci.engine import runner
from tiny_ci.engine.run import Run


def retire(run: Run) -> None:
    """`run` has the data as it was. The edited data saves its own scripts when it is read."""
    _, old, folder, ledger, _ = run.instance
    follows = run.settings()["tiny_ci"]["reapply"].flag()
    if _is_set_up(run) and not follows:  # a module that had no key has had its turn too
        for row in table.ROWS:
            has_keys = row.needs_no_key or any(key in run.config for key in row.keys)
            if row.frequency == table.INSTANCE and not (has_keys or ledger.is_closed(row.name)):
                ledger.close(row.name, runner.SKIPPED)
        ledger.commit()
    for path in ((old and old.paths) or {}).values():
        run.machine.host.remove(path)
    is_rerun = (table.BY_NAME["scripts_user"], table.ALWAYS) in runner.all_listed(run)
    if is_rerun or not follows:  # `reapply` takes up no command
        ledger.reopen("runcmd")  # it only saves its script
        run.machine.host.remove(f"{folder}/scripts/runcmd")


def _is_set_up(run: Run) -> bool:
    """Whether a cloud's instance has had a whole boot, with data that was whole and sound."""
    record, old, _, ledger, _ = run.instance
    if not (record.is_cloud and old and old.complete) or record.missing:
        return False
    if any(level == ERROR for level, _ in old.problems):
        return False
    return ledger.is_closed("scripts_user")
