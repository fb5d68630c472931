"""Telling one root filesystem from another, where the state outlasts it."""

from __future__ import annotations

import os

from tiny_ci.config.system import CLOUD_DIR
from tiny_ci.host import Host, kernel
from tiny_ci.state import instances
from tiny_ci.state.layout import Layout
from tiny_ci.state.ledger import NOTE, Ledger

MARKER = "/etc/cloud/root-id"
LOGINS = "/etc/cloud/root-logins.json"  # those that were made on this root, and for whom
UNMARKED = "unmarked"  # stands for the token of a root that cannot be written
APPLIED_FILES = "applied-files"  # in the instance's folder

# Notes in the instance's ledger.
CURRENT = ("root", "current")  # the token of the root that the entries describe
FIRST = ("root", "first")  # of the one on which the instance began
NEW = ("root", "new")  # the current one is not set up yet
STALE = ("root", "stale")  # it may have logins that the instance does not give
# Topics of such notes.
DONE_BEFORE = "done before"  # an entry's digest, from another root
FAILED_BEFORE = "failed before"  # a message that is no fault of a new root
REPLAYED = "replayed"  # a module has had one of the APPLIED_FILES on this root
SURVIVED = "survived"  # a home that was there before its account


def token(host: Host) -> str:
    """This root's own random name; empty until a boot has given it one."""
    return instances.text(host, MARKER)


def mark(host: Host) -> str:
    """Give this root a new token. One that came with the image may be on other roots too."""
    new = os.urandom(16).hex()
    try:
        with host.unreported():
            host.write(MARKER, f"{new}\n", 0o644)
    except OSError:
        return token(host) or UNMARKED
    return new


def adopt(ledger: Ledger, name: str, is_stale: bool = False) -> None:
    """Take the ledger to describe this root. That is stored once the marker is on disk."""
    ledger.set(NOTE, FIRST, ledger.notes.get(FIRST, name))
    ledger.set(NOTE, CURRENT, name)
    if is_stale:
        ledger.set(NOTE, STALE, "yes")


def can_be_replaced(host: Host, layout: Layout) -> bool:
    """Whether the state is kept apart from the root, so that it may meet another."""
    if layout.state != layout.cloud:
        return False
    real, state = host.find(layout.state)
    etc = host.stat("/etc")
    return bool(state and etc and (real != CLOUD_DIR or state.st_dev != etc.st_dev))


def has_survived(host: Host, layout: Layout, ledger: Ledger, path: str) -> bool:
    """Whether an update of the root leaves this path, or its absence, as it was."""
    place, info = real, there = host.find(path)
    while not info:
        place, info = host.find(os.path.dirname(place))
    state, state_info = host.find(layout.state)
    homes = [name for topic, name in ledger.notes if topic == SURVIVED]
    if any(f"{real}/".startswith(f"{home}/") for home in homes):
        return True
    if any(info.st_dev == each.st_dev for each in map(host.stat, ("/", "/etc")) if each):
        return is_beside(state, real)
    if kernel.is_in_memory(host, place):
        return False
    # A third filesystem may have come with the root, so a file that it lacks is written.
    return bool(there or (state_info and state_info.st_dev == info.st_dev))


def is_beside(state: str, path: str) -> bool:
    """Some updaters carry the folder that holds the state over by copying it."""
    top = f"{os.path.dirname(state)}/"
    is_own = top != "//" and not top.startswith(("/etc/", "/opt/", "/usr/", "/var/"))
    return is_own and path.startswith(top)
