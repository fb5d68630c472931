"""Keeping, while one root runs, what the next one will need."""

from __future__ import annotations

from collections.abc import Iterable

from tiny_ci import table
from tiny_ci.boot.new_root import old_logins
from tiny_ci.config.system import KERNEL_URL_FILE
from tiny_ci.engine.context import Context
from tiny_ci.engine.run import Run
from tiny_ci.errors import Failure
from tiny_ci.host import kernel
from tiny_ci.host.accounts import user_db
from tiny_ci.state import cache, device, roots
from tiny_ci.state.ledger import NOTE, digest
from tiny_ci.support import kept
from tiny_ci.support.ssh import host_keys


def prepare(run: Run, is_at_end: bool = True) -> None:
    """`is_at_end` is true after a whole boot or `apply`, and false after an earlier stage."""
    host, layout, ledger = run.machine.host, run.machine.layout, run.instance.ledger
    if is_at_end and run.mode.resumes and roots.NEW in ledger.notes:
        from tiny_ci.boot.new_root import applied_files, entering

        entering.settle(run, any(applied_files.jobs(run, table.FINAL)))
    if not (host.is_dir(run.instance.folder) and roots.can_be_replaced(host, layout)):
        return
    if is_at_end:
        device.facts(host, layout.data, waits=False)
    if roots.NEW in ledger.notes or roots.STALE in ledger.notes:
        return  # a root that is half set up has not got its passwords and keys yet
    if host.privileged:
        _keep_logins(run)
    _copy_kernel_config(run)
    if is_at_end and (ledger.pending or ledger.closing or not run.mode.resumes):
        _note_places(run)
    if not kernel.is_read_only(host, "/etc"):
        old_logins.note(run, is_at_end)


def after_apply(run: Run) -> None:
    host = run.machine.host
    if run.has_instance and not host.dry and roots.can_be_replaced(host, run.machine.layout):
        from tiny_ci.boot.new_root import applied_files

        applied_files.store(run)
        prepare(run)


def _keep_logins(run: Run) -> None:
    """Ids, passwords, host keys and edits, as this root has them now."""
    host, ledger, context = run.machine.host, run.instance.ledger, Context(run, "new root")
    before = cache.load(host, kept.path_in(context)) or {}
    users, groups = (user_db.rows(host, path) for path in (user_db.PASSWD, user_db.GROUP))
    rows = (*users, *user_db.rows(host, user_db.SHADOW))
    files = {path: host.read(path) for path in host_keys.present(host) if host.is_file(path)}
    now = {
        **before,
        "root": ledger.notes.get(roots.CURRENT),
        kept.USERS: {row[0]: row[2] for row in users if row[2:]},
        kept.GROUPS: {row[0]: row[2] for row in groups if row[2:]},
        # The hash, and from /etc/shadow its ages and the account's expiry.
        kept.PASSWORDS: {row[0]: row[1 : 2 if len(row) == 7 else 8] for row in rows if row[1:]},
        kept.HOST_KEYS: {path: raw for path, raw in files.items() if raw},
    }
    if ledger.pending or before.get("stamp") != _stamp(run, before.get("watched", ())):
        from tiny_ci.boot.new_root import edited_logins

        now.update(edited_logins.find(context, ledger))
        now["stamp"] = _stamp(run, now["watched"])
        now[kept.UNDONE] = edited_logins.undone(context, before, now)
    if run.mode.resumes and (back := now.get(kept.UNDONE)):
        context.notice(f"a rollback has brought back: {', '.join(back)}")
    with host.unreported():
        cache.save(host, kept.path_in(context), now)


def _stamp(run: Run, paths: Iterable[str]) -> str:
    """A digest of the watched files, which spares a quiet reboot the search for edits."""
    host, ledger = run.machine.host, run.instance.ledger
    marks: list[object] = [ledger.notes.get(roots.CURRENT)]
    for path in paths:
        try:
            marks.append(host.read(path))
        except (Failure, OSError):  # such as a user's link, which we would not follow
            marks.append(None)
    return digest(marks)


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
