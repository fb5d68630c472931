"""Finding the logins that someone has changed by hand, so that a new root does not undo that."""

from __future__ import annotations

from typing import Any

from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.host.accounts import user_db
from tiny_ci.state.ledger import Ledger, digest
from tiny_ci.support import access, kept, logins, shells, sudoers
from tiny_ci.support.ssh import authorized_keys

KEY = "'s key ..."
FOLLOWED = ("account ", logins.FILE, KEY, "'s place in group ", "'s set of ")  # in notes' names
RIGHTS = ("set of sudo rules", "set of doas rules", "place in group sudo", "place in group wheel")


def find(context: Context, ledger: Ledger) -> dict[str, Any]:
    """The parts of the kept file that hold the edits, and the paths that would show new ones."""
    host, given = context.host, _given(ledger)
    written = [thing.removeprefix(logins.FILE) for thing in given if thing.startswith(logins.FILE)]
    now: dict[str, Any] = {logins.FILE + path: host.text(path) for path in written}
    paths = [user_db.PASSWD, user_db.SHADOW, user_db.GROUP, sudoers.FILE, sudoers.DOAS, *written]
    for group, *fields in user_db.rows(host, user_db.GROUP):
        members = "".join(fields[2:3]).split(",")
        for name_or_id in (group, *fields[1:2]):
            now.update((f"{name}'s place in group {name_or_id}", True) for name in members)
    # Who can log in on the next root too, who only on this one, and who would but for an expiry.
    staying, others, expired = list[str](), list[str](), list[str]()
    for account in user_db.accounts(host):
        name, path = account.name, authorized_keys.path_for(host, account)
        keys = _keys(context, account, path, given)
        now.update({**keys, f"account {name}": (account.gecos, account.shell)})
        is_named = f"account {name}" in given or bool(keys.keys() & given.keys())
        if is_named:
            now.update(sudoers.sets_of(host, name))
            paths.append(path)
        if shells.is_restricted(account.shell):
            continue
        given.pop(f"account {name}", None)  # a shell that was chosen by hand may not be there
        row = user_db.password_row(host, name) or ["", ""]
        opening = {thing for thing, key in keys.items() if access.gives_shell(key)}
        has_password, expiry = row[1].startswith("$"), "".join(row[7:8])
        if expiry.isdecimal() and int(expiry) <= user_db.today(host):
            expired += [f"{name}'s expiry"] if is_named else []
        elif opening or has_password:
            stays = opening if path in written else opening & given.keys()
            by_password = is_named and not any(t.startswith(name + KEY) for t in given)
            staying += [name] if stays or by_password else []
            others += [name] if not stays and (opening or not is_named) else []
    edits = {
        thing: now.get(thing) or None
        for thing, marks in given.items()
        if not (now.get(thing) and marks & {digest(now[thing]), logins.UNKNOWN})
    }
    is_managed = "root" in staying or any(now.get(f"{n}'s {r}") for n in staying for r in RIGHTS)
    needed = list[str]()
    if not is_managed and (not staying or any(thing.endswith(RIGHTS) for thing in given)):
        # What replaced the config's logins gets lost, and the owner must still get in.
        losses = [thing for thing in edits if not (KEY in thing and thing in now)] + expired
        needed = _lacking_rights(host, losses, staying, others) or (losses if others else [])
    edits = {thing: value for thing, value in edits.items() if thing not in needed}
    return {kept.EDITS: edits, kept.NEEDED: dict.fromkeys(needed), "watched": paths}


def _given(ledger: Ledger) -> dict[str, set[str]]:
    """The logins that a config gave, each with the digests of how it left them."""
    given: dict[str, set[str]] = {}
    for (topic, thing), mark in ledger.notes.items():
        if topic in (logins.TOPIC, logins.APPLIED) and any(part in thing for part in FOLLOWED):
            given.setdefault(thing, set()).add(mark)
    return given


def _keys(
    context: Context, account: user_db.Account, path: str, given: dict[str, set[str]]
) -> dict[str, authorized_keys.Key]:
    """The account's keys. Those that were added by hand join `given`."""
    own = {thing for thing in given if thing.startswith(account.name + KEY)}
    found, is_readable = {}, context.host.is_dir(account.home)
    # The config's keys may lie in a file that sshd has since stopped naming first.
    for each in reversed(authorized_keys.paths_for(context.host, account)):
        try:
            keys = authorized_keys.keys_in(context.host, each)
        except (OSError, Failure):
            keys, is_readable = [], False
        named = {authorized_keys.name_of(key.blob, account.name): key for key in keys}
        found.update({thing: named[thing] for thing in named if each == path or thing in own})
    is_ours = context.made(logins.ACCOUNT, account.name) is not None
    if not is_readable and not found:  # a home that is not mounted revokes nothing
        for thing in own:
            del given[thing]
    elif logins.FILE + path not in given and (is_ours or own - found.keys()):
        # The keys of an image's account stay with that image, unless they replace the config's.
        given.update((thing, set()) for thing in found if thing not in own)
    return found


def _lacking_rights(
    host: Host, edits: list[str], staying: list[str], others: list[str]
) -> list[str]:
    """Rights that were taken from the users who stay, but given again in a way that gets lost."""
    files = (f"{sudoers.FOLDER}/{name}" for name in host.names(sudoers.FOLDER))
    words = {word for path in (sudoers.MAIN, *files) for word in host.text(path).split()}
    rights = (f"{name}'s {right}" for name in staying for right in RIGHTS)
    return [thing for thing in rights if thing in edits] if others or words & {*staying} else []


def carry_over(context: Context) -> None:
    """Note the last root's edits as this root's too, for `apply` and for the next root."""
    edits = kept.get(context, kept.EDITS)
    for thing in edits:
        if not context.recall(logins.TOPIC, thing):
            context.remember(logins.TOPIC, thing, logins.EDITED)
    if edits:
        things = ", ".join(_without_parts([*edits], edits))
        context.notice(f"these stay as they were changed by hand: {things}")
    if needed := kept.get(context, kept.NEEDED):
        text = "the logins that had replaced them are lost with the last root, so these are back"
        things = ", ".join(_without_parts([*needed], needed))
        context.warn(f"{text}: {things}; use `apply` for new ones")


def undone(context: Context, before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """The logins that were removed by hand on another root, and are back after a rollback."""
    edits, back = before.get(kept.EDITS, {}), before.get(kept.UNDONE, [])
    is_other_root = before.get("root", now["root"]) != now["root"]
    if is_other_root:
        marks = {thing: context.recall(logins.TOPIC, thing) for thing in edits if not edits[thing]}
        back = back + [thing for thing, mark in marks.items() if mark not in ("", logins.EDITED)]
    back = _without_parts([t for t in dict.fromkeys(back) if now[kept.EDITS].get(t, True)], edits)
    if not is_other_root:
        return back
    things, hashes = [*back], now[kept.PASSWORDS]
    for name, (old, *_) in before[kept.PASSWORDS].items():
        thing, new = f"{name}'s password", hashes.get(name, "*")[0]
        if new.startswith("$") and new != old and context.recall(logins.TOPIC, thing):
            things.append(thing)
    if things:
        text = "this root still has what was removed or changed on another"
        context.warn(f"{text}: {', '.join(things)}; change it here too")
    return [thing for thing in back if thing not in before.get(kept.UNDONE, ())]


def _without_parts(things: list[str], edits: dict[str, Any]) -> list[str]:
    """An account that is gone stands for its keys, groups and rules."""
    gone = {thing for thing in things if not edits.get(thing, True)}
    return [thing for thing in things if "account " + thing.partition("'s ")[0] not in gone]
