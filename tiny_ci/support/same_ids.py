"""On a new root, an account gets the ids that its surviving files have."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from itertools import count

from tiny_ci.engine.context import Context
from tiny_ci.host.accounts import account_files, accounts, user_db
from tiny_ci.host.accounts.account_tools import NewUser
from tiny_ci.state import roots
from tiny_ci.state.originals import FIRST_UID
from tiny_ci.support import kept

UID, GID = 0, 1  # their places in an owner
FILES, PARTS = (user_db.PASSWD, user_db.GROUP), (kept.USERS, kept.GROUPS)


def for_user(user: NewUser, context: Context) -> NewUser:
    """Clear the way for the user's old uid and groups, and return the user with that uid."""
    host, uid = context.host, user.uid or kept.get(context, kept.USERS).get(user.name, "")
    home, own_group = host.stat(user.home) if user.has_home else None, ""
    is_missing = not user_db.find(host, user.name)
    place = host.resolve(user.home)
    if user.has_home and not home:
        context.remember_now(roots.HOME, place, roots.ABSENT)
    elif home and home.st_uid and (is_missing or context.is_off_root(user.home)):
        if not kept.get(context, kept.USERS):  # an earlier release kept no ids
            uid, own_group = uid or str(home.st_uid), str(home.st_gid)
        if uid == str(home.st_uid) and not context.recall(roots.HOME, place):
            context.remember_now(roots.HOME, place, roots.FOUND)
    if not uid or user.name == "root":
        return user
    if not user.primary_group and not user.no_user_group:
        for_group(user.name, context, own_group if int(own_group or 0) >= FIRST_UID else "")
    for group in filter(None, (user.primary_group, *user.groups)):
        for_group(group, context)
    if is_missing or not user.uid:
        _give(context, UID, user.name, uid)
    return user._replace(uid=uid)


def for_group(name: str, context: Context, gid: str = "") -> None:
    """The image's own system groups are its builder's to keep the same."""
    gid = gid or kept.get(context, kept.GROUPS).get(name, "")
    if gid and (int(gid) >= FIRST_UID or user_db.group_id(context.host, name) is None):
        _give(context, GID, name, gid)
        accounts.add_group(context.host, name, gid)


def _give(context: Context, which: int, name: str, number: str) -> None:
    """Move the image's account that has this number, and bring the one of this name to it."""
    taken = {row[0]: row[2] for row in user_db.rows(context.host, FILES[which]) if row[2:]}
    before = kept.get(context, PARTS[which])
    if taken.get(name) == number or number == "0":
        return
    for other in [each for each in taken if taken[each] == number]:
        used = {*taken.values(), *before.values()}
        numbers = count(FIRST_UID) if int(number) >= FIRST_UID else range(FIRST_UID - 1, 0, -1)
        free = next(str(each) for each in numbers if str(each) not in used)
        earlier = before.get(other, number)
        taken[other] = free if earlier in taken.values() else earlier
        _renumber(context, which, other, number, taken[other])
    if name in taken:
        _renumber(context, which, name, taken[name], number)


def _renumber(context: Context, which: int, name: str, old: str, new: str) -> None:
    """The account files come last, so that the next boot finishes what a power cut stops."""
    host = context.host
    with host.unreported():
        for path, info in _on_root(context, "/"):
            owner = [info.st_uid, info.st_gid]
            if owner[which] == int(old):
                owner[which] = int(new)
                host.disk.give(path, (owner[UID], owner[GID]), info)
    host.unflushed.update(("/", "/etc"))
    host.flush()
    for row in user_db.rows(host, user_db.PASSWD) if which == GID else ():
        if row[3:4] == [old]:
            account_files.set_field(host, user_db.PASSWD, row[0], 3, new)
    account_files.set_field(host, FILES[which], name, 2, new)
    kind, word = ("user", "uid") if which == UID else ("group", "gid")
    host.changed("account", f"{kind} {name}", f"{word} {old} to {new}")
    context.notice(f"{kind} {name} and its files on the root go from {word} {old} to {new}")


def _on_root(context: Context, folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Every file that came with the root. No link is followed."""
    host = context.host
    devices = {info.st_dev for info in map(host.stat, ("/", "/etc")) if info}
    for name in host.disk.names(folder):
        path = f"{folder.rstrip('/')}/{name}"
        info = host.disk.stat(path)
        if info and not stat.S_ISDIR(info.st_mode):
            yield path, info
        elif info and info.st_dev in devices and not context.is_off_root(path):
            yield path, info
            yield from _on_root(context, path)
