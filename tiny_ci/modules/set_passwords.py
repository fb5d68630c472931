"""set_passwords: set passwords, and whether sshd takes them."""

from __future__ import annotations

import re
from functools import partial
from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, picked, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure
from tiny_ci.host import distro, sshd_config
from tiny_ci.host.accounts import passwords, user_db
from tiny_ci.support import logins, user_entries
from tiny_ci.support.ssh import host_keys, sshd

TEXT, HASH, RANDOM = "text", "hash", "RANDOM"
RANDOM_ALPHABETS = ("abcdefghijkmnpqrstuvwxyz", "ABCDEFGHJKLMNPQRSTUVWXYZ", "23456789", "+-=_.,%@")
RANDOM_LENGTH = 20


class Wanted(NamedTuple):
    name: str
    kind: str
    value: str
    expire: bool


class Settings(NamedTuple):
    passwords: list[Wanted]
    over_ssh: bool | None


def parse(config: Config, problems: Problems) -> Settings | None:
    chpasswd = config["chpasswd"].only("users", "list", "expire")
    found = [*_from_users(chpasswd["users"], problems), *_from_list(chpasswd["list"], problems)]
    password = config["password"]
    if text := user_entries.secret(password):
        default = user_entries.default_name(config)
        if not default:
            problems.warn(password, "is for the default user, and 'users' leaves that one out")
        elif password.ok:
            found.insert(0, (default, _kind_of(text), text))  # chpasswd has the last word
    over_ssh, expire = config["ssh_pwauth"], chpasswd["expire"].flag(True)
    switch = over_ssh.flag() if over_ssh.given and over_ssh.value != "unchanged" else None
    last = {name: Wanted(name, kind, value, expire) for name, kind, value in found}
    settings = Settings(list(last.values()), switch if over_ssh.ok else None)
    return settings if last or settings.over_ssh is not None else None


def names(config: Config) -> set[str]:
    settings = parse(config, config.problems)
    return {wanted.name for wanted in settings.passwords} if settings else set()


def merge(given: Layer, stored: Layer) -> Layer:
    without_images_passwords = {"chpasswd": {"users": None, "list": None}}
    return stack(given, without_images_passwords, picked(stored, "chpasswd.expire"))


def run(settings: Settings, context: Context) -> None:
    for wanted in settings.passwords:
        context.attempt(f"password of {wanted.name}", _set, wanted, state)
    if distro.is_raspberry_pi_os(context.host, context.distro):
        from tiny_ci.support import wizard

        wizard.dismiss(context)
    if settings.over_ssh is None:
        return
    if host_keys.for_openssh(context.host):
        context.attempt("ssh_pwauth", _switch_sshd, settings.over_ssh, _sshd_says)
    if host_keys.for_dropbear(context.host):
        context.attempt("ssh_pwauth for Dropbear", _switch_dropbear, settings.over_ssh)


def _switch_sshd(allow: bool, context: Context) -> None:
    def look() -> object:
        return sshd_config.effective(context.host, "PasswordAuthentication")[0].lower()

    logins.change(context, "ssh_pwauth", look, lambda: sshd.allow_passwords(allow, context))


def _switch_dropbear(allow: bool, context: Context) -> None:
    from tiny_ci.support.ssh import dropbear_setup

    look = partial(dropbear_setup.takes_passwords, context.host)
    switch = partial(dropbear_setup.allow_passwords, allow, context)
    logins.change(context, "Dropbear's ssh_pwauth", look, switch)


def state(wanted: tuple[object, ...], context: Context) -> object:
    """The user's password, if there is one: a new account's `*` is not an administrator's work."""
    row = user_db.row(context.host, user_db.SHADOW, str(wanted[0]))
    return row[1].lstrip(passwords.LOCKS) if row else ""


def _sshd_says(_: bool, context: Context) -> object:
    return sshd_config.effective(context.host, "PasswordAuthentication")


def _set(wanted: Wanted, context: Context) -> None:
    has_random = wanted.kind == RANDOM and context.made(logins.PASSWORD, wanted.name) == RANDOM
    if context.mode.repeats or not has_random:
        logins.change_password(context, wanted.name, partial(_store, wanted, context))


def _store(wanted: Wanted, context: Context) -> None:
    host, name = context.host, wanted.name
    password = _random_password() if wanted.kind == RANDOM else wanted.value
    passwords.field(host, name)  # fails for an account that cannot have one
    if wanted.kind == RANDOM and not host.dry:  # first: one that nobody has seen locks the account
        _show(name, password, context)
    with context.making(logins.PASSWORD, [name], RANDOM if wanted.kind == RANDOM else ""):
        (passwords.set_hash if wanted.kind == HASH else passwords.set_plain)(host, name, password)
    if wanted.kind == HASH and wanted.value.startswith(("!", "*")):
        passwords.lock(host, name)
        return
    passwords.unlock(host, name)
    if wanted.expire:
        passwords.expire(host, name)


def _show(name: str, password: str, context: Context) -> None:
    try:
        context.show_on_console(f"Set the following 'random' passwords\n{name}:{password}")
    except OSError:
        raise Failure("there is no console to show a random one on", "give a password") from None


def _random_password() -> str:
    from random import SystemRandom

    while True:
        password = "".join(SystemRandom().choices("".join(RANDOM_ALPHABETS), k=RANDOM_LENGTH))
        if all(set(password) & set(alphabet) for alphabet in RANDOM_ALPHABETS):
            return password


def _kind_of(password: str) -> str:
    if password in ("R", RANDOM):
        return RANDOM
    return HASH if re.fullmatch(user_entries.HASH, password) else TEXT


def _from_users(users: Config, problems: Problems) -> list[tuple[str, str, str]]:
    found = []
    for item in users.items():
        item.only("name", "password", "type")
        name = item["name"].required().line()
        kind = item["type"].choice((HASH, TEXT, RANDOM))
        value = item["password"] if kind == RANDOM else item["password"].required()
        text = user_entries.hash_of(value) if kind == HASH else user_entries.secret(value)
        if not kind:
            kind = HASH if text.startswith(("!", "*")) and len(text) < 3 else _kind_of(text)
            if kind == TEXT and item.ok:
                problems.notice(value, "is no hash, so it is taken as text; add 'type: text'")
        if item.ok and user_entries.account_name(item["name"], name):
            found.append((name, kind, text))
    return found


def _from_list(pairs: Config, problems: Problems) -> list[tuple[str, str, str]]:
    found = []
    for item in pairs.items():
        if item.is_mapping:  # `name: password`, with a blank after the colon
            lines = [f"{name}:{value.text()}" for name, value in item.pairs()]
        else:
            lines = item.text().split("\n")
        for line in filter(str.strip, lines):
            name, _, password = line.lstrip().partition(":")
            if not password:
                problems.error(item, "each line must be 'name:password'")
            elif user_entries.account_name(item, name):
                found.append((name, _kind_of(password), password))
    return found
