"""Arguments. A command's file has an `EXAMPLE`, `run(args)` and perhaps `configure(parser)`."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

from tiny_ci import CLOUD_INIT_VERSION, __version__

COMMANDS = {
    "status": "show how this boot has gone",
    "plan": "show what a config would change",
    "apply": "apply a config now",
    "single": "run one module now",
    "schema": "check user-data or a network config",
    "make-seed": "write a NoCloud seed as a folder or a disk image, and sign it",
    "copy": "copy a file or folder, if it differs",
    "clean": "forget this instance, to bake an image",
    "reset": "return this device to its image",
    "install": "install tiny-ci on this machine or in an image tree",
    "uninstall": "undo install",
    "detect": "show which datasources would be tried, and why",
    "query": "print instance data",
    "analyze": "show where the boot's time went",
    "collect-logs": "pack logs and state for a bug report",
    "features": "list the supported features",
    "init": "run the local or the network stage",
    "modules": "run the config or the final stage, or list the modules",
    "devel": "tools for config authors, and helpers for units",
    "dhclient-hook": "record a DHCP lease",
}
# These are also commands of their own, by these names.
PROGRAMS = {
    "cloud-id": "print the cloud's name",
    "cloud-init-per": "run a command once, once per instance, or always",
}
# One word, as a distro's is, for the tools that take the second or the last and compare it.
AS_CLOUD_INIT = f"{CLOUD_INIT_VERSION}+tiny-ci.{__version__}"


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{"formatter_class": argparse.RawDescriptionHelpFormatter, **options})

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


def path(typed: str) -> str:
    """An unset variable in `--root "$MNT"` or `--file "$F"` must not stand for the default."""
    if not typed:
        raise argparse.ArgumentTypeError("cannot be empty")
    return typed


def print_problems(problems: Iterable[tuple[str, str]]) -> None:
    for level, text in problems:
        print(f"{level}: {text}", file=sys.stderr)


def add_common_options(parser: argparse.ArgumentParser) -> None:
    """They may stand before or after the command's name, so none has a default here."""
    add, unset = parser.add_argument, argparse.SUPPRESS
    text = "work on this image tree, not on /"
    add("--root", metavar="DIR", type=path, default=unset, help=text)
    add("--debug", action="store_true", default=unset, help="show the log and tracebacks")


def add_file_option(parser: argparse.ArgumentParser) -> None:
    text = "lay this cloud-config over the rest; the first given wins"
    parser.add_argument(
        "-f", "--file", action="append", dest="files", metavar="FILE", type=path, help=text
    )


def dispatch(argv: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may lack a user's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    called = os.path.basename(argv[0])
    args = argparse.Namespace(root="/", debug=False, force=False, files=[])
    args.as_cloud_init = called == "cloud-init"
    if called in PROGRAMS:
        prog, name, rest = called, called, argv[1:]
    else:
        prog = "cloud-init" if args.as_cloud_init else "tiny-ci"
        _main_parser(prog, argv[0]).parse_args(argv[1:], args)
        prog, name, rest = f"{prog} {args.command}", args.command, args.rest
        if argv[-len(rest) - 1] == "--":  # argparse drops it, but a path may start with a dash
            rest = ["--", *rest]
    return run_command(prog, name, {**COMMANDS, **PROGRAMS}[name], rest, args)


def command_parser(prog: str, name: str, description: str) -> Parser:
    command = importlib.import_module(f"tiny_ci.cli.{name.replace('-', '_')}")
    parser = Parser(prog=prog, description=description, epilog=f"example:\n  {command.EXAMPLE}")
    add_common_options(parser)
    if name in PROGRAMS:
        parser.add_argument("--version", action="version", version=f"{prog} {AS_CLOUD_INIT}")
    if hasattr(command, "configure"):
        command.configure(parser)
    parser.set_defaults(run=command.run)
    return parser


def run_command(
    prog: str, name: str, description: str, rest: list[str], args: argparse.Namespace
) -> int:
    args.parser = parser = command_parser(prog, name, description)
    parser.parse_args(rest, args)
    if args.root != "/" and os.environ.get("SOURCE_DATE_EPOCH"):
        from tiny_ci.host import Host
        from tiny_ci.host.fs import times

        host = Host(args.root)
        with times.fixed(host.disk, host.source_date):
            code: int = parser.get_default("run")(args)
    else:
        code = parser.get_default("run")(args)
    sys.stdout.flush()
    return code


def _main_parser(prog: str, called_as: str) -> Parser:
    listing = "\n".join(f"  {name:15}{text}" for name, text in COMMANDS.items())
    parser = Parser(
        prog=prog,
        description="Set up a Linux machine from cloud-init's inputs.",
        epilog=f"commands:\n{listing}\n\nexample:\n  tiny-ci status --long",
    )
    number = __version__ if prog == "tiny-ci" else AS_CLOUD_INIT
    version = f"{called_as if os.path.basename(called_as) == prog else prog} {number}"
    parser.add_argument("-v", "--version", action="version", version=version)
    parser.add_argument("-d", dest="debug", action="store_true", help="the same as --debug")
    parser.add_argument("--force", action="store_true", help="go on without a datasource")
    add_common_options(parser)
    add_file_option(parser)
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND")
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="...", help="its arguments")
    return parser
