"""The command line: a file for each command, imported only when it is used."""

from __future__ import annotations

import os
import sys

from tiny_ci.errors import Failure, ShuttingDown, Skip, describe

# What the units run. These need no argument parser, whose import would slow every boot.
UNIT_COMMANDS = {
    ("init", "--local", "--unit"): "local",
    ("init", "--unit"): "network",
    ("modules", "--mode=config", "--unit"): "config",
    ("modules", "--mode=final", "--unit"): "final",
}
HELPER_UNITS: dict[tuple[str, ...], tuple[str, str]] = {
    ("hold-services", "--unit"): ("tiny_ci.boot.holding", "hold_services"),
    ("late-seed", "--unit"): ("tiny_ci.boot.late_seed", "pick_up"),
    ("reboot", "--unit"): ("tiny_ci.boot.rebooting", "reboot"),
}


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv if argv is None else argv
    os.umask(0o022)
    try:
        if stage := UNIT_COMMANDS.get(words := tuple(argv[1:])):
            from tiny_ci.boot.process import run_stage
            from tiny_ci.host import Host

            return run_stage(Host(), stage, by_unit=True)
        if helper := HELPER_UNITS.get(words):
            from tiny_ci.host import Host

            code: int = getattr(__import__(helper[0], fromlist=["*"]), helper[1])(Host())
            return code
        from tiny_ci.cli import parser

        return parser.dispatch(argv)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    except (KeyboardInterrupt, ShuttingDown):
        return 130
    except Exception as error:
        if "--debug" in argv and not isinstance(error, (Failure, Skip)):
            raise
        hint = "; run it as root" if isinstance(error, PermissionError) and os.geteuid() else ""
        print(f"tiny-ci: {describe(error)}{hint}", file=sys.stderr)
        return 1
