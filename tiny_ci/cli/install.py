"""`install`: put tiny-ci on this machine or in an image tree."""

from __future__ import annotations

import argparse
import sys

from tiny_ci.cli import manual
from tiny_ci.cli.parser import path
from tiny_ci.commands import installing
from tiny_ci.host import Host

EXAMPLE = "python3 -m tiny_ci install --root /mnt/image"


def configure(parser: argparse.ArgumentParser) -> None:
    text = "make the byte-code with this Python, of the image's version"
    parser.add_argument("--python", metavar="PROGRAM", type=path, help=text)
    text = "leave it to a package's scripts, or to presets, to enable the units"
    parser.add_argument("--no-enable", action="store_true", help=text)
    text = "leave out the man page and bash completion"
    parser.add_argument("--no-docs", action="store_true", help=text)


def run(args: argparse.Namespace) -> int:
    host = Host(args.root)
    manuals = {} if args.no_docs else manual.files()
    for warning in installing.install(host, manuals, args.python, not args.no_enable):
        print(f"warning: {warning}", file=sys.stderr)
    host.flush()
    print(f"tiny-ci is installed in {host.root}: {len(host.changes)} changed")
    return 0
