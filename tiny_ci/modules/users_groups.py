"""users_groups: make groups and users, with their passwords, rules and keys."""

from __future__ import annotations

from functools import partial

from tiny_ci import table
from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.host.accounts import account_files, account_tools, accounts, passwords, user_db
from tiny_ci.host.accounts.account_tools import NewUser
from tiny_ci.modules import set_passwords, write_files
from tiny_ci.state.ledger import LEFT, RETRY
from tiny_ci.support import logins, sudoers, user_entries
from tiny_ci.support.ssh import authorized_keys, host_keys, sshd
from tiny_ci.support.user_entries import Accounts, Password, User

MAKING = "making"  # the topic of a note that stands while an account may be half made


def parse(config: Config, problems: Problems) -> Accounts:
    return user_entries.read(config)


def waits(wanted: Accounts, context: Context) -> bool:
    return bool(wanted.snap_users)


def merge(given: Layer, stored: Layer) -> Layer:
    """set_passwords will not apply the stored passwords, so they must not outrank the file's."""
    return stack(given, {"password": None, "chpasswd": None})


def run(wanted: Accounts, context: Context) -> None:
    spared = [] if context.mode.locks_passwords else _with_unmentioned_password(wanted, context)
    for group in wanted.groups:
        context.attempt(f"group {group}", _make_group, group)
    made = [
        user
        for user in wanted.users
        if context.attempt(f"user {user.name}", _make_user, (user.new, user.create_groups), _line)
    ]
    # An administrator may have removed one since an earlier boot.
    users = [user for user in made if user_db.find(context.host, user.name)]
    for group, members in wanted.groups.items():
        for name in members:
            if context.state(f"user {name}") != RETRY:
                context.attempt(f"member {name} of {group}", _join, (group, name))
    write_files.write_waiting(context, last_chance=False)
    set_later = set_passwords.names(context.config)
    for user in users:
        password = (user.name, user.password, None if user.name in set_later else user.lock)
        if context.state(f"user {user.name}") != LEFT and user.name not in spared:
            entry = f"password of {user.name}"
            context.attempt(entry, _set_password, password, set_passwords.state)
        _install_keys(user, wanted.default, context)
        if user.doas:
            context.attempt(
                f"doas rules of {user.name}", sudoers.grant_doas, (user.name, user.doas)
            )
    sudoers.grant({user.name: user.sudo for user in users if user.sudo}, context)
    for snap_user in wanted.snap_users:
        context.attempt(f"snap user {snap_user[0]}", _make_snap_user, snap_user)


def _with_unmentioned_password(wanted: Accounts, context: Context) -> list[str]:
    silent = (user.name for user in wanted.users if not user.speaks_of_password)
    return [name for name in silent if user_db.find(context.host, name)]


def _make_group(name: str, context: Context) -> None:
    accounts.add_group(context.host, name)


def _add_member(group: str, name: str, context: Context) -> None:
    host = context.host

    def look() -> bool:
        return name in user_db.members(host, user_db.group_name(host, group))

    add = partial(accounts.add_member, host, group, name)
    logins.change(context, f"{name}'s place in group {group}", look, add)


def _join(wanted: tuple[str, str], context: Context) -> None:
    group, name = wanted
    if user_db.find(context.host, name) or not context.host.privileged:
        _add_member(group, name, context)
    elif not logins.was_removed(context, name):
        context.warn(f"there is no user {name!r} to add to group {group}; add it under 'users'")


def _line(wanted: tuple[NewUser, bool], context: Context) -> object:
    return user_db.find(context.host, wanted[0].name)


def _make_user(wanted: tuple[NewUser, bool], context: Context) -> None:
    (user, _), host = wanted, context.host
    account_files.require_privilege(host)

    def look() -> object:
        account = user_db.find(host, user.name)
        return account and (account.gecos, account.shell)

    logins.change(context, f"account {user.name}", look, partial(_make_account, *wanted, context))
    if _is_ours(user.name, context) and user_db.find(host, user.name):
        for group in user.groups:
            _add_member(group, user.name, context)


def _make_account(user: NewUser, create_groups: bool, context: Context) -> None:
    host = context.host
    half_made, exists = context.recall(MAKING, user.name), user_db.find(host, user.name)
    if exists and not half_made and not _is_ours(user.name, context):
        _name_what_is_left(user, exists, context)
        return
    user = _as_the_image_allows(user, context)
    for group in filter(None, (*user.groups, user.primary_group) if create_groups else ()):
        accounts.add_group(host, group)
    if exists and not half_made:
        accounts.change_user(host, user)
        return
    context.remember_now(MAKING, user.name, "started")
    try:
        with context.making(logins.ACCOUNT, [user.name]):
            (accounts.finish_user if half_made else accounts.add_user)(host, user)
    except Exception:
        if not user_db.find(host, user.name):  # so an account made by hand later is not ours
            context.remember(MAKING, user.name, None)
        raise
    context.remember(MAKING, user.name, None)


def _as_the_image_allows(user: NewUser, context: Context) -> NewUser:
    """The user as this image can have it. No SSH server lets in a user whose shell is missing."""
    host = context.host
    for key in account_tools.of(host).cannot:
        if getattr(user, key):
            context.warn(f"{key} of {user.name} is ignored: BusyBox's adduser cannot set it")
    program = user.shell.rpartition("/")[2]
    if program in ("", "nologin", "false") or not host.which("/bin/sh"):
        return user
    if host.which(user.shell):
        listed = user.shell in (host.text("/etc/shells") or "/bin/sh /bin/csh").split()
        if not listed and not host_keys.for_openssh(host):
            context.warn(f"Dropbear refuses {user.name} until /etc/shells lists {user.shell}")
    elif program not in str(context.config["packages"].value):
        if program == "bash":
            context.notice(f"{user.shell} is not in this image, so {user.name} gets /bin/sh")
            return user._replace(shell="/bin/sh")
        context.notice(f"{user.name} cannot log in until {user.shell} is installed")
    return user


def _is_ours(name: str, context: Context) -> bool:
    return context.made(logins.ACCOUNT, name) is not None


def _name_what_is_left(user: NewUser, account: user_db.Account, context: Context) -> None:
    has = {"gecos": account.gecos, "homedir": account.home, "shell": account.shell}
    left = [key for key, value in has.items() if getattr(user, key) not in ("", value)]
    left += ["uid"] * (user.uid not in ("", str(account.uid)))
    if any(user.name not in user_db.members(context.host, group) for group in user.groups):
        left.append("groups")
    if left:
        context.notice(
            f"{user.name} was there already, so these stay as they are: {', '.join(left)}"
        )


def _set_password(wanted: tuple[str, Password | None, bool | None], context: Context) -> None:
    """With `lock` None, set_passwords has the last word, and nothing here may undo it."""
    name, password, lock = wanted
    if lock is not None and user_db.row(context.host, user_db.PASSWD, name):
        logins.change_password(context, name, partial(_store, name, password, lock, context))


def _store(name: str, password: Password | None, lock: bool, context: Context) -> None:
    host = context.host
    is_theirs = not _is_ours(name, context)
    if password and password.only_if_new and is_theirs and passwords.has_password(host, name):
        if passwords.field(host, name).lstrip(passwords.LOCKS) != password.value:
            context.notice(f"'passwd' is ignored for {name}, who has one; use hashed_passwd")
    elif password and (password.value or not lock):
        with context.making(logins.PASSWORD, [name]):
            store = passwords.set_hash if password.is_hash else passwords.set_plain
            store(host, name, password.value)
    has_password = passwords.has_password(host, name)
    if lock:
        locked = passwords.lock(host, name, sshd.uses_pam)
        if has_password and (locked or password):
            context.notice(f"the password of {name} is locked; set lock_passwd: false to use it")
    elif not has_password and passwords.field(host, name).startswith("!"):
        passwords.lock(host, name, sshd.uses_pam)
    elif not (password and password.value.startswith(("!", "*")) and password.is_hash):
        passwords.unlock(host, name)


def _install_keys(user: User, default: User | None, context: Context) -> None:
    entry = f"keys of {user.name}"
    if user.keys:
        wanted = (user.name, user.keys, "")
        context.attempt(entry, authorized_keys.install, wanted, authorized_keys.state)
    if user.redirect and not default:
        context.warn(f"ssh_redirect_user of {user.name} needs a default user; list 'default'")
    elif user.redirect and default and context.record.public_keys:
        options = authorized_keys.redirection(authorized_keys.REDIRECT, default.name, user.name)
        wanted = (user.name, tuple(context.record.public_keys), options)
        context.attempt(f"redirected {entry}", authorized_keys.install, wanted)


def _make_snap_user(wanted: tuple[str, bool], context: Context) -> None:
    address, known = wanted
    if context.made(logins.SNAP_USER, address) is None:
        context.require(table.SERVICES)
        options = ["--sudoer", "--json", "--known"] if known else ["--sudoer", "--json"]
        with context.making(logins.SNAP_USER, [address] if context.host.running else []):
            context.host.run(["snap", "create-user", *options, address])
