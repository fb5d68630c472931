"""Keeping, while one root runs, what the next one will need."""

from __future__ import annotations

from tiny_ci import table
from tiny_ci.boot import old_logins
from tiny_ci.engine.context import Context
from tiny_ci.engine.run import Run
from tiny_ci.host import kernel
from tiny_ci.state import device, roots
from tiny_ci.support import kept


def prepare(run: Run, is_at_end: bool = True) -> None:
    """`is_at_end` of a boot or of `apply`, and not of an earlier stage."""
    host, notes = run.machine.host, run.instance.ledger.notes
    if is_at_end and run.mode.resumes and roots.NEW in notes:
        from tiny_ci.boot import applied_files, new_root

        new_root.settle(run, any(applied_files.jobs(run, table.FINAL)))
    if is_at_end and roots.can_be_replaced(host, run.machine.layout):
        device.facts(host, run.machine.layout.data, waits=False)
    # A root that is half set up has not got its passwords and keys yet.
    is_half_done = roots.NEW in notes or roots.STALE in notes
    if is_half_done or not host.is_dir(run.instance.folder):
        return
    if roots.can_be_replaced(host, run.machine.layout):
        kept.update(Context(run, "new root"))
        if not kernel.is_read_only(host, "/etc/cloud"):
            old_logins.note(run, is_at_end)
