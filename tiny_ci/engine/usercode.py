"""Starting what the user wrote, and telling how it ended. `Context` sees that it runs only once."""

from __future__ import annotations

import errno
import os
import re
import signal
import stat
from collections.abc import Sequence
from subprocess import Popen
from typing import NamedTuple

from tiny_ci.engine.run import Run
from tiny_ci.errors import Failure
from tiny_ci.host import Host, programs, services
from tiny_ci.host.fs.tree import KERNEL_TREES, PROGRAM_FOLDERS
from tiny_ci.state.layout import RUN

BOOT_ENVIRONMENT = f"{RUN}/environment"
RUNNING = "TINY_CI_RUNNING"  # the commands that a process descends from, one to a line
SHUTDOWN = re.compile(r"\b(reboot|poweroff|shutdown|halt|kexec|init\s+[06])\b")
LARGEST_SCRIPT_READ = 1 << 20


class Command(NamedTuple):
    argv: Sequence[str]
    text: str  # what is shown, and compared with earlier runs
    env: dict[str, str]
    temporary_file: str = ""  # holds `text` while the command runs


def from_argv(host: Host, argv: Sequence[str], env: dict[str, str]) -> Command:
    """A script that is run from a file, perhaps behind a wrapper, is known by its text."""
    is_script = len(argv) == 1 or "/scripts/" in argv[-1]
    raw = _small_file(host, argv[-1]) if is_script else b""
    return Command(argv, raw.decode(errors="surrogateescape") or " ".join(argv), env)


def from_text(run: Run, entry: str, text: str, prefix: Sequence[str] | None) -> Command:
    if prefix is not None:
        path = f"{run.instance.folder}/running.{os.getpid()}"  # /run may be mounted noexec
        return Command([*prefix, path], text, {}, path)
    path = f"{RUN}/{entry}.{os.getpid()}.sh"
    return Command(
        ["/bin/sh", "-x", path] if run.mode.traces else ["/bin/sh", path], text, {}, path
    )


def reason_not_to_run(run: Run, name: str) -> str:
    if not run.machine.host.running:
        return "no command runs under --root"
    if not run.mode.runs_commands:
        return "commands are left out of this run"
    if name in os.environ.get(RUNNING, "").split("\n"):
        return "it is the command that called this one"
    return ""


class Execution:
    """Entering a `with` block runs the command. Until the block ends, SIGTERM goes to it alone."""

    def __init__(self, run: Run, name: str, command: Command) -> None:
        self.run, self.host, self.name, self.command = run, run.machine.host, name, command
        self.process: Popen[bytes] | None = None
        self.failure: Exception | None = None
        self.has_succeeded = self.is_stopping = self.may_stop_machine = False

    def __enter__(self) -> Execution:
        self.handler = signal.signal(signal.SIGTERM, self._pass_on)
        try:
            self._judge(self._wait())
        except FileNotFoundError:
            missing = "the interpreter on its #! line is not installed"
            self.failure = Failure(missing, "add it to the image")
        except (OSError, Failure) as error:
            self.failure = error
        finally:
            self.host.plain_folders.clear()  # the command may have put a link in a folder's place
            self.host.discard(*filter(None, [self.command.temporary_file]))
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGTERM, self.handler)

    def _pass_on(self, *_: object) -> None:
        self.is_stopping = True
        if self.process:
            self.process.terminate()

    def _wait(self) -> int:
        argv, text, more, path = self.command
        if path:
            with self.host.unreported():
                self.host.mkdir(os.path.dirname(path))
            self.host.write_volatile(path, text, 0o700)
        env, report = {**_environment(self.run, self.name), **more}, self.run.machine.report
        streams = {"stdout": report.out.for_child(), "stderr": report.err.for_child()}
        try:
            self.process = programs.start(argv, env, cwd="/", **streams)
        except OSError as error:
            if error.errno != errno.ENOEXEC:  # which means that it has no #! line
                raise
            self.process = programs.start(["/bin/sh", *argv], env, cwd="/", **streams)
        if self.is_stopping:
            self.process.terminate()
        return self.process.wait()

    def _judge(self, code: int) -> None:
        asks_to_stop = _mentions_shutdown(self.host, self.command.text)
        self.is_stopping = self.is_stopping or (asks_to_stop and services.is_stopping(self.host))
        self.may_stop_machine = self.is_stopping or asks_to_stop
        self.has_succeeded = code == 0 or (self.is_stopping and asks_to_stop)
        if not self.has_succeeded and not self.is_stopping:
            how = f"exited with {code}" if code > 0 else f"was killed by signal {-code}"
            hint = "its output is in cloud-init-output.log" if self.run.mode.unattended else ""
            self.failure = Failure(how, hint)


def _environment(run: Run, name: str) -> dict[str, str]:
    """A command run by hand gets what the boot's commands got, not the caller's environment."""
    host = run.machine.host
    if run.mode.resumes:
        base = dict(os.environ)
        text = "\0".join(f"{key}={value}" for key, value in base.items())
        host.write_volatile(BOOT_ENVIRONMENT, text, 0o600)
    else:
        pairs = (pair.partition("=") for pair in host.text(BOOT_ENVIRONMENT).split("\0"))
        base = {key: value for key, _, value in pairs if key}
    return {
        "PATH": ":".join(PROGRAM_FOLDERS),
        "HOME": "/root",
        **base,
        "INSTANCE_ID": run.instance.record.instance_id,
        RUNNING: f"{os.environ.get(RUNNING, '')}\n{name}".strip(),
    }


def _small_file(host: Host, path: str) -> bytes:
    try:
        info = host.stat(path)
        fits = info and stat.S_ISREG(info.st_mode) and info.st_size < LARGEST_SCRIPT_READ
        return (fits and host.read(path)) or b""
    except OSError:
        return b""


def _mentions_shutdown(host: Host, script: str) -> bool:
    """Whether the script, or one that it names, could be the cause of a shutdown."""
    named = set(re.findall(r"(?<![\w.])/[\w./+-]+", script)[:100])
    files = (_small_file(host, path) for path in named if not path.startswith(KERNEL_TREES))
    texts = (raw.decode(errors="replace") for raw in files if b"\0" not in raw)
    return any(SHUTDOWN.search(text) for text in (script, *texts) if "\0" not in text)
