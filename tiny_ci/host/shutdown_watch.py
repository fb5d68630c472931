"""Seeing whether a command asks for a shutdown. systemd keeps no record of who did.

inotify tells when a program such as systemctl is started. The processes of our own cgroup are then
looked at, until that program has had time to show its arguments.
"""

from __future__ import annotations

import os
import select
import time
from contextlib import suppress
from threading import Thread

from tiny_ci.host import Host, libc, processes

VERBS = {"reboot", "poweroff", "halt", "kexec", "soft-reboot", "exit"}
PROGRAMS = ("systemctl", "reboot", "poweroff", "halt", "shutdown", "init", "telinit")
NO_REQUEST = {"-c", "-k", "-w", "--wtmp-only", "--help", "--show", "--dry-run"}
NEVER = float("inf")
IN_OPEN = 0x20
SECONDS_TO_LOOK, SECONDS_BETWEEN_LOOKS = 0.1, 0.001


def seconds_until_asked(argv: list[str]) -> float:
    """How soon this command has the machine go down; NEVER if it does not, or names an hour."""
    program, words = os.path.basename(argv[0]), set(argv[1:])
    if program not in PROGRAMS or words & NO_REQUEST:
        return NEVER
    if program == "systemctl":
        targets = {f"{verb}.target" for verb in VERBS} if words & {"start", "isolate"} else set()
        is_later = any(word.startswith("--when") for word in words)
        return 0 if words & (VERBS | targets) and not is_later else NEVER
    if program == "shutdown":
        when = next((word for word in argv[1:] if word[:1] != "-"), "+1").lstrip("+")
        return 0 if when == "now" else 60 * int(when) if when.isdecimal() else NEVER
    return 0 if not program.endswith("init") or words & {"0", "6"} else NEVER


class ShutdownWatch:
    """Watches for the length of a `with` block. Where it cannot, nothing counts as asked."""

    def __init__(self, host: Host) -> None:
        self.paths = set(filter(None, map(host.which, PROGRAMS)))
        self.due = NEVER  # by the monotonic clock

    @property
    def was_asked(self) -> bool:
        return self.due <= time.monotonic() + 1

    def __enter__(self) -> ShutdownWatch:
        ended, self._end = os.pipe()
        with suppress(ImportError, OSError, RuntimeError):  # no ctypes, inotify or thread
            events = libc.call("inotify_init1", os.O_CLOEXEC)
            Thread(target=self._watch, args=(events, ended), daemon=True).start()
            for path in self.paths:
                libc.call("inotify_add_watch", events, os.fsencode(path), IN_OPEN)
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._end)

    def _watch(self, events: int, ended: int) -> None:
        cgroup, until = processes.own_cgroup(), 0.0
        while not self.was_asked:
            pause = SECONDS_BETWEEN_LOOKS if time.monotonic() < until else None
            ready = select.select([events, ended], [], [], pause)[0]
            if ended in ready:
                break
            if events in ready:
                os.read(events, 1 << 16)
                until = time.monotonic() + SECONDS_TO_LOOK
            for argv in processes.command_lines(cgroup):
                self.due = min(self.due, time.monotonic() + seconds_until_asked(argv))
        os.close(events)
        os.close(ended)
