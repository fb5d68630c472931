"""Starting what the user wrote, and telling how it ended. `turns` sees that it runs only once."""

from __future__ import annotations

import errno
import os
import re
import signal
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from subprocess import Popen
from typing import NamedTuple

from tiny_ci.engine.run import Run
from tiny_ci.errors import Failure
from tiny_ci.host import Host, jobs, programs
from tiny_ci.host.fs.tree import KERNEL_TREES, PROGRAM_FOLDERS
from tiny_ci.host.shutdown_watch import ShutdownWatch
from tiny_ci.state import lock
from tiny_ci.state.layout import RUN

BOOT_ENVIRONMENT = f"{RUN}/environment"
RUNNING = "TINY_CI_RUNNING"  # the commands that a process descends from, one to a line
ITEMS = "TINY_CI_ITEMS"
LARGEST_SCRIPT_READ = 1 << 20
SECONDS_FOR_BACKGROUND = 0.1
SECONDS_FOR_INHIBITORS = 35  # logind allows them 5, and with unattended-upgrades 30


class Command(NamedTuple):
    argv: Sequence[str]
    text: str  # what is shown, and compared with earlier runs
    env: dict[str, str]
    temporary_file: str = ""  # holds the script while it runs
    with_reports: str = ""  # runs in place of `text`, and tells how each of its items ended


def from_argv(host: Host, argv: Sequence[str], env: dict[str, str]) -> Command:
    """A script that is run from a file, perhaps behind a wrapper, is known by its text."""
    is_script = len(argv) == 1 or "/scripts/" in argv[-1]
    raw = _small_file(host, argv[-1]) if is_script else b""
    return Command(argv, raw.decode(errors="surrogateescape") or " ".join(argv), env)


def from_text(run: Run, entry: str, text: str, prefix: Sequence[str] | None) -> Command:
    if prefix is not None:
        path = f"{run.instance.folder}/running.{os.getpid()}"  # /run may be mounted noexec
        return Command([*prefix, path], text, {}, path)
    path, shell = (
        f"{RUN}/{entry}.{os.getpid()}.sh",
        ["/bin/sh", "-x"] if run.mode.traces else ["/bin/sh"],
    )
    return Command([*shell, path], text, {}, path)


def with_reports(command: Command, script: str, name: str) -> Command:
    """`script` appends to the file $TINY_CI_ITEMS. With a `name`, that is its $0."""
    path = command.temporary_file
    argv = [*command.argv[:-1], "-c", f". {path}", name] if name else command.argv
    return command._replace(argv=argv, env={ITEMS: f"{path}.items"}, with_reports=script)


def first_named(host: Host, script: str, names: list[str]) -> str:
    """The first of these paths or words that a script has in it, or a file that it names has."""
    paths = set(re.findall(r"(?<![\w.])/[\w./+-]+", script)[:100]) if names else set()
    files = (_small_file(host, path) for path in paths if not path.startswith(KERNEL_TREES))
    texts = [script, *(raw.decode(errors="replace") for raw in files if b"\0" not in raw)]
    return next((name for name in names if any(re.search(_mention(name), t) for t in texts)), "")


def _mention(name: str) -> str:
    """A file is also meant by its own name, and by a folder above it that stands alone."""
    steps = name.split("/")
    folders = ["/".join(steps[:count]) for count in range(2, len(steps))]
    ways = [rf"{re.escape(word)}(?![\w-])" for word in (name, steps[-1]) if word]
    ways += [rf"{re.escape(folder)}/?(?![\w./-])" for folder in folders]
    return rf"(?<![\w.-])({'|'.join(ways)})"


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
        self.has_succeeded = self.is_stopping = self.may_stop_machine = self.was_ended = False
        self.failed_items: list[tuple[int, int]] = []  # each one's number and exit code

    def __enter__(self) -> Execution:
        self.handler = signal.signal(signal.SIGTERM, self._pass_on)
        try:
            with lock.Idle(self.host), ShutdownWatch(self.host) as watch:
                code = self._wait()
                self._outlast_background_start()
            self._judge(code, watch.was_asked)
        except FileNotFoundError:
            missing = "the interpreter on its #! line is not installed"
            self.failure = Failure(missing, "add it to the image")
        except (OSError, Failure) as error:
            self.failure = error
        except BaseException:  # Ctrl-C, or a closed terminal, reaches only our own session
            if self.process and self.process.poll() is None:
                os.killpg(self.process.pid, signal.SIGINT)
            raise
        finally:
            self.host.plain_folders.clear()  # the command may have put a link in a folder's place
            self.host.discard(
                *filter(None, [self.command.temporary_file, self.command.env.get(ITEMS)])
            )
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGTERM, self.handler)

    def _pass_on(self, *_: object) -> None:
        self.is_stopping = True
        if self.process:
            with suppress(ChildProcessError):
                flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
                self.was_ended = not os.waitid(os.P_PID, self.process.pid, flags)
            self.process.terminate()

    def _wait(self) -> int:
        argv, text, more, path, with_reports = self.command
        if path:
            with self.host.unreported():
                self.host.mkdir(os.path.dirname(path))
            self.host.write_volatile(path, with_reports or text, 0o700)
        env, report = {**_environment(self.run, self.name), **more}, self.run.machine.report
        report.keep_details()
        out, err = report.out.for_child(), report.err.for_child()
        # In a session of its own, so that `kill 0` in a script ends only the script.
        start = partial(programs.start, env=env, stdout=out, stderr=err, own_session=True)
        try:
            self.process = start(argv)
        except OSError as error:
            if error.errno != errno.ENOEXEC:  # which means that it has no #! line
                raise
            self.process = start(["/bin/sh", *argv])
        if self.is_stopping:
            self.process.terminate()
        return self.process.wait()

    def _outlast_background_start(self) -> None:
        """After `reboot &`, the request comes a moment later than the script's end."""
        with suppress(OSError):
            if self.process:
                os.killpg(self.process.pid, 0)  # raises if the command has left nothing running
                time.sleep(SECONDS_FOR_BACKGROUND)

    def _await_shutdown(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not (self.is_stopping or jobs.is_stopping(self.host)):
            if time.monotonic() >= end:
                return
            time.sleep(0.1)
        self.is_stopping = True

    def _judge(self, code: int, asked_to_stop: bool) -> None:
        # The next command would be killed, and lose its turn, if the shutdown is only delayed.
        self._await_shutdown(SECONDS_FOR_INHIBITORS if asked_to_stop and not code else 0)
        self.may_stop_machine = self.is_stopping or asked_to_stop
        # A trap may exit with 0, though the script has not reached its end.
        has_finished = code == 0 and not self.was_ended
        self.has_succeeded = has_finished or (self.is_stopping and asked_to_stop)
        if ITEMS in self.command.env:
            lines = self.host.text(self.command.env[ITEMS]).splitlines()
            ended = [(int(number), int(status)) for number, status in map(str.split, lines)]
            if code and not self.is_stopping:
                ended.append((len(ended), code))  # if there is a next item, it ended the shell
            self.failed_items = [item for item in ended if item[1]]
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
