"""Raspberry Pi OS's first-boot wizard, which lets whoever is at the keyboard make the user."""

from __future__ import annotations

import re

from tiny_ci.engine.context import Context, Kind
from tiny_ci.host import Host, firmware, services
from tiny_ci.host.accounts import accounts, user_db
from tiny_ci.host.accounts.account_tools import NewUser
from tiny_ci.support import access, logins, placeholder
from tiny_ci.support.placeholder import AUTOLOGIN, GETTY, LIGHTDM, WIZARD
from tiny_ci.support.ssh import authorized_keys, sshd

CONSOLE = "getty@tty1.service"
DESKTOP_USER = "rpi-first-boot-wizard"  # a desktop logs in as this one to show the wizard
WANTS_AUTOLOGIN = "/var/lib/userconf-pi/autologin"
BANNER = "/etc/ssh/sshd_config.d/rename_user.conf"
FILES = (BANNER, "/etc/xdg/autostart/piwiz.desktop", "/etc/sudoers.d/010_wiz-nopasswd")


def dismiss(context: Context) -> None:
    """Switch the wizard off once a login that we gave works. Modules that give logins call it."""
    host = context.host
    if host.privileged and services.is_enabled(host, WIZARD):
        owners = [each for each in user_db.accounts(host) if _can_log_in(each, context)]
        if owners:
            first = min(owners, key=lambda each: (each.uid != placeholder.UID, each.uid == 0))
            context.attempt("first-boot wizard", _switch_off, first.name)


def _can_log_in(account: user_db.Account, context: Context) -> bool:
    host = context.host
    things = [(logins.PASSWORD, account.name)]
    if host.exists(account.home):
        path = authorized_keys.path_for(host, account)
        keys = authorized_keys.keys_in(host, path)
        things += [(authorized_keys.KEY, f"{path} {key.blob}") for key in keys]
    given = [(kind.name, each) for kind, each in things if context.made(kind, each) is not None]
    return bool(given) and access.any_works(host, given)


def _switch_off(name: str, context: Context) -> None:
    """The unit goes last, so that the next boot finishes an interrupted run."""
    host, has_banner = context.host, context.host.exists(BANNER)
    has_new_getty = _hand_over_autologin(name, context)
    for path in FILES:
        _change(path, "", context)
    if desktop_user := user_db.find(host, DESKTOP_USER):
        with context.making(PART, [DESKTOP_USER], desktop_user.shell):
            accounts.change_user(host, NewUser(DESKTOP_USER, shell="/usr/sbin/nologin"))
    if services.is_installed(host, CONSOLE):
        services.enable(host, CONSOLE)
    context.commit()  # the login is on disk before the other way in goes
    with context.making(PART, [WIZARD]):
        services.disable(host, WIZARD)
    if services.is_booted(host):
        if has_new_getty and host.live:
            host.tool(["systemctl", "daemon-reload"])
        services.cancel(host, WIZARD)
        if services.is_enabled(host, CONSOLE):
            services.start(host, CONSOLE)
        if has_banner:
            sshd.reload(context)
    for path in (f"{firmware.folder(host)}/{each}" for each in ("userconf", "userconf.txt")):
        if host.exists(path):
            context.notice(f"{path} is ignored, since the config makes the user")


def _hand_over_autologin(name: str, context: Context) -> bool:
    """The user gets it only if the image had it before the wizard. True if getty's changed."""
    host, before = context.host, context.host.text(GETTY)
    is_wanted = host.exists(WANTS_AUTOLOGIN) and name != "root"
    for path, start in AUTOLOGIN.items():
        text = host.text(path)
        if found := re.search(rf"(?m)({start}){DESKTOP_USER}(?!\S)", text):
            line = f"{found[1]}{name}" if is_wanted else f"#{found[1]}"
            is_kept = is_wanted or path == LIGHTDM
            _change(path, text.replace(found[0], line) if is_kept else "", context)
    return host.text(GETTY) != before


def _change(path: str, text: str, context: Context) -> None:
    host = context.host
    if info := host.stat(path):
        with context.making(PART, [path], f"{info.st_mode & 0o777:o} {host.text(path)}"):
            if text:
                host.write(path, text)
            else:
                host.remove(path)


def _put_back(host: Host, subject: str, before: str) -> None:
    """The wizard returns only with the placeholder, or it would hand out an owner's account."""
    if not placeholder.find(host):
        return
    if subject == WIZARD:
        services.enable(host, WIZARD)
        services.disable(host, CONSOLE)
    elif subject != DESKTOP_USER:
        mode, _, text = before.partition(" ")
        host.write(subject, text, int(mode, 8))
    elif user_db.find(host, subject):
        accounts.change_user(host, NewUser(subject, shell=before))


KINDS = (PART,) = (Kind("wizard", _put_back),)  # kinds are undone by name: this after the rename
