"""The accounts and passwords that we made, and telling which logins someone has changed since."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tiny_ci.engine.context import Context, Kind
from tiny_ci.host import Host
from tiny_ci.host.accounts import account_files, accounts, passwords, user_db
from tiny_ci.host.accounts.account_tools import NewUser
from tiny_ci.state.ledger import BAKED, Ledger, about, digest
from tiny_ci.state.originals import FIRST_UID, LAST_UID
from tiny_ci.support import kept

# Topics of the ledger's notes.
TOPIC = "login"  # a digest of each login, as the instance's config left it
APPLIED = "applied login"  # a digest of each login, as `apply FILE` left it
MAKING = "making"  # an account that may be half made
KEPT_UID = "kept uid"  # the uid of files that a reset had to leave
# What a TOPIC note holds in place of a digest.
UNKNOWN = "unknown"  # cloud-init or an earlier release gave the login, and kept no digest
EDITED = "edited"  # someone changed the login on an earlier root
FILE = "the logins in "  # with a path, the name of the note for a file from `write_files`
PRIVILEGED_GROUPS = (
    "root", "sudo", "wheel", "admin", "adm", "staff", "shadow", "disk", "kmem", "docker", "lxd",
    "incus-admin", "libvirt", "systemd-journal", "google-sudoers",
)  # fmt: skip
NO_GROUP = 65534


def is_kept(context: Context, thing: str, found: object) -> bool:
    """Whether this run must leave a login, because it is no longer as the config left it."""
    if not context.mode.names_edits or context.recall(TOPIC, thing) in ("", digest(found)):
        return False
    context.notice(f"{thing} has been changed since; only `apply --restore` puts it back")
    return context.mode.keeps_edits


def note(context: Context, thing: str, found: object) -> None:
    """Record a login's state. Only a new root goes by what `apply FILE` has left."""
    if thing in edits(context):
        return
    if context.mode.is_own:
        context.remember(TOPIC, thing, digest(found))
    elif context.root_can_be_replaced:
        context.remember(APPLIED, thing, digest(found))


def edits(context: Context) -> dict[str, Any]:
    """On a new root: the logins as someone had changed them on the last, None if removed."""
    return kept.get(context, kept.EDITS) if context.restores else {}


def is_revoked(context: Context, thing: str) -> bool:
    return not edits(context).get(thing, True)


def change(
    context: Context, thing: str, look: Callable[[], object], action: Callable[[], object]
) -> None:
    """Run `action` on one login, unless it must be left. `look` gives its state as plain data."""
    is_left = context.mode.names_edits and is_kept(context, thing, look())
    if not (is_left or is_revoked(context, thing)):
        action()
        note(context, thing, look())


def was_removed(context: Context, name: str) -> bool:
    """Whether someone has removed an account of the config's, and this run leaves it so."""
    thing = f"account {name}"
    is_gone = context.mode.keeps_edits and not user_db.find(context.host, name)
    return is_revoked(context, thing) or (is_gone and is_kept(context, thing, None))


def change_password(context: Context, name: str, action: Callable[[], object]) -> None:
    def look() -> object:
        row = user_db.password_row(context.host, name) or []
        return row[1:2], row[2:3] == ["0"]  # and whether it must be changed at the next login

    if is_revoked(context, f"account {name}"):
        return
    if context.restores and (before := kept.get(context, kept.PASSWORDS).get(name)):
        action = partial(_restore_password, context, name, before)
    change(context, f"{name}'s password", look, action)


def _restore_password(context: Context, name: str, fields: list[str]) -> None:
    """Give back the password that the last root had: a random one, or the user's own."""
    host, path = context.host, user_db.password_file(context.host, name)
    fields = fields if path == user_db.SHADOW else fields[:1]
    fields = fields[:2] if f"{name}'s expiry" in kept.get(context, kept.NEEDED) else fields
    passwords.field(host, name)  # fails for an account that cannot have one
    if (user_db.row(host, path, name) or [])[1 : 1 + len(fields)] != fields:
        for index, value in enumerate(fields, 1):
            account_files.set_field(host, path, name, index, value)
        host.changed("account", f"user {name}", "password restored")
    if fields[0].startswith("!"):  # this root's sshd may need the other kind of lock
        passwords.lock(host, name)


def is_unfinished(context: Context, name: str) -> bool:
    """Whether the account is still to be made, or its home may be incomplete."""
    return bool(context.recall(MAKING, name)) or not user_db.find(context.host, name)


def with_safe_uid(user: NewUser, context: Context) -> NewUser:
    """After a reset, the files that an account left on a data disk go to no other name."""
    notes = Ledger(context.host, context.layout.memory).notes
    held = {name: int(uid) for (topic, name), uid in notes.items() if topic == KEPT_UID}
    if not held or user.uid:
        return user
    taken = {account.uid for account in user_db.accounts(context.host)}
    if user.name in held and held[user.name] not in taken:
        return user._replace(uid=str(held[user.name]))
    ids = range(FIRST_UID - 1, 99, -1) if user.system else range(FIRST_UID, LAST_UID)
    return user._replace(uid=str(next(n for n in ids if n not in {*taken, *held.values()})))


def password_origin(context: Context, name: str) -> str:
    """BAKED if `apply` gave it, "seed" if a forgotten instance did, and else nothing."""
    host, layout, key = context.host, context.layout, (PASSWORD.name, name)
    ledgers = [Ledger(host, folder) for folder in (layout.memory, layout.no_instance)]
    state = digest(_hash(host, name, ""))
    if any(each.notes.get(about(BAKED, key)) == state for each in ledgers):
        return BAKED
    return "seed" if any(key in each.made for each in ledgers) else ""


def _hash(host: Host, name: str, _: str) -> str:
    return user_db.password(host, name).lstrip(passwords.LOCKS)


def passwords_in_use(host: Host) -> Iterator[tuple[str, str]]:
    for name, *fields in user_db.rows(host, user_db.SHADOW):
        if fields and fields[0].strip("!*"):
            yield user_db.SHADOW, f"password of user {name}"


def remove_password(host: Host, name: str, _: str) -> None:
    """`*` leaves keys working. The tools' backup files hold hashes too."""
    for path in (user_db.SHADOW, f"{user_db.SHADOW}-", user_db.PASSWD, f"{user_db.PASSWD}-"):
        row = user_db.row(host, path, name)
        if row and row[1] not in ("*", "x"):
            account_files.set_field(host, path, name, 1, "*")
            if user_db.row(host, path, name) != row:  # unless `--keep` spares the file
                host.changed("account", f"password of user {name}", "removed")
        if row and "shadow" in path and row[2:3] == ["0"]:  # no one could now change it
            account_files.set_field(host, path, name, 2, "")


def close_account(host: Host, name: str) -> None:
    """Take its password and its privileged groups. A config that lists it gives them back."""
    remove_password(host, name, "")
    for group in PRIVILEGED_GROUPS:
        accounts.remove_member(host, group, name)
    primary = user_db.group_name(host, str(user_db.require(host, name).gid))
    if primary in PRIVILEGED_GROUPS and primary != name:
        gid = user_db.group_id(host, "users") or NO_GROUP
        account_files.set_field(host, user_db.PASSWD, name, 3, str(gid))
        if user_db.require(host, name).gid == gid:
            host.changed("account", f"user {name} from group {primary}", "removed")


def _snap_account(_: Host, address: str, detail: str) -> list[tuple[str, str]]:
    return [("/var/lib/extrausers", f"snap account of {address}")]


KINDS = ACCOUNT, SNAP_USER, PASSWORD = (
    Kind("account"),
    Kind("snap user", remains=_snap_account),
    Kind("password", remove_password, login=_hash),
)
