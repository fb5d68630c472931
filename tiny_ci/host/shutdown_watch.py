"""Seeing whether a command asks for a shutdown. systemd keeps no record of who did.

inotify tells when a program such as systemctl is started. The processes of our own cgroup are then
looked at, until that program has had time to show its arguments.
"""

from __future__ import annotations

import os
import select
import time
from threading import Thread

from tiny_ci.host import Host, processes

VERBS = {"reboot", "poweroff", "halt", "kexec", "soft-reboot"}
PROGRAMS = ("systemctl", "reboot", "poweroff", "halt", "shutdown", "init", "telinit")
NO_REQUEST = {"-c", "-k", "-w", "--wtmp-only", "--help", "--show", "--dry-run", "--when=cancel"}
IN_OPEN = 0x20
SECONDS_TO_LOOK, SECONDS_BETWEEN_LOOKS = 0.1, 0.001


def is_request(argv: list[str]) -> bool:
    program, words = os.path.basename(argv[0]), set(argv[1:])
    if program not in PROGRAMS or words & NO_REQUEST:
        return False
    if program == "systemctl":
        targets = {f"{verb}.target" for verb in VERBS} if words & {"start", "isolate"} else set()
        return bool(words & (VERBS | targets))
    return not program.endswith("init") or bool(words & {"0", "6"})


class ShutdownWatch:
    """Watches for the length of a `with` block. Where it cannot, nothing counts as asked."""

    def __init__(self, host: Host) -> None:
        self.paths = set(filter(None, map(host.which, PROGRAMS)))
        self.was_asked = False

    def __enter__(self) -> ShutdownWatch:
        ended, self._end = os.pipe()
        try:
            import ctypes

            libc = ctypes.CDLL(None)
            events = libc.inotify_init1(os.O_CLOEXEC)
            for path in self.paths:
                libc.inotify_add_watch(events, os.fsencode(path), IN_OPEN)
            if events >= 0:
                Thread(target=self._watch, args=(events, ended), daemon=True).start()
        except (ImportError, RuntimeError):  # a cut-down Python, or no thread is allowed
            pass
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
            self.was_asked = any(map(is_request, processes.command_lines(cgroup)))
        os.close(events)
        os.close(ended)
