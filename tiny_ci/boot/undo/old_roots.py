"""Knowing a root that cloud-init or an older release set up, after the state has forgotten that.

Such a root notes what they made at its first boot with this release. That boot may come after a
reset on another root, so the state keeps enough to recognise it by.
"""

from __future__ import annotations

from contextlib import suppress

from tiny_ci.boot.undo import history, inherited
from tiny_ci.boot.undo.inherited import Earlier
from tiny_ci.engine.machine import Machine
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.host.accounts import user_db
from tiny_ci.network import generated
from tiny_ci.state import cache, originals, resets, roots
from tiny_ci.state.ledger import digest
from tiny_ci.state.originals import ACCOUNTS, CLEANED, ON_ROOT, RESETS
from tiny_ci.state.resets import Resets
from tiny_ci.support import logins, sudoers
from tiny_ci.support.ssh import authorized_keys, host_keys
from tiny_ci.support.ssh.authorized_keys import KEY, OPEN_ACCOUNT
from tiny_ci.upgrade import origins, traces

FILE = f"{ON_ROOT}/inherited.json"
# The state keeps only digests of these, since their subjects tell who the owner was.
PERSONAL = (OPEN_ACCOUNT.name, KEY.name, logins.PASSWORD.name, sudoers.RULES.name)


def noted(host: Host) -> Earlier | None:
    return cache.load_as(Earlier, host, FILE)


def note(machine: Machine, progress: Resets) -> None:
    """Write on this root what they made there. It is then older than any reset since."""
    host, folders = machine.host, inherited.folders(machine)
    if noted(host) or host.link(originals.place(ON_ROOT, CLEANED)):
        return
    stored = filter(None, (origins.stored(machine, folder) for folder in folders))
    is_own = any(not traces.are_gone(machine, instance) for instance in stored)
    forgotten = _recognised(host, Earlier(*progress.inherited)) if progress.inherited else None
    if not (earlier := inherited.both(forgotten, _find(machine) if is_own else None)):
        return
    # If an older release gave this root to the present owner, nothing would set it up again.
    is_in_use = is_own and machine.known and roots.CURRENT not in machine.known.ledger.notes
    # Accounts that this release has changed since the last reset are the present owner's.
    has_missed = forgotten and not (is_in_use or host.link(originals.place(ON_ROOT, ACCOUNTS)))
    with host.unreported():
        host.mkdir(ON_ROOT, 0o700)
        if has_missed:
            host.remove(originals.place(ON_ROOT, RESETS))
        originals.add(host, host.resolve(ON_ROOT), RESETS, "", 0 if has_missed else progress.number)
        cache.save(host, FILE, earlier._asdict())
    host.flush()


def remember(machine: Machine, progress: Resets) -> Resets:
    """Add what these instances made to `progress`, before the state forgets them."""
    is_due = roots.can_be_replaced(machine.host, machine.layout) and inherited.folders(machine)
    if progress.inherited or not (is_due and (earlier := _find(machine))):
        return progress
    rows = [
        [kind, digest(subject) if kind in PERSONAL else subject, detail]
        for kind, subject, detail in earlier.rows
        if history.KINDS[kind].undo
    ]
    return progress._replace(inherited=list(earlier._replace(rows=rows)))


def remember_at_clean(machine: Machine) -> None:
    before = resets.read(machine.host, machine.layout)
    if (after := remember(machine, before)) != before:
        resets.store(machine.host, machine.layout, after)


def _find(machine: Machine) -> Earlier | None:
    """A new root runs the modules for logins again, so only `runcmd` dates the first root's."""
    earlier = inherited.find(machine)
    time = earlier and inherited.set_up_at(machine, ["runcmd"])
    return earlier._replace(set_up_at=time) if earlier and time else earlier


def _recognised(host: Host, earlier: Earlier) -> Earlier | None:
    """The remembered things as this root has them; None if it may be a fresh image."""

    def is_on_root(path: str) -> bool:
        return originals.device(host, host.resolve(path)) in originals.root_devices(host)

    if not any(map(is_on_root, [*host_keys.present(host), *generated.present(host)])):
        return None  # it has never booted
    subjects = [each.name + end for each in user_db.accounts(host) for end in ("", " doas")]
    for path, _ in authorized_keys.files_in_use(host):
        with suppress(OSError, Failure):
            if is_on_root(path):
                subjects += [f"{path} {key.blob}" for key in authorized_keys.keys_in(host, path)]
    plain = {digest(subject): subject for subject in subjects}
    rows = [[k, plain.get(s, s), d] for k, s, d in earlier.rows if s in plain or k not in PERSONAL]
    found = earlier._replace(rows=rows)
    kinds = {key[0] for key, detail in found.made.items() if origins.state(host, key, detail)}
    # Any root may have a password for one of the image's accounts.
    has_password = any(user_db.password(host, n).strip("!*") for n in inherited.accounts(found))
    return found if has_password or kinds - {logins.PASSWORD.name} else None
