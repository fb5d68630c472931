"""A disk whose config names the device may have been copied, or moved, to other hardware."""

from __future__ import annotations

from collections.abc import Callable

from tiny_ci.config.problems import WARNING
from tiny_ci.config.stack import picked
from tiny_ci.engine.machine import Instance, Machine, cache_system_config, read_system_config
from tiny_ci.engine.run import Run
from tiny_ci.record import UserData
from tiny_ci.state import device, instances, roots
from tiny_ci.state.ledger import NOTE


def follow(run: Run, stored: UserData, wait: Callable[[bool], None]) -> tuple[Machine, Instance]:
    """Only the host name is rendered again: it may be the same device with a new board."""
    machine, instance, host = run.machine, run.instance, run.machine.host
    before = instance.ledger.notes[roots.RENDERED_FOR]
    now = device.facts(host, machine.layout.data, waits=False).get("id", before)
    if now == before:
        return machine, instance
    from tiny_ci.boot.user_data import Rereader

    machine = machine._replace(system=read_system_config(host, instance.record))
    cache_system_config(machine)
    reader = Rereader(run._replace(machine=machine), wait)
    fresh = reader.read_record(instance.record, machine.system.config)
    if fresh.complete:  # or else the next boot tries again
        names = [picked(layer, "hostname fqdn") for layer in fresh.layers]
        layers = [{**old, **new} for old, new in zip(stored.layers, names)]
        stored = stored._replace(layers=layers + stored.layers[len(layers) :])
        instances.save_user_data(host, instance.folder, stored)
        instance.ledger.set(NOTE, roots.RENDERED_FOR, now)
    text = f"this disk was set up on device {before}, and has its host keys and files"
    machine.report.problem(WARNING, f"{text}; on a copy, run `tiny-ci clean --reboot`")
    return machine, instance._replace(user_data=stored)
