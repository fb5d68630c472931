"""Running what the user wrote: at most once, with the start on disk first."""

from __future__ import annotations

import errno
import os
import re
import signal
import stat
from collections.abc import Sequence
from subprocess import Popen

from tiny_ci.engine.context import Context, digest
from tiny_ci.engine.session import APPLY, BOOT
from tiny_ci.errors import Failure, ShuttingDown
from tiny_ci.host import Host, programs, services
from tiny_ci.host.fs.tree import KERNEL_TREES, PROGRAM_FOLDERS
from tiny_ci.state.layout import RUN
from tiny_ci.state.ledger import DONE, STARTED, Entry
from tiny_ci.table import ALWAYS

BOOT_ENVIRONMENT = f"{RUN}/environment"
RUNNING = "TINY_CI_RUNNING"
SHUTDOWN = re.compile(r"\b(reboot|poweroff|shutdown|halt|kexec|init\s+[06])\b")
LARGEST_SCRIPT_READ = 1 << 20


def run_text(context: Context, entry: str, script: str) -> bool:
    """Run a shell script that has no file of its own."""
    path = f"{RUN}/{entry}.{os.getpid()}.sh"
    shell = ["/bin/sh", "-x"] if context.session.trace else ["/bin/sh"]
    if context.host.live:
        context.host.write_volatile(path, script, 0o600)
    try:
        return run(context, entry, [*shell, path], {}, script)
    finally:
        context.host.discard(path)


def run(
    context: Context, entry: str, argv: Sequence[str], env: dict[str, str], script: str = ""
) -> bool:
    host, ledger = context.host, context.ledger
    script = script or _script_of(host, argv)
    mark = digest(script)
    context.visited.add((context.name, entry))
    if context.resuming and ledger.get(context.name, entry):
        return ledger.state(context.name, entry) == DONE
    if context.cause == APPLY and mark in ledger.succeeded:
        return True
    if reason := _reason_not_to_run(context, entry):
        host.skipped("command", entry, reason)
        return False
    if host.dry:
        host.changed("command", entry, "would run").after = script.encode(errors="replace")
        return True
    try:
        _record_start(context, entry, mark)
    except OSError as error:  # it has not run, so a later boot may still run it
        context.fail(f"start of {entry}", error)
        return False
    context.settle(f"start of {entry}")
    with _Stop() as stop:
        return _run_and_record(context, entry, argv, env, script, stop)


def _reason_not_to_run(context: Context, entry: str) -> str:
    if not context.host.running:
        return "no command runs under --root"
    if not context.run_commands:
        return "commands are left out of this run"
    if f"{context.name}/{entry}" in os.environ.get(RUNNING, "").split("\n"):
        return "it is the command that called this one"
    return ""


def _record_start(context: Context, entry: str, mark: str) -> None:
    if context.frequency != ALWAYS:
        context.session.commit()
        if not context.session.has_instance:
            context.host.mkdir(context.instance)
        cut_short = f"{context.name}: {entry} was cut short, and is not run again"
        context.ledger.set_now(context.name, entry, Entry(STARTED, mark, cut_short))
    else:
        _try_to_commit(context)  # what runs on every boot needs no record


def _try_to_commit(context: Context) -> None:
    try:
        context.session.commit()
    except OSError:
        return  # the end of the stage will meet the same trouble, and report it


class _Stop:
    """In a `with` block, SIGTERM goes to the command, and ends this run only after the block."""

    def __init__(self) -> None:
        self.asked = False
        self.process: Popen[bytes] | None = None

    def __enter__(self) -> _Stop:
        self.before = signal.signal(signal.SIGTERM, self._pass_on)
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGTERM, self.before)
        if self.asked:
            raise ShuttingDown

    def wait_for(self, process: Popen[bytes]) -> int:
        self.process = process
        if self.asked:
            process.terminate()
        return process.wait()

    def _pass_on(self, *_: object) -> None:
        self.asked = True
        if self.process:
            self.process.terminate()


def _run_and_record(
    context: Context, entry: str, argv: Sequence[str], env: dict[str, str], script: str, stop: _Stop
) -> bool:
    host, mark = context.host, digest(script)
    if context.frequency != ALWAYS:
        host.unflushed.update(("/", "/etc", "/home", "/var"))
    try:
        code = stop.wait_for(_start(context, argv, {**_environment(context, entry), **env}))
    except (OSError, Failure) as error:
        context.fail(entry, _not_started(error), mark, retry=False)
        return False
    host.plain_folders.clear()  # the command may have put a link in a folder's place
    host.begin_flush()
    asks_to_stop = _mentions_shutdown(host, script)
    if asks_to_stop and not stop.asked and services.is_stopping(host):
        stop.asked = True
    if code == 0 or (stop.asked and asks_to_stop):
        host.changed("command", entry, "ran")
        if context.frequency != ALWAYS or context.cause == APPLY:
            context.ledger.set(context.name, entry, Entry(DONE, mark))
    elif not stop.asked:
        how = f"exited with {code}" if code > 0 else f"was killed by signal {-code}"
        hint = "its output is in cloud-init-output.log" if context.cause == BOOT else ""
        context.fail(entry, Failure(how, hint), mark)
    if stop.asked or asks_to_stop:  # a shutdown that it only scheduled may come at any moment
        _try_to_commit(context)
    return code == 0


def _start(context: Context, argv: Sequence[str], env: dict[str, str]) -> Popen[bytes]:
    report = context.session.report
    streams = {"stdout": report.out.for_child(), "stderr": report.err.for_child()}
    try:
        return programs.start(argv, env, cwd="/", **streams)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        return programs.start(["/bin/sh", *argv], env, cwd="/", **streams)  # it has no #! line


def _not_started(error: Exception) -> Exception:
    if isinstance(error, FileNotFoundError):
        return Failure("the interpreter on its #! line is not installed", "add it to the image")
    return error


def _environment(context: Context, entry: str) -> dict[str, str]:
    """A command run by hand gets what the boot's commands got, not the caller's environment."""
    host = context.host
    if context.cause == BOOT:
        base = dict(os.environ)
        host.write_volatile(BOOT_ENVIRONMENT, "\0".join(f"{k}={v}" for k, v in base.items()), 0o600)
    else:
        pairs = (pair.partition("=") for pair in host.text(BOOT_ENVIRONMENT).split("\0"))
        base = {key: value for key, _, value in pairs if key}
    return {
        "PATH": ":".join(PROGRAM_FOLDERS),
        "HOME": "/root",
        **base,
        "INSTANCE_ID": context.record.instance_id,
        RUNNING: f"{os.environ.get(RUNNING, '')}\n{context.name}/{entry}".strip(),
    }


def _small_file(host: Host, path: str) -> bytes:
    try:
        info = host.stat(path)
        fits = info and stat.S_ISREG(info.st_mode) and info.st_size < LARGEST_SCRIPT_READ
        return (fits and host.read(path)) or b""
    except OSError:
        return b""


def _script_of(host: Host, argv: Sequence[str]) -> str:
    raw = _small_file(host, argv[0]) if len(argv) == 1 else b""
    return raw.decode(errors="surrogateescape") or " ".join(argv)


def _mentions_shutdown(host: Host, script: str) -> bool:
    """Whether the script, or one that it names, could be the cause of a shutdown."""
    named = set(re.findall(r"(?<![\w.])/[\w./+-]+", script)[:100])
    files = (_small_file(host, path) for path in named if not path.startswith(KERNEL_TREES))
    texts = (raw.decode(errors="replace") for raw in files if b"\0" not in raw)
    return any(SHUTDOWN.search(text) for text in (script, *texts) if "\0" not in text)
