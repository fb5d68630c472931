"""The logins and secrets that an owner left, other than through tiny-ci."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from tiny_ci.boot.undo import history
from tiny_ci.boot.undo.accounts import Accounts
from tiny_ci.boot.undo.files import Undoing
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.host.accounts import user_db
from tiny_ci.host.fs.tree import is_within
from tiny_ci.state import instances, originals
from tiny_ci.state.ledger import MADE, NOTE, Ledger, about
from tiny_ci.state.originals import BAKED_PATH, KEY_FILES, PATH
from tiny_ci.support import logins, secret_files
from tiny_ci.support.ssh import authorized_keys
from tiny_ci.upgrade.origins import GIVEN_BY

BEFORE_RESET = "before a reset"  # stands for the instance that gave a key which had to stay


def remove_private_files(accounts: Accounts) -> None:
    """Clear new credentials from the image's homes, and the going accounts' temporary files."""
    undoing, host, paths = accounts.undoing, accounts.host, accounts.found.get(PATH, {})
    images = [*paths, *accounts.found.get(BAKED_PATH, ())]
    for home in (host.resolve(row[5]) for row in accounts.image.values() if row[5:]):
        if not (keys := paths.get(home + KEY_FILES[0])):  # so its files were not looked at
            continue
        for path in originals.private_files(host, home):
            if not any(is_within(each, path) for each in images):
                undoing.remove_if_allowed(path, keys.was_away)
    uids = {each.uid for each in accounts.now if each.name in accounts.made}
    uids -= {each.uid for each in accounts.now if each.name not in accounts.made}
    for folder in map(host.resolve, ("/tmp", "/var/tmp")):
        for path in (f"{folder}/{name}" for name in host.names(folder)):
            if (info := host.disk.stat(path)) and info.st_uid in uids:
                undoing.remove_if_allowed(path)


def guard_data_disks(accounts: Accounts) -> None:
    """No other name gets the uid of files that stay, and the next seed withdraws their keys."""
    undoing, host, paths = accounts.undoing, accounts.host, accounts.found.get(PATH, {})
    memory = Ledger(host, undoing.machine.layout.memory)
    for account in accounts.now:
        is_made = account.name in accounts.made
        has_home = is_made and any(is_within(account.home, path) for path in undoing.kept)
        if has_home or (is_made and undoing.data_disks):
            memory.set(NOTE, (logins.KEPT_UID, account.name), str(account.uid))
        for path, real in _key_files(host, account):
            saved = paths.get(real)
            stays = has_home or not undoing.may_touch(real, saved.was_away if saved else None)
            if stays and not any(is_within(real, share) for share in undoing.shares):
                for blob in _blobs(host, path) - _blobs(host, saved.original if saved else ""):
                    memory.set(MADE, key := (authorized_keys.KEY.name, f"{path} {blob}"), "")
                    memory.set(NOTE, about(GIVEN_BY, key), BEFORE_RESET)
    history.commit(memory)


def close_logins(accounts: Accounts, set_up_at: float | None) -> None:
    """Remove the password and keys of each account that a command or a person added.

    Where the image's logins were not recorded, any login that is newer than `set_up_at` goes.
    """
    undoing, host = accounts.undoing, accounts.host
    now = user_db.accounts(host)
    added = [each for each in now if accounts.texts and each.name not in accounts.image]
    shared = {real for each in now if each not in added for _, real in _key_files(host, each)}
    for account in now:
        if account in added:
            undoing.attempt(_close, undoing, account, 0, shared)
            if originals.is_persons(account.uid):
                undoing.kept[f"user {account.name}"] = "tiny-ci did not make it; only its logins go"
        elif set_up_at is not None:
            undoing.attempt(_close, undoing, account, set_up_at, set())


def _close(undoing: Undoing, account: user_db.Account, since: float, spared: set[str]) -> None:
    host = undoing.host
    _, password, day = [*(user_db.password_row(host, account.name) or ["", "*"]), ""][:3]
    is_older = day.isdecimal() and 0 < int(day) < since // 86400
    if (password.strip("!*") or not password) and not is_older:
        logins.remove_password(host, account.name, "")
    for _, real in _key_files(host, account):
        if real not in spared and _changed_at(host, real) >= since and undoing.may_touch(real):
            undoing.remove_tree(real)


def name_what_stays(accounts: Accounts) -> None:
    undoing, host, found = accounts.undoing, accounts.host, accounts.found
    people = (row for name, row in accounts.image.items() if name in accounts.people)
    for home in (row[5] for row in people if row[5:]):
        if host.disk.stat(home) and home not in found.get("lent home", ()):
            undoing.kept[f"other files in {home}"] = "it is the image's account"
    for kind, path in Ledger(host, undoing.machine.layout.memory).made:
        is_secret = kind in (secret_files.OURS.name, secret_files.SHARED.name)
        if is_secret and path not in found.get(PATH, ()) and instances.is_marked(host, path):
            undoing.kept[path] = "it may hold a secret, but was there at `clean`"


def _key_files(host: Host, account: user_db.Account) -> Iterator[tuple[str, str]]:
    """Each file's path as sshd names it, and resolved as far as no user's link is in the way."""
    for path in authorized_keys.paths_for(host, account):
        try:
            real, info = host.find(path, follow=False)
        except (OSError, Failure):
            with suppress(OSError, Failure):
                yield path, host.resolve(account.home) + path.removeprefix(account.home)
        else:
            if info:
                yield path, real


def _blobs(host: Host, path: str) -> set[str]:
    with suppress(OSError, Failure):
        return {key.blob for key in authorized_keys.keys_in(host, path)} if path else set()
    return set()


def _changed_at(host: Host, path: str) -> float:
    with suppress(OSError):
        if info := host.disk.stat(path):
            return info.st_mtime
    return float("inf")
