"""`devel name-servers`: what tiny-ci-resolver.service runs when a lease brings new servers."""

from __future__ import annotations

import argparse

from tiny_ci.host import Host, resolver

EXAMPLE = "tiny-ci devel name-servers"


def run(args: argparse.Namespace) -> int:
    resolver.follow_networkd(Host(args.root))
    return 0
