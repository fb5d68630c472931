"""Telling one root filesystem from another, where the state outlasts it."""

from __future__ import annotations

import os

from tiny_ci.config.system import CLOUD_DIR
from tiny_ci.host import Host, kernel
from tiny_ci.state import instances
from tiny_ci.state.layout import Layout
from tiny_ci.state.ledger import NOTE, Ledger

# Not in /etc/cloud, which an administrator may restore, or an updater carry over.
MARKER = "/etc/.tiny-ci-root-id"
LOGINS = "/etc/.tiny-ci-root-logins.json"  # the logins made on this root, and for whom
UNMARKED = "unmarked"  # stands for the token of a root that cannot be written
APPLIED_FILES = "applied-files"  # in the instance's folder

# Notes in the instance's ledger.
CURRENT = ("root", "current")  # the token of the root that the entries describe
FIRST = ("root", "first")  # the token of the root on which the instance began
DEVICE = ("root", "device")  # the number of the device that / was on, where /etc is in memory
NEW = ("root", "new")  # the current root is not set up yet
STALE = ("root", "stale")  # the current root may have logins that the instance does not give
ERRORS = ("root", "errors")  # the errors of the last boot that set up no new root
RENDERED_FOR = ("root", "rendered for")  # the `device.id` that the user-data's templates saw
# Topics of such notes.
DONE_BEFORE = "done before"  # an entry's digest, from another root
FAILED_BEFORE = "failed before"  # a message that is no fault of a new root
REPLAYED = "replayed"  # a module has had one of the APPLIED_FILES on this root
HOME = "home"  # whether a new root found this home there: FOUND or ABSENT
ON_ROOT = "on root"  # a file of ours that lay on the last root, wherever the next one has it
FOUND, ABSENT = "found", "absent"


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
    real, there = host.find(path)
    steps = real.split("/")
    for count in range(len(steps), 1, -1):
        if home := ledger.notes.get((HOME, "/".join(steps[:count]))):
            return home == FOUND
    if NEW in ledger.notes and (ON_ROOT, path) in ledger.notes:
        return False
    device, state = device_of(host, real), host.resolve(layout.state)
    replaced = {device_of(host, "/"), device_of(host, "/etc")}
    if ledger.notes.get(DEVICE) == str(device) and kernel.is_in_memory(host, MARKER):
        replaced = {device_of(host, "/etc")}  # only /etc is new at each boot
    if device in replaced:
        return is_beside(state, real)
    if kernel.is_in_memory(host, real):
        return False
    # A third filesystem may have come with the root, so a file that it lacks is written.
    return bool(there) or device == device_of(host, state)


def device_of(host: Host, real: str) -> int:
    """The filesystem that has this path, or would have. On an overlay only folders tell that."""
    info = host.stat(real)
    if info and host.is_dir(real):
        return info.st_dev
    above = device_of(host, os.path.dirname(real))
    mount = kernel.holding(host, real) if info and info.st_dev != above else None
    return info.st_dev if info and mount and mount.point == real else above


def is_beside(state: str, path: str) -> bool:
    """Some updaters carry the folder that holds the state over by copying it."""
    top = f"{os.path.dirname(state)}/"
    is_own = top != "//" and not top.startswith(("/etc/", "/opt/", "/usr/", "/var/"))
    return is_own and path.startswith(top)
