"""Making accounts by editing their files, as useradd would: for a dry run, and for image builds.

Under fakeroot `useradd --root` cannot chroot. `useradd --prefix` follows links out of the tree,
and asks the building machine about accounts.
"""

from __future__ import annotations

import os

from tiny_ci.errors import ConfigError, Failure
from tiny_ci.host import Host
from tiny_ci.host.accounts import account_files, homes, user_db
from tiny_ci.host.accounts.account_files import Rows
from tiny_ci.host.accounts.account_tools import NewUser

CAP_SYS_CHROOT = 18


def is_needed(host: Host) -> bool:
    """A reproducible build must not depend on the building machine's tools either."""
    return host.dry or not (host.running or (host.source_date is None and _can_chroot()))


def _can_chroot() -> bool:
    """Ask the kernel, since the user id may be faked. pseudo fakes chroot, even for root."""
    if "libpseudo" in os.environ.get("LD_PRELOAD", ""):
        return False
    try:
        with open("/proc/self/status", "rb") as status:
            capabilities = status.read().partition(b"\nCapEff:")[2].split()[0]
    except FileNotFoundError:
        return False
    return bool(int(capabilities, 16) >> CAP_SYS_CHROOT & 1)


def add_group(host: Host, name: str, gid: str = "") -> str:
    if gid and int(gid) in _taken(host, user_db.GROUP):
        raise ConfigError(f"gid {gid} is in use", "choose another")
    gid = gid or str(_free_id(host, user_db.GROUP, "GID", system=False))
    _add_row(host, user_db.GROUP, [name, "x", gid, ""])
    return gid


def add_member(host: Host, group: str, name: str) -> None:
    if user_db.group_id(host, group) is None:
        raise user_db.missing(host, "group", group)
    for path in (user_db.GROUP,) if host.dry else (user_db.GSHADOW, user_db.GROUP):
        members = dict.fromkeys([*user_db.members(host, group, path), name])
        account_files.set_field(host, path, group, 3, ",".join(members))


def add_user(host: Host, user: NewUser) -> None:
    _check(host, user)
    defined, defaults = user_db.login_defs(host), user_db.useradd_defaults(host)
    limits = [defined.get(f"PASS_{key}", "") for key in ("MIN_DAYS", "MAX_DAYS", "WARN_AGE")]
    expiry = user_db.day(user.expiredate or defaults.get("EXPIRE", ""))
    ageing = [*limits, user.inactive or defaults.get("INACTIVE", ""), expiry]
    ageing = ["" if user.system or days == "-1" else days for days in ageing]
    uid = int(user.uid) if user.uid else _free_id(host, user_db.PASSWD, "UID", user.system)
    has_own_group = defined.get("USERGROUPS_ENAB", "").lower() == "yes"
    has_own_group = has_own_group or not host.exists(user_db.LOGIN_DEFS)
    if has_own_group and not (user.primary_group or user.no_user_group):
        gid = add_group(
            host, user.name, str(_free_id(host, user_db.GROUP, "GID", user.system, uid))
        )
    else:
        found = user_db.group_id(host, user.primary_group or defaults.get("GROUP", "100"))
        gid = str(100 if found is None else found)
    home = user.homedir or f"{defaults.get('HOME', '/home')}/{user.name}"
    shell = user.shell or defaults.get("SHELL", "/bin/sh")
    has_shadow = host.dry or host.exists(user_db.SHADOW)
    password = "x" if has_shadow else "*"
    _add_row(host, user_db.PASSWD, [user.name, password, str(uid), gid, user.gecos, home, shell])
    if has_shadow:
        _add_row(host, user_db.SHADOW, [user.name, "*", str(user_db.today(host)), *ageing, ""])
    usual = (name for name in defaults.get("GROUPS", "").split(",") if name)
    for group in user.groups or [name for name in usual if user_db.row(host, user_db.GROUP, name)]:
        add_member(host, user_db.group_name(host, group), user.name)
    if not (user.system or host.dry) and uid in _range(host, "UID", system=False):
        _add_subordinate_ids(host, user.name)
    if user.has_home and not host.exists(home):
        with host.unreported():
            homes.populate(host, user_db.require(host, user.name))


def _check(host: Host, user: NewUser) -> None:
    """Refuse what useradd refuses, before anything is written."""
    for key in ("gecos", "homedir", "shell"):
        if {":", "\n"} & set(getattr(user, key)):
            raise ConfigError(f"{key} holds a colon or a line break", "remove it")
    for group in filter(None, (*user.groups, user.primary_group)):
        is_known = user_db.group_id(host, group) is not None
        if not (is_known and (host.running or not user_db.group_name(host, group).isdecimal())):
            raise user_db.missing(host, "group", group)
    if user.uid and int(user.uid) in _taken(host, user_db.PASSWD):
        raise ConfigError(f"uid {user.uid} is in use", "choose another")
    if host.dry:
        return
    if not host.exists(user_db.PASSWD):
        raise Failure(f"the tree has no {user_db.PASSWD}", "give --root a whole image")
    if (user.expiredate or user.inactive) and not host.exists(user_db.SHADOW):
        raise ConfigError("expiredate and inactive need /etc/shadow", "add it to the image")
    if user.selinux_user:
        raise ConfigError("this build cannot set selinux_user", "leave this user to the boot")


def _add_row(host: Host, path: str, fields: list[str]) -> None:
    """The new row goes before any `+` or `-` row, which hands over to NIS."""

    def change(rows: Rows) -> Rows:
        others = [row for row in rows if row[0] != fields[0]]
        at = next((n for n, row in enumerate(others) if row[0].startswith(("+", "-"))), len(others))
        return [*others[:at], fields, *others[at:]]

    account_files.edit(host, path, change)


def _number(host: Host, key: str, default: int) -> int:
    """login.defs writes numbers as C does."""
    value = user_db.login_defs(host).get(key, "")
    try:
        return int(value, 8 if value.startswith("0") and value.isdecimal() else 0)
    except ValueError:
        return default


def _range(host: Host, kind: str, system: bool) -> range:
    """The ids in the order in which they are given out."""
    first = _number(host, f"{kind}_MIN", 1000)
    if system:
        lowest = _number(host, f"SYS_{kind}_MIN", 101)
        return range(_number(host, f"SYS_{kind}_MAX", first - 1), lowest - 1, -1)
    return range(first, _number(host, f"{kind}_MAX", 60000) + 1)


def _taken(host: Host, path: str) -> set[int]:
    return {int(f[2]) for f in user_db.rows(host, path) if f[2:] and f[2].isdecimal()}


def _free_id(host: Host, path: str, kind: str, system: bool, preferred: int = -1) -> int:
    """The id after the last one taken. Gaps come last: files may still have their ids."""
    ids, taken = _range(host, kind, system), _taken(host, path)
    if preferred in ids and preferred not in taken:
        return preferred
    start = max((ids.index(number) + 1 for number in taken if number in ids), default=0)
    for number in ids[start:] or ids:
        if number not in taken:
            return number
    raise Failure(f"no {kind.lower()} is free", f"widen their range in {user_db.LOGIN_DEFS}")


def _add_subordinate_ids(host: Host, name: str) -> None:
    for path, kind in (("/etc/subuid", "SUB_UID"), ("/etc/subgid", "SUB_GID")):
        start, count = _number(host, f"{kind}_MIN", 100000), _number(host, f"{kind}_COUNT", 65536)
        rows = (f[1:] for f in user_db.rows(host, path) if len(f) == 3)
        for first, size in sorted((int(a), int(b)) for a, b in rows if a.isdigit() and b.isdigit()):
            if first < start + count:
                start = max(start, first + size)
        if count and host.exists(path) and not user_db.row(host, path, name):
            _add_row(host, path, [name, str(start), str(count)])
