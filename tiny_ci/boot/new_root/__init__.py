"""The steps for a root that an update may replace. Each imports its work only when that is due."""

from __future__ import annotations

from tiny_ci.boot.steps import Boot, step
from tiny_ci.state import roots, units
from tiny_ci.state.ledger import NOTE


@step("set up this root")
def recognise(boot: Boot) -> Boot:
    """This runs for the stored instance first, whose network config may lead to its datasource."""
    machine, instance = boot.machine, boot.instance or boot.machine.known
    if not instance or instance.folder == boot.recognised:
        return boot
    host, ledger, known = machine.host, instance.ledger, machine.known
    name, last = roots.token(host), ledger.notes.get(roots.CURRENT)
    if name == last or ledger.unreadable or machine.layout.state != machine.layout.cloud:
        pass
    elif last or ledger.entries or host.names(ledger.sem_folder, "config_"):
        if last or roots.can_be_replaced(host, machine.layout):
            from tiny_ci.boot.new_root import entering

            boot = boot._replace(machine=entering.enter(machine, instance))
    elif known and name == known.ledger.notes.get(roots.CURRENT):
        roots.adopt(ledger, name, roots.STALE in known.ledger.notes)
    else:  # a root that lists logins has missed a `clean` on another
        roots.adopt(ledger, roots.mark(host), bool(name) and host.exists(roots.LOGINS))
    if roots.NEW in ledger.notes:
        machine.report.excused.update(ledger.notes.get(roots.ERRORS, "").splitlines())
    return boot._replace(recognised=instance.folder)


@step("name the new root")
def announce(boot: Boot) -> None:
    if boot.is_on_new_root:
        from tiny_ci.boot.new_root import entering

        entering.announce(boot.run)


@step("withdraw this root's earlier logins")
def withdraw_logins(boot: Boot) -> None:
    if boot.instance and roots.STALE in boot.instance.ledger.notes:
        from tiny_ci.boot.new_root import withdrawing

        withdrawing.withdraw(boot.run)


@step("keep what a new root will need")
def prepare_next(boot: Boot) -> None:
    """This follows the last stage, and any that made logins: a command may start an update."""
    host, is_last = boot.machine.host, boot.stage is units.FINAL
    if not boot.instance or not (is_last or "/etc" in host.unflushed):
        return
    if boot.is_on_new_root or roots.can_be_replaced(host, boot.machine.layout):
        from tiny_ci.boot.new_root import preparing

        if is_last and not boot.is_on_new_root:
            boot.instance.ledger.set(NOTE, roots.ERRORS, "\n".join(boot.status.errors()) or None)
        preparing.prepare(boot.run, is_last)
