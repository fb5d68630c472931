"""A root keeps a list of the logins made on it, so that a rollback brings back no earlier owner.

The list is not in the state, because `clean` on another root empties that.
"""

from __future__ import annotations

from typing import Any

from tiny_ci.engine.machine import Instance, Machine
from tiny_ci.engine.run import Run
from tiny_ci.state import cache, roots
from tiny_ci.state.ledger import Key, digest


def owner(instance: Instance) -> str:
    """After `clean`, the same instance id is another instance."""
    return f"{instance.ledger.notes.get(roots.FIRST)} {instance.record.instance_id}"


def _stamp(machine: Machine, instance: Instance) -> list[str]:
    applied = machine.host.names(f"{instance.folder}/{roots.APPLIED_FILES}")
    return [owner(instance), digest((instance.record.content, applied))]


def are_there(machine: Machine, instance: Instance) -> bool:
    """Whether this root last ran another instance, or another config."""
    listed = cache.load(machine.host, roots.LOGINS)
    return bool(listed and listed["stamp"] != _stamp(machine, instance))


def note(run: Run, has_all_files: bool) -> None:
    """The logins in written files are in no ledger, and are looked for once those are there."""
    machine, instance = run.machine, run.instance
    listed, count = cache.load(machine.host, roots.LOGINS) or {}, len(instance.ledger.made)
    if (listed.get("stamp"), listed.get("count")) == (_stamp(machine, instance), count):
        return
    made = {**made_in(listed), **instance.ledger.made}
    if has_all_files and "write_files" in run.config:
        from tiny_ci.upgrade import origins

        made.update(origins.written_logins(machine, instance))
    save(run, made, count if has_all_files else None)


def made_in(listed: dict[str, Any]) -> dict[Key, str]:
    return {(kind, subject): detail for kind, subject, detail in listed.get("made", ())}


def save(run: Run, made: dict[Key, str], count: int | None = None) -> None:
    """`count` is how many things the ledger lists, or None while `made` is incomplete."""
    host, stamp = run.machine.host, _stamp(run.machine, run.instance)
    rows = [[*key, detail] for key, detail in made.items()]
    with host.unreported():
        cache.save(host, roots.LOGINS, {"stamp": stamp, "count": count, "made": rows})
