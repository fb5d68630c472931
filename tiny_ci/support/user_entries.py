"""Reading `users`, `user` and `groups`, in all their spellings."""

from __future__ import annotations

import re
from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer
from tiny_ci.config.values import Config
from tiny_ci.host.accounts.account_tools import NewUser
from tiny_ci.support import shells
from tiny_ci.support.ssh import authorized_keys

NAME = re.compile(r"(?!\d+$)\w[\w.@-]{0,255}\$?", re.ASCII)
HASH = r"\$(1|2[abxy]?|5|6|7|y|gy|sha1|md5|argon2\w*)[$,][^:\s]*\$[^:\s]+"
KEYS = (
    *NewUser._fields,
    *("create_groups", "passwd", "plain_text_passwd", "hashed_passwd", "lock_passwd", "sudo"),
    *("doas", "ssh_authorized_keys", "ssh_import_id", "ssh_redirect_user", "snapuser", "known"),
)
PASSWORD_KEYS = ("passwd", "plain_text_passwd", "hashed_passwd", "lock_passwd")
UIDS, DAYS = range(2**32 - 1), range(-1, 2**31 - 1)
INSTANCE_DEFAULT = "\0default user"  # no key that a user types starts with a NUL


class Password(NamedTuple):
    value: str
    is_hash: bool


class User(NamedTuple):
    new: NewUser
    is_default: bool
    create_groups: bool
    password: Password | None
    lock: bool
    sudo: tuple[str, ...]
    doas: tuple[str, ...]
    keys: tuple[str, ...]
    import_ids: tuple[str, ...]
    redirect: bool
    stated: tuple[str, ...]  # the keys that its entries have, not counting the image's default_user

    @property
    def name(self) -> str:
        return self.new.name

    @property
    def speaks_of_password(self) -> bool:
        return any(key in self.stated for key in PASSWORD_KEYS)

    @property
    def has_login(self) -> bool:
        return bool(self.keys or self.import_ids or self.password)


class Accounts(NamedTuple):
    groups: dict[str, list[str]]
    users: list[User]
    snap_users: list[tuple[str, bool]]

    @property
    def default(self) -> User | None:
        return next((user for user in self.users if user.is_default), None)


def read(config: Config) -> Accounts:
    """The default user comes last, so that the others get the first ids."""
    listed = config["users"]
    entries: dict[str, list[Config]] = {}
    snap_users = []
    for name, entry in _listed(listed):
        if "snapuser" in entry:
            snap_users.append((entry["snapuser"].word(), entry["known"].flag()))
        elif name:
            entries.setdefault(name, []).append(entry)
    own = entries.pop("default", None)
    users = {name: _user(name, sources, False) for name, sources in entries.items()}
    # A list that is all mistakes must not leave a machine that nobody can enter.
    all_broken = not listed.ok and not any(users.values())
    if own is not None or config["user"].given or all_broken:
        name, sources = _default(config, own or [])
        if name:
            named = entries.get(name, [])
            users.pop(name, None)
            users[name] = _user(name, [*named, *sources], True, unite_groups=bool(named))
    return Accounts(_groups(config["groups"]), list(filter(None, users.values())), snap_users)


def default_name(config: Config) -> str:
    return users_and_default(config)[1]


def users_and_default(config: Config) -> tuple[list[User], str]:
    """The users, and the name of the one who gets the top-level keys and password, if any does.

    Without a default user, and if the config gives nobody a login, that is the first listed user.
    """
    quiet = Config(config.value, Problems())  # users_groups reports these mistakes
    users = read(quiet).users
    name = next((user.name for user in users if user.is_default), quiet[INSTANCE_DEFAULT].text())
    has_passwords = quiet["chpasswd"]["users"].given or quiet["chpasswd"]["list"].given
    if name or has_passwords or any(user.has_login for user in users):
        return users, name
    people = (u for u in users if u.new.has_home and not u.redirect and u.name != "root")
    return users, next((u.name for u in people if not shells.is_restricted(u.new.shell)), "")


def instance_default(stored: Config) -> Layer:
    """A layer that gives a file the instance's default user, without that user's logins."""
    users, name = users_and_default(stored)
    if not name:
        return {}
    if not any(user.is_default for user in users):
        return {INSTANCE_DEFAULT: name}
    logins = (*PASSWORD_KEYS[:3], "ssh_authorized_keys", "ssh_import_id")
    typed = stored["user"].pairs() if stored["user"].is_mapping else []
    described = {key: each.value for key, each in typed if key.replace("-", "_") not in logins}
    return {INSTANCE_DEFAULT: name, "system_info": {"default_user": {**described, "name": name}}}


def with_their_owner(config: Config, public_keys: list[str]) -> Layer:
    """The top-level logins as `reapply` compares them: a new default user must get them too."""
    owner = default_name(config) or None
    return {
        "ssh_authorized_keys": (config["ssh_authorized_keys"].value, public_keys, owner),
        "password": "password" in config and (config["password"].value, owner),
    }


def account_name(value: Config, name: str) -> str:
    if NAME.fullmatch(name):
        return name
    value.problems.error(value, "is no account name; use letters, digits, '_', '.' and '-'")
    return ""


def _names(value: Config) -> list[str]:
    names = (name for item in value.items() for name in item.text().replace(",", " ").split())
    return [name for name in names if account_name(value, name)]


def _empty(place: Config) -> Config:
    return Config({}, place.problems, place.parent, place.key)


def _listed(users: Config) -> list[tuple[str, Config]]:
    if users.is_mapping and "name" not in users:
        return [
            (account_name(entry, name), entry if entry.is_mapping else _empty(entry))
            for name, entry in users.pairs()
            if entry.as_flag is not False
        ]
    found = []
    for item in users.items():
        if not item.is_mapping:
            typed = (part for one in item.items() for part in one.text().split(","))
            found += [(account_name(item, n.strip()), _empty(item)) for n in typed if n.strip()]
        elif "name" in item:
            found.append((account_name(item["name"], item["name"].text().strip()), item))
        else:
            found.append(("default", item))
    return found


def _default(config: Config, own: list[Config]) -> tuple[str, list[Config]]:
    override = config["user"]
    if override.given and not override.is_mapping:
        override = Config({"name": override.value}, config.problems, config, "user")
    image = config["system_info"]["default_user"]
    name = override["name"] if override["name"].given else image["name"]
    typed = name.text().strip()
    return typed and account_name(name, typed), [*own, override, image]


def _groups(groups: Config) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for item in groups.items():
        for name, members in item.pairs() if item.is_mapping else ():
            if account_name(members, name):
                found.setdefault(name, []).extend(_names(members))
        for name in () if item.is_mapping else _names(item):
            found.setdefault(name, [])
    return found


def _user(
    name: str, sources: list[Config], is_default: bool, unite_groups: bool = False
) -> User | None:
    """Of several entries for one user, the first to have a key gives it."""
    for source in sources:
        source.only(*KEYS)

    def value(key: str) -> Config:
        if len(sources) == 1:
            return sources[0][key]
        return next((source for source in sources if key in source), sources[0])[key]

    groups = [g for source in sources if unite_groups for g in _group_names(source["groups"])]
    uid = value("uid")
    new = NewUser(
        name,
        gecos=_field(value("gecos")),
        homedir=_path(value("homedir")),
        shell=_path(value("shell")),
        uid=_number(uid, UIDS) if uid.given and uid.value != "" else "",
        primary_group=next(iter(_group_names(value("primary_group"))), ""),
        groups=tuple(sorted(set(groups)) or _group_names(value("groups"))),
        expiredate=value("expiredate").word(),
        inactive=_days(value("inactive")),
        selinux_user=value("selinux_user").word(),
        system=value("system").flag(),
        no_create_home=value("no_create_home").flag(),
        no_user_group=value("no_user_group").flag(),
        no_log_init=value("no_log_init").flag(),
    )
    if not uid.ok:
        return None  # files would end up with the wrong owner
    redirect, own = value("ssh_redirect_user"), sources[:-1] if is_default else sources
    return User(
        new,
        is_default,
        value("create_groups").flag(True),
        _password(*map(value, ("hashed_passwd", "plain_text_passwd", "passwd"))),
        value("lock_passwd").flag(True),
        _rules(value("sudo"), name),
        _rules(value("doas")),
        authorized_keys.read(value("ssh_authorized_keys")),
        tuple(value("ssh_import_id").words()),
        redirect.value == "default" or redirect.flag(),
        tuple(key.replace("-", "_") for source in own if source.is_mapping for key in source.value),
    )


def _group_names(value: Config) -> list[str]:
    if value.is_mapping:
        return [name for name, item in value.pairs() if account_name(item, name)]
    names = (name for item in value.items() for name in item.text().replace(",", " ").split())
    return [name for name in names if re.fullmatch("[0-9]+", name) or account_name(value, name)]


def _field(value: Config) -> str:
    """A field of /etc/passwd."""
    text = value.line()
    if ":" in text:
        value.problems.error(value, "cannot hold a colon; remove it")
        return ""
    return text


def _path(value: Config) -> str:
    path = _field(value)
    if path and not path.startswith("/"):
        value.problems.error(value, "must be a full path, starting with '/'")
        return ""
    return path


def _days(value: Config) -> str:
    if isinstance(value.plain(), bool):
        value.problems.notice(value, "is a number of days, so it is ignored; see expiredate")
        return ""
    return _number(value, DAYS) if value.given else ""


def _number(value: Config, valid: range) -> str:
    """A number out of range would spoil the account's whole line."""
    if (number := value.integer()) in valid:
        return str(number)
    value.problems.error(value, f"must be from {valid[0]} to {valid[-1]}")
    return ""


def secret(value: Config) -> str:
    """A password, whose blanks count."""
    text = value.text().removesuffix("\n")
    if "\n" in text or "\0" in text:
        value.problems.error(value, "must be one line; remove the line break")
    return text


def hash_of(value: Config) -> str:
    hashed = value.line()
    if ":" in hashed:
        value.problems.error(value, "cannot hold a colon; make the hash with mkpasswd")
    elif hashed.lstrip("!*") and not re.fullmatch(HASH, hashed.lstrip("!*")) and len(hashed) != 13:
        value.problems.warn(value, "is no password hash, so no password will work; use mkpasswd")
    return hashed


def _password(hashed: Config, plain: Config, initial: Config) -> Password | None:
    given = [value for value in (hashed, plain, initial) if value.given]
    if not given:
        return None
    value = next((value for value in given if value.value != ""), given[0])
    text = secret(value) if value is plain else hash_of(value)
    return Password(text, value is not plain or not text) if value.ok else None


def _rules(value: Config, sudo_user: str = "") -> tuple[str, ...]:
    if value.as_flag:
        value.problems.error(value, "must be a rule, such as 'ALL=(ALL) NOPASSWD:ALL'")
    rules = (item for item in value.items() if item.as_flag is None)
    return tuple(line for item in rules for line in _lines(item, sudo_user))


def _lines(item: Config, sudo_user: str) -> list[str]:
    """A sudo rule's further lines must be for the same user, or none of it is used."""
    item = item.rejoined()  # such as `NOPASSWD: ALL`
    lines: list[str] = []
    for text in filter(str.strip, item.text().split("\n") if sudo_user else [item.text()]):
        line = Config(text, item.problems, item.parent, item.key).line()
        if not line:
            return []
        first, *more = line.split(None, 1)
        if line.endswith("\\"):
            item.problems.error(item, "cannot end in a backslash; put the rule on one line")
            return []
        if lines and first == sudo_user:
            line = "".join(more)
        elif (lines or first.startswith("Defaults")) and first != f"Defaults:{sudo_user}":
            hint = f"start it with 'Defaults:{sudo_user} ', or make it a rule of its own"
            item.problems.error(item, f"has a line that is not for this user; {hint}")
            return []
        lines.append(line)
    return lines
