"""users_groups: make groups and users, with their passwords, rules and keys."""

from __future__ import annotations

from functools import partial
from typing import Any

from tiny_ci import table
from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError, Transient, describe
from tiny_ci.host import distro
from tiny_ci.host.accounts import account_files, account_tools, accounts, passwords, user_db
from tiny_ci.host.accounts.account_tools import NewUser
from tiny_ci.modules import set_passwords, write_files
from tiny_ci.state.ledger import BAKED, LEFT, RETRY
from tiny_ci.support import logins, shells, sudoers, user_entries
from tiny_ci.support.logins import MAKING
from tiny_ci.support.ssh import authorized_keys
from tiny_ci.support.user_entries import Accounts, Password, User

# An account, whether to make its groups, and the fields that only the image's default gives.
Wanted = tuple[NewUser, bool, tuple[str, ...]]


def parse(config: Config, problems: Problems) -> Accounts:
    return user_entries.read(config)


def waits(wanted: Accounts, context: Context) -> bool:
    return bool(wanted.snap_users)


def merge(given: Layer, stored: Layer) -> Layer:
    """set_passwords will not apply the stored passwords, so they must not outrank the file's."""
    return stack(given, {"password": None, "chpasswd": None})


def run(wanted: Accounts, context: Context) -> None:
    spared = [] if context.mode.locks_passwords else _with_unmentioned_password(wanted, context)
    if not distro.is_raspberry_pi_os(context.host, context.distro):
        _make_all(wanted, spared, context)
        return
    from tiny_ci.support import placeholder, wizard

    people = [user for user in wanted.users if _is_person(user, context)]
    context.attempt("placeholder", placeholder.give_away, people)
    _make_all(wanted, spared, context)
    wizard.dismiss(context)


def _is_person(user: User, context: Context) -> bool:
    """Whether the user is meant to log in, or else asks for the first person's uid."""
    gets_top_level = user.name == user_entries.default_name(context.config)
    has_login = (
        user.password
        or user.name in set_passwords.names(context.config)
        or _has_key(user._replace(is_default=gets_top_level), context)
    )
    is_open = user.new.has_home and not user.redirect and not shells.is_restricted(user.new.shell)
    return bool(has_login and is_open) or user.new.uid == "1000"


def _make_all(wanted: Accounts, spared: list[str], context: Context) -> None:
    for group in wanted.groups:
        context.attempt(f"group {group}", _make_group, group)
    made = [
        user
        for user in wanted.users
        if context.attempt(f"user {user.name}", _make_user, _account_of(user), _line)
    ]
    # An administrator may have removed one since an earlier boot.
    users = [
        user
        for user in made
        if user_db.find(context.host, user.name)
        and not logins.is_revoked(context, f"account {user.name}")
    ]
    for group, members in wanted.groups.items():
        for name in members:
            if context.state(f"user {name}") != RETRY:
                context.attempt(f"member {name} of {group}", _join, (group, name))
    write_files.write_waiting(context, last_chance=False)
    set_later = set_passwords.names(context.config)
    for user in users:
        lock = None if user.name in set_later else _is_to_lock(user, wanted, context)
        password = (user.name, user.password, lock)
        if context.state(f"user {user.name}") != LEFT and user.name not in spared:
            entry = f"password of {user.name}"
            context.attempt(entry, _set_password, password, set_passwords.state)
        _install_keys(user, wanted.default, context)
        if user.doas:
            entry = f"doas rules of {user.name}"
            context.attempt(entry, sudoers.grant_doas, (user.name, user.doas))
    sudoers.grant({user.name: user.sudo for user in users if user.sudo}, context)
    for snap_user in wanted.snap_users:
        context.attempt(f"snap user {snap_user[0]}", _make_snap_user, snap_user)


def _with_unmentioned_password(wanted: Accounts, context: Context) -> list[str]:
    silent = (user.name for user in wanted.users if not user.speaks_of_password)
    return [name for name in silent if user_db.find(context.host, name)]


def _has_key(user: User, context: Context) -> bool:
    from tiny_ci.support import access

    config, lines = context.config, list(user.keys)
    if user.is_default:
        lines += authorized_keys.read(config["ssh_authorized_keys"])
        if config["allow_public_ssh_keys"].flag(True):
            lines += "\n".join(context.record.public_keys).splitlines()
    imports = user.import_ids or (user.is_default and config["ssh_import_id"].value)
    keys = filter(None, map(authorized_keys.parse_line, lines))
    return bool(imports) or any(map(access.gives_shell, keys))


def _is_to_lock(user: User, wanted: Accounts, context: Context) -> bool | None:
    """A password that is the only way in is locked only on request. None leaves it as it is."""
    if "lock_passwd" in user.stated or not user.lock:
        return user.lock
    if user.password:
        is_from_image = not user.speaks_of_password  # then the image's `lock_passwd` holds too
        return is_from_image or not user.password.value or _has_key(user, context)
    current = user_db.password(context.host, user.name) if context.host.privileged else ""
    if current[:1] in ("", "x", *passwords.LOCKS) or not context.mode.unattended:
        return True
    origin = logins.password_origin(context, user.name)
    has_other = set_passwords.names(context.config) or any(
        each.password or _has_key(each, context) for each in wanted.users
    )
    # A stock password of the image's default user is known to strangers.
    is_needed = not has_other and (origin or not user.is_default)
    return None if origin == BAKED or is_needed else True


def _account_of(user: User) -> Wanted:
    inherited = [key for key in ("gecos", "shell", "homedir") if key not in user.stated]
    return user.new, user.create_groups, tuple(inherited if user.is_default else ())


def _make_group(name: str, context: Context) -> None:
    if context.mode.new_root:
        from tiny_ci.support import same_ids

        same_ids.for_group(name, context)
    accounts.add_group(context.host, name)


def _add_member(group: str, name: str, context: Context) -> None:
    host = context.host

    def look() -> bool:
        return name in user_db.members(host, user_db.group_name(host, group))

    add = partial(accounts.add_member, host, group, name)
    logins.change(context, f"{name}'s place in group {group}", look, add)


def _join(wanted: tuple[str, str], context: Context) -> None:
    group, name = wanted
    if logins.is_revoked(context, f"account {name}"):
        return
    if user_db.find(context.host, name) or not context.host.privileged:
        _add_member(group, name, context)
    elif not logins.was_removed(context, name):
        context.warn(f"there is no user {name!r} to add to group {group}; add it under 'users'")


def _line(wanted: Wanted, context: Context) -> object:
    return user_db.find(context.host, wanted[0].name)


def _make_user(wanted: Wanted, context: Context) -> None:
    (user, create_groups, inherited), host = wanted, context.host
    account_files.require_privilege(host)
    if logins.is_revoked(context, f"account {user.name}"):
        authorized_keys.close_account(host, user.name, "")  # the new image may have it
        return
    if context.mode.new_root:
        from tiny_ci.support import same_ids

        user = same_ids.for_user(user, context)
    is_new = logins.is_unfinished(context, user.name)
    if not is_new and context.made(logins.ACCOUNT, user.name) is None:
        blank: dict[str, Any] = dict.fromkeys(inherited, "")
        user = user._replace(**blank)
    user = _as_edited(user, context)

    def look() -> object:
        account = user_db.find(host, user.name)
        return account and (account.gecos, account.shell)

    def expiry() -> object:
        return (user_db.row(host, user_db.SHADOW, user.name) or [])[6:8]

    make = partial(_make_account, user, create_groups, context)
    logins.change(context, f"account {user.name}", look, make)
    if account := user_db.find(host, user.name):
        for group in user.groups:
            _add_member(group, user.name, context)
        primary = user.primary_group  # `clean --all` takes a privileged one away
        if primary in logins.PRIVILEGED_GROUPS and user_db.group_id(host, primary) != account.gid:
            _add_member(primary, user.name, context)
        if user.expiredate or user.inactive:
            change = partial(accounts.change_expiry, host, NewUser(user.name) if is_new else user)
            logins.change(context, f"{user.name}'s expiry", expiry, change)


def _as_edited(user: NewUser, context: Context) -> NewUser:
    """A new root gives back no shell or group that was taken away on the last."""
    edits = logins.edits(context)
    groups = (g for g in user.groups if edits.get(f"{user.name}'s place in group {g}", True))
    _, shell = edits.get(f"account {user.name}", ("", user.shell))
    return user._replace(groups=tuple(groups), shell=shell)


def _make_account(user: NewUser, create_groups: bool, context: Context) -> None:
    host = context.host
    half_made, exists = context.recall(MAKING, user.name), user_db.find(host, user.name)
    for key in account_tools.of(host).cannot:
        if getattr(user, key):
            context.warn(f"{key} of {user.name} is ignored: BusyBox's adduser cannot set it")
    user = user._replace(shell=shells.for_now(user, context))
    for group in filter(None, (*user.groups, user.primary_group) if create_groups else ()):
        accounts.add_group(host, group)
    if exists and not half_made:
        accounts.change_user(host, user)
        _name_what_is_left(user, exists, context)
        return
    user = logins.with_safe_uid(user, context)
    context.remember_now(MAKING, user.name, "started")
    try:
        with context.making(logins.ACCOUNT, [user.name]):
            (accounts.finish_user if half_made else accounts.add_user)(host, user)
    except Exception as error:
        if not user_db.find(host, user.name):  # so an account made by hand later is not ours
            context.remember(MAKING, user.name, None)
            raise
        if isinstance(error, ConfigError):
            raise
        # The tool took the entry, so what stopped it, such as a read-only /home, may pass.
        raise Transient(describe(error)) from error
    context.remember(MAKING, user.name, None)


def _name_what_is_left(user: NewUser, account: user_db.Account, context: Context) -> None:
    """Changing one of these would part the user from their files."""
    gid = user.primary_group and str(user_db.group_id(context.host, user.primary_group))
    pairs = {
        "homedir": (user.homedir, account.home),
        "uid": (user.uid, str(account.uid)),
        "primary_group": (gid, str(account.gid)),
    }
    left = [key for key, (wanted, found) in pairs.items() if wanted not in ("", found)]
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
    if password and (password.value or not lock):
        with context.making(logins.PASSWORD, [name]):
            store = passwords.set_hash if password.is_hash else passwords.set_plain
            store(host, name, password.value)
    has_password = passwords.has_password(host, name)
    if lock:
        locked = passwords.lock(host, name)
        if has_password and (locked or password):
            context.notice(f"the password of {name} is locked; set lock_passwd: false to use it")
    elif password and not (password.value.startswith(("!", "*")) and password.is_hash):
        passwords.unlock(host, name)
    elif passwords.field(host, name).startswith(("!", "*")):
        passwords.lock(host, name)  # sshd may need the other kind of lock to take keys
        if not password:
            context.notice(f"{name} has no password that works; lock_passwd: false needs one given")


def _install_keys(user: User, default: User | None, context: Context) -> None:
    entry = f"keys of {user.name}"
    authorized_keys.restore_added(user.name, context)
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
