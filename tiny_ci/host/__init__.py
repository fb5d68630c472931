"""The only code that changes the machine.

One `Host` serves the live machine, an image tree (`--root`) and a dry run of either.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from tiny_ci.errors import Failure, Skip
from tiny_ci.host.fs.disk import Disk
from tiny_ci.host.fs.files import Files
from tiny_ci.host.fs.labels import Labels
from tiny_ci.host.fs.tree import PROGRAM_FOLDERS

if TYPE_CHECKING:
    from tiny_ci.host.programs import Result

NOT_RUNNING = "an image tree is not a running system"
# The test suite sets this, so that no mistake in a test can rewrite the machine that runs it.
GUARD = "TINY_CI_REFUSE_LIVE_ROOT"


class Host(Files):
    def __init__(self, root: str = "/", dry: bool = False) -> None:
        root = os.path.realpath(root)
        if not os.path.isdir(root):
            raise Failure(f"{root} is not a directory", "give --root the top of an image tree")
        if root == "/" and os.environ.get(GUARD):
            raise Failure(f"{GUARD} is set, so / is out of bounds", "use --root")
        disk = Disk(root)
        if dry:
            from tiny_ci.host.fs.dry_run import DryRunDisk

            disk = DryRunDisk(root)
        disk.label = Labels(disk).give
        super().__init__(disk, dry)
        self.root = root
        self.running = root == "/"  # its kernel, disks and services can be looked at
        self.live = self.running and not dry  # and changed
        self.early = False  # before sysinit.target: no D-Bus, and no ordinary service runs yet
        self.work_lock: int | None = None  # the descriptor, while this run holds that lock
        self.salt_seed = ""  # what tells one reproducible build from another

    @property
    def source_date(self) -> int | None:
        """The time that a reproducible build gives in place of the clock's."""
        text = os.environ.get("SOURCE_DATE_EPOCH", "")
        if text and not (text.isdecimal() and len(text) < 12):
            raise Failure(f"SOURCE_DATE_EPOCH is {text!r}", "give it the seconds since 1970")
        return int(text) if text else None

    @property
    def sees_builder(self) -> bool:
        """Whether this is a tree with the building machine's /proc and /sys mounted in it."""
        return not self.running and self.exists("/proc/self")

    def require_running(self) -> None:
        if not self.running:
            raise Skip(NOT_RUNNING)

    def has_tool(self, program: str) -> bool:
        """Whether `tool` can run it: that is the running system's copy, even under --root."""
        return any(os.access(f"{folder}/{program}", os.X_OK) for folder in PROGRAM_FOLDERS)

    def tool(
        self,
        argv: Sequence[str],
        feed: str | bytes | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        cwd: str = "/",
    ) -> Result:
        """Run a checker or converter, which changes nothing and so runs in every use."""
        from tiny_ci.host import programs

        try:
            return programs.execute(argv, feed, env, timeout, cwd)
        finally:
            self.plain_folders.clear()

    def query(self, argv: Sequence[str], timeout: float | None = None) -> Result:
        """Ask a program about the running system. It runs in a dry run too."""
        self.require_running()
        return self.tool(argv, timeout=timeout)

    def run(
        self,
        argv: Sequence[str],
        feed: str | bytes | None = None,
        *,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        ok: Collection[int] = (0,),
        change: tuple[str, str, str] | None = None,
    ) -> Result | None:
        """Run a program that changes the running system; None where it is only listed.

        It is reported as its command line, or as `change` (kind, subject, detail). Secrets go
        in `feed`, never in `argv`.
        """
        kind, subject, detail = change or ("command", " ".join(argv), "")
        if not self.running:
            self.skipped(kind, subject, NOT_RUNNING)
            return None
        result = None
        if self.live:
            self.unflushed.update(("/", "/etc", "/var"))
            result = self.tool(argv, feed, env, timeout).checked(argv[0], ok)
        self.changed(kind, subject, detail)
        return result
