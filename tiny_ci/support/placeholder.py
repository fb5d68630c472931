"""Raspberry Pi OS ships uid 1000 as a placeholder, which becomes the first user's account."""

from __future__ import annotations

import errno
import re
from functools import partial

from tiny_ci.engine.context import Context, Kind
from tiny_ci.host import Host, services
from tiny_ci.host.accounts import account_files, accounts, homes, user_db
from tiny_ci.host.accounts.account_files import Rows
from tiny_ci.host.accounts.user_db import Account
from tiny_ci.support import logins, secret_files, shells, sudoers
from tiny_ci.support.ssh import authorized_keys
from tiny_ci.support.user_entries import User

UID, USUAL_NAME = 1000, "pi"
WIZARD = "userconfig.service"  # it is enabled until the placeholder has been given to someone
# The account's line before and after, while a rename is under way. It lies with the account
# files, so that any instance finishes it.
JOURNAL = "/etc/.tiny-ci-rename"
TRACES_OF_USE = (".bash_history", ".xsession-errors", ".Xauthority")
NAMED_AFTER_USER = ("/var/mail", "/var/spool/cron/crontabs", "/var/lib/systemd/linger")
GETTY = "/etc/systemd/system/getty@tty1.service.d/autologin.conf"
LIGHTDM = "/etc/lightdm/lightdm.conf"
# Each pattern ends where the user's name begins.
AUTOLOGIN = {GETTY: r"^ExecStart=.*\s(?:--autologin[ =]|-a )", LIGHTDM: r"^autologin-user\s*=\s*"}
SUSPENDED = "# tiny-ci: the config gives this user other rules: "


def first_account(host: Host) -> Account | None:
    return next((each for each in user_db.accounts(host) if each.uid == UID), None)


def find(host: Host) -> Account | None:
    """The account with uid 1000, if nobody can log in to it or has done so."""
    account = first_account(host)
    if not account or _has_login(host, account):
        return None
    is_used = any(host.exists(f"{account.home}/{name}") for name in TRACES_OF_USE)
    is_closed = account.shell.rpartition("/")[2] in shells.NO_LOGIN
    return account if is_closed or (account.name == USUAL_NAME and not is_used) else None


def _has_login(host: Host, account: Account) -> bool:
    """A locked password counts, and so does an empty one."""
    password = user_db.password(host, account.name)
    files = authorized_keys.paths_for(host, account)
    return not re.fullmatch("[!*]+", password) or any(host.text(path).strip() for path in files)


def give_away(users: list[User], context: Context) -> None:
    """Give the placeholder to the first user who fits, preferring one with its uid or name."""
    host = context.host
    account_files.require_privilege(host)
    _finish_rename(host)
    if not (account := find(host)):
        return
    # Without the wizard, it may be an account that its owner has closed.
    may_rename = services.is_enabled(host, WIZARD)
    fitting = [
        user
        for user in users
        if user.name == account.name or (may_rename and not user_db.find(host, user.name))
        if user.new.uid in ("", str(UID))
    ]
    fitting.sort(key=lambda user: (not user.new.uid, user.name != account.name))
    if fitting and (may_rename or account.name == USUAL_NAME):
        _give(account, fitting[0], context)


def _give(old: Account, user: User, context: Context) -> None:
    host, wanted = context.host, user.new
    usual_shell = "/bin/bash" if host.which("/bin/bash") else shells.FALLBACK
    new = old._replace(
        name=user.name,
        home=old.home if user.name == old.name and not wanted.homedir else wanted.home,
        shell=shells.for_now(wanted, context) or usual_shell,
    )
    primary = wanted.primary_group or ("users" if wanted.no_user_group else "")
    if primary and user.create_groups and primary != user.name:
        accounts.add_group(host, primary)
    if primary and (gid := user_db.group_id(host, primary)) is not None:
        new = new._replace(gid=gid)
    before = f"{_line(old)}\n{','.join(_groups(host, old.name))}"
    _note_contents(host, home := host.resolve(old.home), is_top=True)
    host.disk.recorder.note("lent home", home)
    with context.making(RENAMED, [new.name], before):
        pass  # the record stays if a step fails, since the next boot goes on
    if "sudo" in user.stated and not any(re.search(r"NOPASSWD:\s*ALL$", x) for x in user.sudo):
        _edit_sudoers(host, rf"^(?={re.escape(old.name)}\s)", SUSPENDED)
    if old.name in sudoers.named(host):  # a seed without users has made it the default user
        host.write(sudoers.FILE, sudoers.with_block(host.text(sudoers.FILE), old.name, []))
    _rename(host, old, new)


def _note_contents(host: Host, folder: str, is_top: bool = False) -> None:
    """Record what the home holds, so that `reset` removes the rest and restores its top files."""
    for path in (f"{folder}/{name}" for name in host.names(folder)):
        host.disk.recorder.note("in lent home", path)
        if host.link(path) is None and host.is_dir(path):
            _note_contents(host, path)
        elif is_top:
            host.disk.recorder.keep(path, stays=True)


def _finish_rename(host: Host) -> None:
    if journal := host.text(JOURNAL):
        _rename(host, *map(_account, journal.splitlines()))


def _rename(host: Host, old: Account, new: Account) -> None:
    """Each step can be repeated. Once /etc/passwd has the new name, the old one is anyone's."""

    def change(rows: Rows) -> Rows:
        rest = _line(new).split(":")[2:]
        return [[new.name, row[1], *rest] if row[0] == old.name else row for row in rows]

    with host.unreported():
        host.write(JOURNAL, f"{_line(old)}\n{_line(new)}\n", 0o600)
    host.flush()
    if first_account(host) == old:
        if old.name != new.name:
            _rename_in_files(host, old.name, new.name)
        account_files.edit(host, user_db.PASSWD, change)
    host.changed("account", f"user {new.name}", f"takes the place of {old.name}")
    _move_home(host, old, new)
    host.flush()
    with host.unreported():
        host.remove(JOURNAL)


def _rename_in_files(host: Host, old: str, new: str) -> None:
    def renamed(rows: Rows, lists: tuple[int, ...]) -> Rows:
        is_free = all(row[0] != new for row in rows)
        for row in rows:
            for index in (*lists, 0) if is_free else lists:
                if index < len(row):
                    row[index] = ",".join(new if x == old else x for x in row[index].split(","))
        return rows

    # A group that has the new name already, such as `operator`, stays what it is.
    lists = {user_db.GROUP: (3,), user_db.GSHADOW: (2, 3)}
    for path in filter(host.exists, account_files.FILES):
        if path != user_db.PASSWD:
            account_files.edit(host, path, partial(renamed, lists=lists.get(path, ())))
    name = re.escape(old)
    _edit_sudoers(host, rf"^(Defaults:|{SUSPENDED})?{name}(?=\s)", rf"\g<1>{new}")
    for path, start in AUTOLOGIN.items():
        _substitute(host, path, rf"({start}){name}(?!\S)", rf"\g<1>{new}")
    for folder in NAMED_AFTER_USER:
        host.move(f"{folder}/{old}", f"{folder}/{new}")


def _edit_sudoers(host: Host, pattern: str, replacement: str) -> None:
    paths = (f"{sudoers.FOLDER}/{name}" for name in host.names(sudoers.FOLDER))
    for path in (sudoers.MAIN, *paths):
        if path != sudoers.FILE:
            _substitute(host, path, pattern, replacement)


def _substitute(host: Host, path: str, pattern: str, replacement: str) -> None:
    text = host.text(path) if host.is_file(path) else ""
    if (new := re.sub(pattern, replacement, text, flags=re.MULTILINE)) != text:
        host.write(path, new)


def _move_home(host: Host, old: Account, new: Account) -> None:
    """`write_files` may have begun the new home. One with an owner is left as it is."""
    info = host.stat(old.home)
    is_moved = old.home != new.home and info and info.st_uid == old.uid
    try:
        if is_moved and homes.is_unclaimed(host, new):
            for name in host.names(old.home):
                host.move(f"{old.home}/{name}", f"{new.home}/{name}")
            if not host.names(old.home):
                host.remove(old.home)
        elif is_moved:
            host.move(old.home, new.home)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EBUSY):  # else it gets a new home
            raise
    if not host.exists(new.home) or homes.is_unclaimed(host, new):
        homes.populate(host, new)


def _line(account: Account) -> str:
    return ":".join(map(str, (account.name, "x", *account[1:])))


def _account(line: str) -> Account:
    name, _, uid, gid, *rest = line.split(":")
    return Account(name, int(uid), int(gid), *rest)


def _groups(host: Host, name: str) -> list[str]:
    return [row[0] for row in user_db.rows(host, user_db.GROUP) if name in row[-1].split(",")]


def _give_back(host: Host, name: str, before: str) -> None:
    """Make it the placeholder again, unless a login of it is spared. Its files stay."""
    line, _, groups = before.partition("\n")
    _finish_rename(host)
    account, old = first_account(host), _account(line)
    if not account or account.name != name:
        return
    logins.remove_password(host, name, "")
    for path in authorized_keys.paths_for(host, account):
        secret_files.remove_through_links(host, path)
    for group in set(_groups(host, name)) - set(groups.split(",")):
        accounts.remove_member(host, group, name)
    if not _has_login(host, account) and (old.name == name or not user_db.find(host, old.name)):
        _edit_sudoers(host, f"^{SUSPENDED}", "")
        if account != old:
            _rename(host, account, old)


KINDS = (RENAMED,) = (Kind("renamed account", _give_back),)
