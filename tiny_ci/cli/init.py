"""`init`: the local and network stages."""

from __future__ import annotations

import argparse

from tiny_ci.boot.process import run_stage
from tiny_ci.cli.parser import add_file_option
from tiny_ci.host import Host

EXAMPLE = "tiny-ci init --local --root /mnt/image"


def add_stage_options(parser: argparse.ArgumentParser) -> None:
    add_file_option(parser)
    parser.add_argument("--force", action="store_true", help="go on without a datasource")
    parser.add_argument("--unit", action="store_true", help=argparse.SUPPRESS)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-l", "--local", action="store_true", help="the stage before the network")
    add_stage_options(parser)


def run_named(name: str, args: argparse.Namespace) -> int:
    return run_stage(Host(args.root), name, args.unit, args.files, args.force, args.debug)


def run(args: argparse.Namespace) -> int:
    return run_named("local" if args.local else "network", args)
