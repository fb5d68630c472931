"""What the account tools would do, for the later steps of a dry run to see."""

from __future__ import annotations

from tiny_ci.host import Host
from tiny_ci.host.accounts import account_files, homes, user_db
from tiny_ci.host.accounts.account_tools import NewUser

FIRST_ID, FIRST_SYSTEM_ID, LAST_ID = 1000, 900, 59999


def add_group(host: Host, name: str, first_id: int = FIRST_ID) -> str:
    gid = _free_id(host, user_db.GROUP, first_id)
    _add_row(host, user_db.GROUP, [name, "x", gid, ""])
    return gid


def add_member(host: Host, group: str, name: str) -> None:
    members = ",".join([*user_db.members(host, group), name])
    account_files.set_field(host, user_db.GROUP, group, 3, members)


def add_user(host: Host, user: NewUser) -> None:
    uid = user.uid or _free_id(host, user_db.PASSWD, FIRST_SYSTEM_ID if user.system else FIRST_ID)
    gid = str(user_db.group_id(host, user.primary_group or "users") or 100)
    if not user.primary_group and not user.no_user_group:
        gid = add_group(host, user.name, int(uid))
    _add_row(host, user_db.PASSWD, [user.name, "x", uid, gid, user.gecos, user.home, user.shell])
    _add_row(host, user_db.SHADOW, [user.name, "*", "1", "", "", "", "", "", ""])
    for group in user.groups:
        add_member(host, user_db.group_name(host, group), user.name)
    if user.has_home and not host.exists(user.home):
        with host.unreported():
            homes.populate(host, user_db.require(host, user.name))


def _add_row(host: Host, path: str, fields: list[str]) -> None:
    account_files.edit(host, path, lambda rows: [*rows, fields])


def _free_id(host: Host, path: str, first: int) -> str:
    taken = [int(f[2]) for f in user_db.rows(host, path) if f[2:] and f[2].isdigit()]
    return str(max([first - 1, *(number for number in taken if first <= number <= LAST_ID)]) + 1)
