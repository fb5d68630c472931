"""Users and groups."""

from __future__ import annotations

from functools import partial

from tiny_ci.errors import ConfigError, Failure
from tiny_ci.host import Host
from tiny_ci.host.accounts import account_files, account_tools, direct, homes, user_db
from tiny_ci.host.accounts.account_files import Rows, run_tool
from tiny_ci.host.accounts.account_tools import NewUser


def add_group(host: Host, name: str, gid: str = "") -> None:
    if user_db.group_id(host, name) is not None:
        _complete_gshadow(host, name)
        return
    host.disk.recorder.note("group", name)
    if direct.is_needed(host):
        direct.add_group(host, name, gid)
    else:
        program, *words = account_tools.of(host).add_group
        run_tool(host, [program, *(["-g", gid] if gid else []), *words, name])
    _complete_gshadow(host, name)
    host.changed("account", f"group {name}", "created")


def add_member(host: Host, group: str, name: str) -> None:
    group = user_db.group_name(host, group)
    if name in user_db.members(host, group):
        return
    user_db.require(host, name)
    if direct.is_needed(host):
        direct.add_member(host, group, name)
    else:
        words = account_tools.of(host).add_member
        run_tool(host, [word.format(user=name, group=group) for word in words])
    host.changed("account", f"user {name}", f"added to {group}")


def remove_member(host: Host, group: str, name: str) -> None:
    def change(rows: Rows) -> Rows:
        return [_without_user([f], user_db.GROUP, name)[0] if f[0] == group else f for f in rows]

    if name in user_db.members(host, group):
        for path in (user_db.GSHADOW, user_db.GROUP):
            account_files.edit(host, path, change)
        if name not in user_db.members(host, group):
            host.changed("account", f"user {name} from group {group}", "removed")


def add_user(host: Host, user: NewUser) -> None:
    """Make an account that has no password, yet is not locked against keys."""
    if not user.primary_group and user_db.group_id(host, user.name) is not None:
        user = user if user.no_user_group else user._replace(primary_group=user.name)
    home_existed = host.exists(user.home)
    _announce(host, user)
    if direct.is_needed(host):
        direct.add_user(host, user)
        _complete_gshadow(host, user.name)
    elif account_tools.of(host).complete:
        flags = ["--create-home" if user.has_home else "--no-create-home"]
        if not (user.primary_group or user.no_user_group or host.exists(user_db.LOGIN_DEFS)):
            flags.append("--user-group")
        _run_add_user(host, user, flags)
    else:
        _add_user_in_steps(host, user)
    if user.system:  # useradd gives such an account no expiry, even on request
        with host.unreported():
            change_expiry(host, user)
    host.changed("account", f"user {user.name}", "created")
    account = user_db.require(host, user.name)
    if user.has_home:
        host.unflushed.add(account.home)
        if home_existed and homes.is_unclaimed(host, account):
            homes.populate(host, account)  # useradd leaves a home alone if a file was put there
        made = None if home_existed or host.running else host.stat(user.home)
        if made and made.st_uid != account.uid:  # useradd exits 0 though it could not chown it
            message = f"this build cannot give {user.home} to uid {account.uid}"
            raise Failure(message, "run it as root, or under fakeroot")


def _announce(host: Host, user: NewUser) -> None:
    """Tell the recorder what the tool will make."""
    recorder = host.disk.recorder
    recorder.note("user", user.name)
    if user.has_home:
        path = host.resolve(user.home)
        recorder.note("home", path, not host.exists(path))
        while not host.exists(path):
            recorder.keep(path)
            path = path.rpartition("/")[0]


def _run_add_user(host: Host, user: NewUser, flags: list[str]) -> None:
    tools = account_tools.of(host)
    argv = [*tools.add_user, *flags]
    for field, option in tools.options.items():
        if value := getattr(user, field):
            text = ",".join(value) if isinstance(value, tuple) else value
            argv += [option] if value is True else [option, text]
    run_tool(host, [*argv, "--", user.name])


def _add_user_in_steps(host: Host, user: NewUser) -> None:
    """Add a user with BusyBox. Like useradd, check the input first and make the home last."""
    ageing = _ageing(user)
    primary = user.primary_group or ("users" if user.no_user_group else "")
    for group in filter(None, (*user.groups, primary)):
        if not user_db.row(host, user_db.GROUP, user_db.group_name(host, group)):
            raise user_db.missing(host, "group", group)
    # adduser puts a system user in `nogroup`, and refuses a uid that is in use as a gid.
    if not primary and (user.system or user_db.group_name(host, user.uid) != user.uid):
        primary = user.name
        run_tool(host, ["addgroup", *(["-S"] if user.system else []), "--", primary])
    _run_add_user(host, user._replace(primary_group=user_db.group_name(host, primary)), [])
    with host.unreported():
        _complete_gshadow(host, user.name)
        for group in user.groups:
            add_member(host, group, user.name)
        file = user_db.password_file(host, user.name)
        account_files.set_field(host, file, user.name, 1, "*")
        for _, index, value in ageing:
            if value and file != user_db.SHADOW:
                raise ConfigError("expiredate and inactive need /etc/shadow", "add it to the image")
            if value:
                account_files.set_field(host, file, user.name, index, value)
        if user.has_home and not host.exists(user.home):
            homes.populate(host, user_db.require(host, user.name))


def change_user(host: Host, user: NewUser) -> None:
    """Update the shell and the GECOS field of an existing account."""
    account = user_db.require(host, user.name)
    is_local = user_db.row(host, user_db.PASSWD, user.name)
    for field, index in (("gecos", 4), ("shell", 6)):
        wanted = getattr(user, field)
        if is_local and wanted and wanted != getattr(account, field):
            account_files.set_field(host, user_db.PASSWD, user.name, index, wanted)
            host.changed("account", f"user {user.name}", f"{field} changed")


def change_expiry(host: Host, user: NewUser) -> None:
    """Give an existing account the `expiredate` and `inactive` that are stated."""
    ageing, row = _ageing(user), user_db.row(host, user_db.SHADOW, user.name)
    for field, index, value in ageing:
        if not row:
            raise ConfigError("expiredate and inactive need /etc/shadow", "add it to the image")
        if row[index : index + 1] != [value]:
            account_files.set_field(host, user_db.SHADOW, user.name, index, value)
            host.changed("account", f"user {user.name}", f"{field} changed")


def _ageing(user: NewUser) -> list[tuple[str, int, str]]:
    """Each stated key, with the index and the value of its field in /etc/shadow."""
    inactive, expiry = user.inactive.replace("-1", ""), user_db.day(user.expiredate)
    fields = ("inactive", 6, inactive), ("expiredate", 7, expiry)
    return [each for each in fields if getattr(user, each[0])]


def finish_user(host: Host, user: NewUser) -> None:
    """Complete an account that we were creating when the tool was interrupted."""
    account = user_db.find(host, user.name)
    _complete_gshadow(host, user.name)
    if not (account and _is_in_use(host, account)):
        # Nobody can have logged in yet, so making it again loses nothing.
        for path in filter(host.exists, account_files.FILES):
            account_files.edit(host, path, partial(_without_user, path=path, name=user.name))
        add_user(host, user._replace(uid=str(account.uid)) if account else user)
    account = user_db.require(host, user.name)
    home = host.stat(account.home)
    is_theirs = not home or home.st_uid == account.uid or homes.is_unclaimed(host, account)
    if user.has_home and is_theirs:
        homes.populate(host, account)


def _is_in_use(host: Host, account: user_db.Account) -> bool:
    """An account gets a password only after the tool has succeeded."""
    row = user_db.password_row(host, account.name)
    return not row or row[1].lstrip("!*") not in ("", "x")


def _without_user(rows: Rows, path: str, name: str) -> Rows:
    if path not in (user_db.GROUP, user_db.GSHADOW):
        return [fields for fields in rows if fields[0] != name]
    return [[*f[:-1], ",".join(m for m in f[-1].split(",") if m != name)] for f in rows]


def _complete_gshadow(host: Host, name: str) -> None:
    """The tools write /etc/group first, and may have been stopped there."""
    if host.live or (host.privileged and not host.dry):
        is_local = user_db.row(host, user_db.GROUP, name) and host.exists(user_db.GSHADOW)
        if is_local and not user_db.row(host, user_db.GSHADOW, name):
            added = [name, "!", "", ",".join(user_db.members(host, name))]
            account_files.edit(host, user_db.GSHADOW, lambda rows: [*rows, added])
