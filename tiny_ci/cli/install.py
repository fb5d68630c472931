"""`install`: put tiny-ci on this machine or in an image tree."""

from __future__ import annotations

import argparse
import sys

from tiny_ci.cli import manual
from tiny_ci.commands import installing
from tiny_ci.host import Host

EXAMPLE = "python3 -m tiny_ci install --root /mnt/image"


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no option of its own."""


def run(args: argparse.Namespace) -> int:
    host = Host(args.root)
    for warning in installing.install(host, manual.files()):
        print(f"warning: {warning}", file=sys.stderr)
    host.flush()
    print(f"tiny-ci is installed in {host.root}: {len(host.changes)} changed")
    return 0
