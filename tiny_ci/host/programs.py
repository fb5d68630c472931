"""Starting programs. This is the only file that does."""

from __future__ import annotations

import _thread
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tiny_ci import late
from tiny_ci.errors import Failure, ToolFailure, Transient
from tiny_ci.host.fs.tree import PROGRAM_FOLDERS

# It needs the first only for text pipes, and of the second only a lock.
with late.Module("locale"), late.Module("threading", Lock=_thread.allocate_lock):
    import subprocess

# What the system's tools print when the cause may pass.
PASSING_SIGNS = (
    "No space left", "Read-only file system", "cannot lock", "try again later", "quota exceeded",
    "Input/output error", "Cannot allocate memory", "resource busy", "failure while writing",
    "Temporary failure", "temporarily unavailable", "Could not resolve", "timed out",
    "Connection refused", "Network is unreachable",
)  # fmt: skip


class Result(NamedTuple):
    code: int
    raw: bytes = b""
    err: str = ""

    @property
    def out(self) -> str:
        return self.raw.decode(errors="replace")

    def checked(self, program: str, ok: Collection[int] = (0,)) -> Result:
        if self.code not in ok:
            raise self.failure(program)
        return self

    def failure(self, program: str) -> Failure:
        said = (self.err.strip() or self.out.strip()).splitlines()[-1:]
        passing = self.code < 0 or any(sign in self.err for sign in PASSING_SIGNS)
        message = ": ".join([f"{os.path.basename(program)} exited with {self.code}", *said])
        return (Transient if passing else ToolFailure)(message[:300])


def start(
    argv: Sequence[str],
    env: Mapping[str, str],
    stdin: int = subprocess.DEVNULL,
    stdout: int = subprocess.PIPE,
    stderr: int = subprocess.PIPE,
    cwd: str = "/",
    own_session: bool = False,
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            argv,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=env,
            cwd=cwd,
            start_new_session=own_session,
        )
    except FileNotFoundError as error:
        if error.filename != argv[0] or os.path.exists(os.path.join(cwd, argv[0])):
            raise
        raise Transient(f"{argv[0]} is not installed", "add it to the image") from None
    except ValueError:
        raise Failure(f"an argument of {argv[0]} holds a NUL character", "remove it") from None


def tool_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    path = ":".join(PROGRAM_FOLDERS)
    return {"HOME": "/root", **os.environ, "PATH": path, "LC_ALL": "C", **(extra or {})}


def execute(
    argv: Sequence[str],
    feed: str | bytes | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    cwd: str = "/",
) -> Result:
    data = feed.encode(errors="surrogateescape") if isinstance(feed, str) else feed
    stdin = subprocess.DEVNULL if data is None else subprocess.PIPE
    process = start(argv, tool_environment(env), stdin, cwd=cwd)
    try:
        out, err = process.communicate(data, timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        return Result(-9, err=f"timed out after {timeout:g} s")
    return Result(process.returncode, out or b"", (err or b"").decode(errors="replace"))


def linger(process: subprocess.Popen[bytes], seconds: float) -> None:
    """Give a process a moment to end, and leave it running if it does not."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
