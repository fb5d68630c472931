"""Telling one root filesystem from another, where the state outlasts it."""

from __future__ import annotations

import os

from tiny_ci.host import Host
from tiny_ci.state import instances

MARKER = "/etc/cloud/root-id"


def token(host: Host) -> str:
    """This root's own random name; empty until a boot has given it one."""
    return instances.text(host, MARKER)


def mark(host: Host) -> str:
    """Give this root a new token. One that came with the image may be on other roots too."""
    new = os.urandom(16).hex()
    with host.unreported():
        host.write(MARKER, f"{new}\n", 0o644)
    return new
