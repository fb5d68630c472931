"""The accounts and passwords that we made, and telling which logins someone has changed since."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tiny_ci.engine.context import Context, Kind
from tiny_ci.host import Host
from tiny_ci.host.accounts import account_files, user_db
from tiny_ci.state.ledger import digest

TOPIC = "login"  # of the notes that say how the instance's config left each one


def is_kept(context: Context, thing: str, found: object) -> bool:
    """Whether this run must leave a login, because it is no longer as the config left it."""
    if not context.mode.names_edits or context.recall(TOPIC, thing) in ("", digest(found)):
        return False
    context.notice(f"{thing} has been changed since; only `apply --restore` puts it back")
    return context.mode.keeps_edits


def note(context: Context, thing: str, found: object) -> None:
    """A file given by hand counts as someone's change, so it leaves no such note."""
    if context.mode.is_own:
        context.remember(TOPIC, thing, digest(found))


def change(
    context: Context, thing: str, look: Callable[[], object], action: Callable[[], object]
) -> None:
    """Run `action` on one login, unless it must be left. `look` gives its state as plain data."""
    if not (context.mode.names_edits and is_kept(context, thing, look())):
        action()
        note(context, thing, look())


def was_removed(context: Context, name: str) -> bool:
    """Whether someone has removed an account of the config's, and this run leaves it so."""
    is_gone = context.mode.keeps_edits and not user_db.find(context.host, name)
    return is_gone and is_kept(context, f"account {name}", None)


def change_password(context: Context, name: str, action: Callable[[], object]) -> None:
    def look() -> object:
        row = user_db.password_row(context.host, name) or []
        return row[1:2], row[2:3] == ["0"]  # and whether it must be changed at the next login

    change(context, f"{name}'s password", look, action)


def passwords_in_use(host: Host) -> Iterator[str]:
    for name, *fields in user_db.rows(host, user_db.SHADOW):
        if fields and fields[0].strip("!*"):
            yield f"password of user {name}"


def _remove_password(host: Host, name: str, _: str) -> None:
    """`*` leaves keys working. The tools' backup files hold hashes too."""
    for path in (user_db.SHADOW, f"{user_db.SHADOW}-", user_db.PASSWD, f"{user_db.PASSWD}-"):
        row = user_db.row(host, path, name)
        if row and row[1] not in ("*", "x"):
            account_files.set_field(host, path, name, 1, "*")
            host.changed("account", f"user {name}", f"password removed from {path}")
        if row and "shadow" in path and row[2:3] == ["0"]:  # no one could now change it
            account_files.set_field(host, path, name, 2, "")


def _remaining_account(host: Host, name: str, _: str) -> list[str]:
    return [f"account {name}"] if user_db.find(host, name) else []


KINDS = ACCOUNT, SNAP_USER, PASSWORD = (
    Kind("account", remains=_remaining_account),
    Kind("snap user", remains=lambda _, address, detail: [f"account of {address}"]),
    Kind("password", _remove_password),
)
