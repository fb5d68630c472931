"""`uninstall`: undo `install`."""

from __future__ import annotations

import argparse

from tiny_ci.cli import manual
from tiny_ci.commands import installing
from tiny_ci.host import Host

EXAMPLE = "tiny-ci uninstall --root /mnt/image"


def run(args: argparse.Namespace) -> int:
    host = Host(args.root)
    installing.uninstall(host, manual.files())
    host.flush()
    print(f"tiny-ci is removed from {host.root}; its state, logs and your config stay")
    return 0
