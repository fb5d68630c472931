"""`features`: the names that tools look for."""

from __future__ import annotations

import argparse

EXAMPLE = "tiny-ci features | grep -q NETWORK_CONFIG_V2"


def run(args: argparse.Namespace) -> int:
    print("NETWORK_CONFIG_V1\nNETWORK_CONFIG_V2")
    return 0
