"""What the commands that run modules by hand share."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from tiny_ci import upgrade
from tiny_ci.boot.undo import records
from tiny_ci.engine import runner
from tiny_ci.engine.machine import Instance, Machine, open_machine
from tiny_ci.engine.run import Mode, new_run, reader_for
from tiny_ci.errors import Failure, ShuttingDown
from tiny_ci.host import Host
from tiny_ci.state import instances, originals
from tiny_ci.state.lock import RunLock
from tiny_ci.state.status import Status

# Someone is there to read the result, and the machine may have been in use for long.
BY_HAND = Mode(resumes=False, unattended=False, saves_commands=False, locks_passwords=False)


@contextmanager
def locked_machine(host: Host, debug: bool, with_file: bool = False) -> Iterator[Machine]:
    """A closed terminal or SIGTERM unwinds the block as Ctrl-C does, so its work is recorded."""

    def stop(*_: object) -> None:
        raise ShuttingDown

    signals = (signal.SIGHUP, signal.SIGTERM)
    before = {n: signal.signal(n, stop) for n in signals if signal.getsignal(n) != signal.SIG_IGN}
    try:
        with RunLock(host):
            machine = upgrade.catch_up(open_machine(host, debug))
            if machine.known or originals.folders(host, machine.layout):  # else it is the image's
                machine.keep_originals(by_hand=with_file or not machine.known)
            if with_file and not host.dry:
                records.prune(machine)
            known = machine.known
            standing = _standing_warnings(known) if known and not host.dry else {}
            yield machine
            if known and standing:  # what this run has mended no longer degrades the boot
                status = Status(host, machine.layout, new_boot=False)
                stored = machine.instance(known.record)  # `apply` keeps its failures in memory
                status.revise(standing, _standing_warnings(stored))
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _standing_warnings(instance: Instance) -> dict[str, str]:
    """Those that the next boot would give, each with its level."""
    return {" ".join(text.splitlines()): level for level, text in runner.unfinished(instance)}


def stored_instance(machine: Machine) -> Instance:
    """The known instance. Its parsed user-data is only a cache, and is made again if it is lost."""
    known = machine.known
    if not known:
        raise Failure("this machine has no instance yet", "boot it, or run `tiny-ci init`")
    if known.user_data:
        return known
    raw = known.record.user_data or machine.host.read(f"{known.folder}/{instances.USER_DATA}")
    record = known.record.but(user_data=raw or b"")
    reader = reader_for(new_run(machine, known, BY_HAND))
    return known._replace(user_data=reader.read_record(record, machine.system.config))
