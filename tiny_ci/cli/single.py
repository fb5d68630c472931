"""`single`: run one module."""

from __future__ import annotations

import argparse
from difflib import get_close_matches

from tiny_ci import sources, table
from tiny_ci.boot import identity, intake
from tiny_ci.cli.parser import add_file_option
from tiny_ci.config.problems import NOTICE, WARNING
from tiny_ci.engine import runner
from tiny_ci.engine.session import BOOT, SINGLE, Session
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.state.lock import RunLock

EXAMPLE = "tiny-ci single --name runcmd --trace"
FREQUENCIES = {"instance": table.INSTANCE, **{name: name for name in runner.FREQUENCIES}}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--name", required=True, help="the module; see `tiny-ci modules --list`")
    add("--frequency", choices=FREQUENCIES, help="as cloud-init: the semaphore to obey")
    add("--trace", action="store_true", help="show each command as it runs")
    add("--force", action="store_true", help="go on without a datasource")
    add("--report", action="store_true", help=argparse.SUPPRESS)
    add("module_args", nargs="*", help=argparse.SUPPRESS)
    add_file_option(parser)


def run(args: argparse.Namespace) -> int:
    row, host = _row(args.name), Host(args.root)
    with RunLock(host):
        session = Session(host, BOOT if args.as_cloud_init else SINGLE, args.debug)
        session.trace = args.trace
        session.report.start_log()
        if session.known or not (args.force or (args.files and not args.as_cloud_init)):
            session.require_known_instance()
            _restore_user_data(session)
        intake.give(session, args.files)
        _tell_of_files(session)
        if session.report.failed:  # a file that cannot be read must not run the stored commands
            return 1
        if args.as_cloud_init:
            _run_if_due(session, row, FREQUENCIES.get(args.frequency, row.frequency))
        else:
            _run_now(session, row, args.files)
        session.commit()
    for action in session.at_end:
        action()
    return int(session.report.failed)


def _row(name: str) -> table.Row:
    name = table.canonical(name)
    if name in table.NOT_SUPPORTED:
        raise Failure(f"module {name} is not supported by tiny-ci")
    if name not in table.BY_NAME:
        guess = get_close_matches(name, table.BY_NAME, n=1)
        hint = f"did you mean {guess[0]!r}?" if guess else "see `tiny-ci modules --list`"
        raise Failure(f"there is no module {name!r}", hint)
    return table.BY_NAME[name]


def _restore_user_data(session: Session) -> None:
    """The parsed copy is only a cache, and cloud-init leaves none."""
    if session.intake is None and session.settings()["allow_userdata"].flag(True):
        raw = session.record.user_data or session.host.read(f"{session.instance}/user-data.txt")
        session.use(intake.read_file(session, "user-data", raw or b""))


def _tell_of_files(session: Session) -> None:
    for given in session.given:
        for level, text in given["problems"]:
            session.report.problem(level, text)
        for name, _ in given["scripts"]:
            session.report.problem(NOTICE, f"script {name} is not run; use `tiny-ci apply FILE`")


def _run_if_due(session: Session, row: table.Row, frequency: str) -> None:
    if runner.is_due(session, row, frequency) and runner.is_awake(row, session.config):
        runner.run(session, runner.Job(row, frequency, session))


def _run_now(session: Session, row: table.Row, files: list[str]) -> None:
    report = session.report
    if files:
        below = ", over the stored user-data" if session.has_instance else ""
        report.say(f"Using {', '.join(files)}{below}")
    else:
        report.say(f"Using the stored user-data of instance {session.record.instance_id}")
        if sources.edited(identity.lookup(session, online=False), session.record):
            hint = "give it with --file to use it"
            report.problem(WARNING, f"the seed has been edited since it was stored; {hint}")
    report.say("\n".join(runner.run(session, runner.Job(row, row.frequency, session)).lines()))
