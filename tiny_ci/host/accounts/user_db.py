"""Reading the account files."""

from __future__ import annotations

import time
from typing import NamedTuple

from tiny_ci.errors import ConfigError, Failure, NoSuchAccount, Skip
from tiny_ci.host import Host, env_file

PASSWD, SHADOW, GROUP, GSHADOW = "/etc/passwd", "/etc/shadow", "/etc/group", "/etc/gshadow"
LOGIN_DEFS = "/etc/login.defs"
NEEDS_ROOT = "accounts need root"


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    gecos: str
    home: str
    shell: str

    @property
    def owner(self) -> tuple[int, int]:
        return self.uid, self.gid


def rows(host: Host, path: str) -> list[list[str]]:
    return [line.split(":") for line in host.text(path).split("\n") if line]


def row(host: Host, path: str, name: str) -> list[str] | None:
    text = f"\n{host.text(path)}"
    start = text.find(f"\n{name}:")
    return text[start + 1 :].partition("\n")[0].split(":") if start >= 0 else None


def login_defs(host: Host) -> dict[str, str]:
    lines = (line.split() for line in host.text(LOGIN_DEFS).splitlines())
    return {words[0]: words[1].strip('"') for words in lines if len(words) > 1}


def useradd_defaults(host: Host) -> dict[str, str]:
    try:
        return env_file.parse(host.text("/etc/default/useradd"))
    except PermissionError:  # some distros keep it from the user who runs `plan`
        return {}


def today(host: Host) -> int:
    """For /etc/shadow, where day 0 would force a change of password."""
    date = host.source_date
    return max(int(time.time() if date is None else date) // 86400, 1)


def day(date: str) -> str:
    """A date as days since 1970, for /etc/shadow."""
    if date in ("", "-1") or date.isdecimal():
        return date.replace("-1", "")
    from datetime import date as Date

    try:
        days = (Date(*map(int, date.split("-"))) - Date(1970, 1, 1)).days
    except (TypeError, ValueError):
        raise ConfigError("expiredate is no date", "write it as YYYY-MM-DD") from None
    if days < 0:
        raise ConfigError("expiredate is before 1970", "give a later date")
    return str(days)


def password_file(host: Host, name: str) -> str:
    return SHADOW if row(host, SHADOW, name) else PASSWD


def password_row(host: Host, name: str) -> list[str] | None:
    return row(host, SHADOW, name) or row(host, PASSWD, name)


def password(host: Host, name: str) -> str:
    """The password field; empty for an account that is not local."""
    return (password_row(host, name) or ["", ""])[1]


def find(host: Host, name: str) -> Account | None:
    fields = row(host, PASSWD, name)
    if fields and len(fields) == 7 and fields[2].isdigit() and fields[3].isdigit():
        return Account(name, int(fields[2]), int(fields[3]), *fields[4:])
    if host.running:  # a directory service may know it
        import pwd

        try:
            found = pwd.getpwnam(name)
        except KeyError:
            return None
        return Account(name, found.pw_uid, found.pw_gid, *found[4:])
    return Account("root", 0, 0, "root", "/root", "/bin/sh") if name == "root" else None


def accounts(host: Host) -> list[Account]:
    """Those in /etc/passwd."""
    return list(filter(None, (find(host, fields[0]) for fields in rows(host, PASSWD))))


def require(host: Host, name: str) -> Account:
    if account := find(host, name):
        return account
    raise missing(host, "user", name)


def missing(host: Host, kind: str, name: str) -> Failure | Skip:
    if not host.privileged:
        return Skip(NEEDS_ROOT)
    return NoSuchAccount(f"there is no {kind} {name!r}", f"add it under '{kind}s'")


def group_id(host: Host, name: str) -> int | None:
    fields = row(host, GROUP, name)
    if fields and len(fields) > 2 and fields[2].isdigit():
        return int(fields[2])
    if name.isdecimal():
        return int(name)
    if host.running:
        import grp

        try:
            return grp.getgrnam(name).gr_gid
        except KeyError:
            return None
    return 0 if name == "root" else None


def group_name(host: Host, group: str) -> str:
    """The name of a group that may be given by its number."""
    candidates = rows(host, GROUP) if group.isdecimal() else []
    return next((fields[0] for fields in candidates if fields[2:3] == [group]), group)


def members(host: Host, group: str, path: str = GROUP) -> list[str]:
    return list(filter(None, (row(host, path, group) or [""])[-1].split(",")))


def owner(host: Host, spec: str) -> tuple[int, int]:
    """The ids for `user`, `user:group` or `:group`; -1 for a part that is left out."""
    if spec == "root:root":
        return 0, 0
    user, _, group = (part.strip() for part in spec.partition(":"))
    uid = gid = -1
    if user.lower() not in ("", "-1", "none"):
        uid = int(user) if user.isdecimal() and not find(host, user) else require(host, user).uid
    if group.lower() not in ("", "-1", "none"):
        found = group_id(host, group)
        if found is None:
            raise missing(host, "group", group)
        gid = found
    return uid, gid
