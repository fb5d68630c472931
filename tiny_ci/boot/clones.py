"""After `clean`, another instance withdraws the logins that the earlier seed gave."""

from __future__ import annotations

from tiny_ci.engine.context import Context
from tiny_ci.engine.run import Run
from tiny_ci.sources.nocloud_record import DEFAULT_ID
from tiny_ci.state.ledger import BAKED, MADE, NOTE, Ledger, about
from tiny_ci.support import access, kinds, logins
from tiny_ci.upgrade import origins


def withdraw(run: Run, context: Context, is_last_stage: bool) -> bool:
    """True once nothing is left for a later stage or boot to do."""
    machine, instance, host = run.machine, run.instance, run.machine.host
    memory = Ledger(host, machine.layout.memory)
    known = {key: detail for key, detail in memory.made.items() if origins.state(host, key, detail)}
    givers = {key: memory.notes.get(about(origins.GIVEN_BY, key)) for key in known}
    # All seeds without an id share one, so it does not show that they are the same.
    same = {instance.record.instance_id} - {DEFAULT_ID}
    old = {k: known[k] for k, giver in givers.items() if giver and giver not in same}
    if not old and None not in givers.values():
        return True
    if not (instance.record.whole and instance.user_data and instance.user_data.complete):
        return False  # the rest of its config may give them too
    wanted = {**origins.given(machine, instance), **instance.ledger.made}
    of_image = origins.of_image(machine)
    own = {k for k in wanted.keys() - of_image if _is_in_place(run, k)}
    old = {k: d for k, d in old.items() if k not in wanted and k not in of_image}
    if not access.any_works(host, own):
        if is_last_stage and old:
            context.notice("the earlier seed's logins stay: this instance has none that works")
        return is_last_stage and not instance.ledger.unfinished()
    if any(giver is None and key not in wanted for key, giver in givers.items()):
        context.notice(
            "logins from before an older release's `clean` stay; `clean --all` takes them"
        )
    return _undo(old, memory, context)


def _undo(old: kinds.Made, memory: Ledger, context: Context) -> bool:
    kinds.withdraw(context, old, "the earlier seed's logins")
    if context.has_failed:
        return False
    for key in old:
        memory.set(MADE, key, None)
        memory.set(NOTE, about(origins.GIVEN_BY, key), None)
    memory.commit()
    return True


def _is_in_place(run: Run, key: tuple[str, str]) -> bool:
    """A password counts once this instance has set it: until then the hash is the earlier one."""
    ledger = run.instance.ledger
    is_by_hand = about(BAKED, key) in ledger.notes
    return not is_by_hand and (key in ledger.made or key[0] != logins.PASSWORD.name)
