"""Changing the account files, directly or through a tool, under the lock that the tools share."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tiny_ci.errors import Skip, Transient
from tiny_ci.host import Host
from tiny_ci.host.accounts import account_tools, user_db
from tiny_ci.host.fs.labels import Labels

Rows = list[list[str]]

FILES = (
    user_db.PASSWD,
    user_db.SHADOW,
    user_db.GROUP,
    user_db.GSHADOW,
    "/etc/subuid",
    "/etc/subgid",
)
LOCK = "/etc/.pwd.lock"
SECONDS_FOR_LOCK = 15  # as lckpwdf(3)


@contextmanager
def _locked(host: Host) -> Iterator[None]:
    if host.dry:
        yield
        return
    descriptor = host.disk.descriptor(host.resolve(LOCK), os.O_WRONLY | os.O_CREAT)
    deadline = time.monotonic() + SECONDS_FOR_LOCK
    try:
        while True:
            try:
                fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except (BlockingIOError, PermissionError):
                if time.monotonic() > deadline:
                    raise Transient(f"another program holds {LOCK}") from None
                time.sleep(0.05)
        yield
    finally:
        os.close(descriptor)


def require_privilege(host: Host) -> None:
    if not host.privileged:
        raise Skip(user_db.NEEDS_ROOT)


def edit(host: Host, path: str, change: Callable[[Rows], Rows]) -> None:
    """Rewrite a file's rows. The caller reports the change to the account."""
    require_privilege(host)
    with _locked(host):
        before = user_db.rows(host, path)
        after = change([list(fields) for fields in before])
        if after != before:
            text = "".join(":".join(fields) + "\n" for fields in after)
            with host.unreported():
                host.write(path, text, new_mode=0o600 if "shadow" in path else 0o644)


def set_field(host: Host, path: str, name: str, index: int, value: str) -> None:
    def change(rows: Rows) -> Rows:
        for fields in rows:
            if fields[0] == name:
                fields[index : index + 1] = [value]
        return rows

    edit(host, path, change)


def run_tool(host: Host, argv: Sequence[str], feed: str | None = None) -> None:
    """Run an account tool on the machine or in the tree."""
    require_privilege(host)
    tools, (program, *words) = account_tools.of(host), argv
    if not (host.has_tool(program) if tools.complete else host.which(program)):
        raise Transient(f"{program} is not installed", "add it to the image")
    _clear_stale_locks(host, [path + tools.lock_suffix for path in FILES])
    host.disk.recorder.keep_accounts()
    host.unflushed.add("/etc")
    if not host.running:
        Labels(host.disk).arrange_relabel()  # the tools know only the running system's policy
        in_tree = (
            [program, "--root", host.root] if tools.complete else ["chroot", host.root, program]
        )
        argv = [*in_tree, *words]
    host.tool(argv, feed).checked(program)


def _clear_stale_locks(host: Host, locks: list[str]) -> None:
    """A killed tool leaves its lock file, and after a reboot the pid in it may be reused."""
    if any(map(host.exists, locks)):
        with _locked(host):  # a running shadow-utils tool would hold this lock too
            host.discard(*locks)
