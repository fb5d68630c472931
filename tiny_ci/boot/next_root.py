"""Keeping, while one root runs, what the next one will need."""

from __future__ import annotations

from tiny_ci import table
from tiny_ci.boot import old_logins
from tiny_ci.config.system import KERNEL_URL_FILE
from tiny_ci.engine.context import Context
from tiny_ci.engine.run import Run
from tiny_ci.errors import Failure
from tiny_ci.host import kernel
from tiny_ci.state import device, roots
from tiny_ci.state.ledger import NOTE
from tiny_ci.support import kept


def prepare(run: Run, is_at_end: bool = True) -> None:
    """`is_at_end` of a boot or of `apply`, and not of an earlier stage."""
    host, layout, ledger = run.machine.host, run.machine.layout, run.instance.ledger
    if is_at_end and run.mode.resumes and roots.NEW in ledger.notes:
        from tiny_ci.boot import applied_files, new_root

        new_root.settle(run, any(applied_files.jobs(run, table.FINAL)))
    if not (host.is_dir(run.instance.folder) and roots.can_be_replaced(host, layout)):
        return
    if is_at_end:
        device.facts(host, layout.data, waits=False)
    if roots.NEW in ledger.notes or roots.STALE in ledger.notes:
        return  # a root that is half set up has not got its passwords and keys yet
    kept.update(Context(run, "new root"))
    _copy_kernel_config(run)
    if is_at_end and (ledger.pending or ledger.closing or not run.mode.resumes):
        _note_places(run)
    if not kernel.is_read_only(host, "/etc/cloud"):
        old_logins.note(run, is_at_end)


def _copy_kernel_config(run: Run) -> None:
    host, _, system, layout, _ = run.machine
    with host.unreported():
        if config := host.read(f"{system.conf_d}/{KERNEL_URL_FILE}"):
            host.write(f"{layout.data}/{KERNEL_URL_FILE}", config, 0o600)
        else:
            host.remove(f"{layout.data}/{KERNEL_URL_FILE}")


def _note_places(run: Run) -> None:
    """An update may move a folder to the data partition, where our files have then never been."""
    from tiny_ci.support import secret_files
    from tiny_ci.support.ssh import authorized_keys

    host, layout, ledger = run.machine.host, run.machine.layout, run.instance.ledger
    files = (secret_files.OPEN.name, secret_files.SHARED.name)
    paths = {path for kind, path in ledger.made if kind in files}
    paths |= {s.rpartition(" ")[0] for kind, s in ledger.made if kind == authorized_keys.KEY.name}
    if kernel.is_in_memory(host, roots.MARKER):
        ledger.set(NOTE, roots.DEVICE, str(roots.device_of(host, "/")))
    for path in sorted(paths):
        try:
            is_on_root = not roots.has_survived(host, layout, ledger, path)
        except (Failure, OSError):  # such as a user's link, which we would not follow
            is_on_root = False
        ledger.set(NOTE, (roots.ON_ROOT, path), "yes" if is_on_root else None)
