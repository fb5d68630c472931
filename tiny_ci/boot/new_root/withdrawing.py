"""Withdrawing the logins that a root has from an earlier instance or config."""

from __future__ import annotations

from tiny_ci.boot.new_root import old_logins
from tiny_ci.engine.context import Context
from tiny_ci.engine.run import Run
from tiny_ci.host.accounts import user_db
from tiny_ci.state import cache, roots
from tiny_ci.state.ledger import BAKED, NOTE, Key, about
from tiny_ci.support import kinds, logins, secret_files, user_entries
from tiny_ci.support.ssh import authorized_keys
from tiny_ci.upgrade import origins


def withdraw(run: Run) -> None:
    """This runs once the instance's own logins are made, and before sshd starts."""
    host, instance, context = run.machine.host, run.instance, Context(run, "new root")
    if not (instance.record.whole and instance.user_data and instance.user_data.complete):
        return  # the rest of its config may give them too
    listed, wanted = cache.load(host, roots.LOGINS) or {}, _wanted(run)
    made = old_logins.made_in(listed)
    is_same = listed.get("stamp", [""])[0] == old_logins.owner(instance)
    old = {k: d for k, d in _logins(run, made, wanted, is_same).items() if k not in wanted}
    if any(kind in (authorized_keys.KEY.name, logins.PASSWORD.name) for kind, _ in wanted):
        kinds.withdraw(context, old, "the logins that this root had before")
        made = {key: detail for key, detail in made.items() if key not in old}
    elif old:
        context.notice("the logins that this root had before stay: this instance gives none")
    if not context.has_failed:
        host.flush()
        old_logins.save(run, made)
        instance.ledger.set(NOTE, roots.STALE, None)


def _wanted(run: Run) -> set[Key]:
    ledger, account = run.instance.ledger, logins.ACCOUNT.name
    by_hand = (key for key in ledger.made if about(BAKED, key) in ledger.notes)
    given = (key for key in origins.given(run.machine, run.instance) if key[0] != account)
    users = ((account, user.name) for user in user_entries.read(run.settings()).users)
    return {*given, *by_hand, *users, *origins.followed(run.instance)}


def _logins(run: Run, made: dict[Key, str], wanted: set[Key], is_same: bool) -> dict[Key, str]:
    """The things in `made` that let someone in, and the secret files of another instance."""
    host, layout, ledger = run.machine.host, run.machine.layout, run.instance.ledger
    found = {key: detail for key, detail in made.items() if origins.state(host, key, detail)}
    names = {s for k, s in made if k in (logins.ACCOUNT.name, authorized_keys.OPEN_ACCOUNT.name)}
    for account in filter(None, (user_db.find(host, name) for name in sorted(names))):
        paths = authorized_keys.paths_for(host, account)
        if (logins.ACCOUNT.name, account.name) not in wanted:
            found[authorized_keys.OPEN_ACCOUNT.name, account.name] = ""
        elif not is_same:  # the earlier owner may have added some by hand
            found[logins.PASSWORD.name, account.name] = ""
            for path in (p for p in paths if not roots.has_survived(host, layout, ledger, p)):
                for key in authorized_keys.keys_in(host, path):
                    found[authorized_keys.KEY.name, f"{path} {key.blob}"] = ""
    ours = {*origins.ESSENTIAL, *(subject for _, subject in ledger.made)}
    for (kind, path), detail in () if is_same else made.items():
        is_new = (kind, detail) == (secret_files.SHARED.name, secret_files.NEW)
        is_secret = (is_new or kind == secret_files.OURS.name) and path not in ours
        if is_secret and not roots.has_survived(host, layout, ledger, path):
            found[secret_files.OURS.name, path] = ""
    return {key: detail for key, detail in found.items() if key[0] in kinds.KINDS}
