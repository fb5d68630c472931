"""Users' authorized_keys files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context, Kind
from tiny_ci.errors import Failure
from tiny_ci.host import Host, sshd_config
from tiny_ci.host.accounts import user_db
from tiny_ci.support import logins, secret_files
from tiny_ci.support.ssh import host_keys

KEY_LINE = re.compile(
    r"""(?:(?P<options>(?:[^\s"]|"(?:\\.|[^"\\])*")+)\s+)??"""
    r"(?P<kind>(?:sk-)?(?:ssh-(?:rsa|dss|ed25519|xmss)|ecdsa-sha2-nistp\d+)[\w.@-]*)"
    r"\s+(?P<blob>\S+)\s*(?P<comment>.*)"
)
REDIRECT = (
    "no-port-forwarding,no-agent-forwarding,no-X11-forwarding,"
    'command="echo \'Please login as the user \\"$USER\\" rather than the user '
    '\\"$DISABLE_USER\\".\';echo;sleep 10;exit 142"'
)
DROPBEAR_OPTIONS = (
    "no-port-forwarding", "no-agent-forwarding", "no-x11-forwarding", "no-pty", "restrict",
    "permitopen", "command",
)  # fmt: skip
# Under Dropbear, a key without one of these can do no more than with it.
NEEDLESS_OPTIONS = (
    "agent-forwarding", "port-forwarding", "x11-forwarding", "pty", "user-rc", "no-user-rc",
    "environment", "tunnel", "no-touch-required",
)  # fmt: skip


class Key(NamedTuple):
    options: str
    kind: str
    blob: str
    comment: str

    def __str__(self) -> str:
        return " ".join(filter(None, self))


def parse_line(line: str) -> Key | None:
    line = line.strip()
    found = None if line.startswith("#") or "\n" in line else KEY_LINE.fullmatch(line)
    return Key(*found.groups("")) if found else None


def read(value: Config) -> tuple[str, ...]:
    """The key lines under a config key; any other line gets a warning."""
    keys = []
    for item in [item for _, item in value.pairs()] if value.is_mapping else value.items():
        text = item.rejoined().text()  # a key's comment may hold ': '
        for line in filter(None, map(str.strip, text.splitlines())):
            if parse_line(line):
                keys.append(line)
            elif not line.startswith("#"):
                value.problems.warn(item, "is no SSH public key; paste a .pub file's one line")
    return tuple(keys)


def merged(text: str, keys: Iterable[Key]) -> str:
    """`text` with these keys in it. A line for the same key is replaced, and all others stay."""
    wanted = {key.blob: key for key in keys}
    lines, seen = text.split("\n"), set()
    for index, line in enumerate(lines):
        if (old := parse_line(line)) and old.blob in wanted:
            seen.add(old.blob)
            lines[index] = line if old == wanted[old.blob] else str(wanted[old.blob])
    added = "".join(f"{key}\n" for blob, key in wanted.items() if blob not in seen)
    if added and lines[-1]:
        lines.append("")
    return "\n".join(lines) + added


def redirection(options: str, instead: str, name: str) -> str:
    return options.replace("$DISABLE_USER", name).replace("$USER", instead)


def paths_for(host: Host, account: user_db.Account) -> list[str]:
    """The files that sshd reads for this user alone, and then the usual ones."""
    tokens = {"%%": "%", "%h": account.home, "%u": account.name, "%U": str(account.uid)}
    is_openssh = host_keys.for_openssh(host)
    listed = sshd_config.effective(host, "AuthorizedKeysFile")[0] if is_openssh else ""
    own = [p for p in listed.split() if p != "none" and (p[0] != "/" or re.search("%[huU]", p))]
    return [
        os.path.join(account.home, re.sub("%[%huU]", lambda token: tokens[token[0]], pattern))
        for pattern in dict.fromkeys([*own, ".ssh/authorized_keys", ".ssh/authorized_keys2"])
    ]


def path_for(host: Host, account: user_db.Account) -> str:
    return paths_for(host, account)[0]


def is_read_by_sshd(host: Host, path: str) -> bool:
    """Whether the keys in this file may log in, as any user."""
    listed = [
        v for k, v, _ in sshd_config.settings(host, in_match=True) if k == "authorizedkeysfile"
    ]
    patterns = (os.path.join("%h", each) for value in listed for each in value.split())
    fits = (re.fullmatch(re.sub("%[huU]", ".+", re.escape(each)), path) for each in patterns)
    return "authorized_keys" in path or any(fits)


def keys_in(host: Host, path: str) -> list[Key]:
    return list(filter(None, map(parse_line, host.text(path).split("\n"))))


def install(wanted: tuple[str, tuple[str, ...], str], context: Context) -> None:
    """`wanted` is a user's name, their key lines, and options that replace the keys' own."""
    (name, lines, options), host = wanted, context.host
    if logins.was_removed(context, name):
        return
    account = user_db.require(host, name)
    parsed = filter(None, map(parse_line, lines))
    keys = [key._replace(options=options or key.options) for key in parsed]
    if not host_keys.for_openssh(host):
        keys = [fit for key in keys if (fit := _for_dropbear(key, name, context))]
    path, edits = path_for(host, account), logins.edits(context)
    if context.has_survived(path):
        for key in keys:
            logins.note(context, name_of(key.blob, name), key)
        return
    edited = (edits.get(name_of(key.blob, name), key) for key in keys)
    keys = [Key(*fields) for fields in edited if fields]
    there = {key.blob: key for key in keys_in(host, path)}
    keys = [
        key
        for key in keys
        if not logins.is_kept(context, name_of(key.blob, name), there.get(key.blob))
    ]
    if not keys and not there and context.mode.keeps_edits:
        return
    if path.startswith(account.home.rstrip("/") + "/"):
        host.mkdir(account.home, 0o700, account.owner)
        _make_private_folder(host, os.path.dirname(path), account)
    else:
        host.mkdir(os.path.dirname(path))
    old = host.stat(path)
    # sshd ignores a file that others can write, or that the user cannot read.
    mode = old.st_mode & 0o755 if old else 0o600
    owner = (-1, -1) if old and old.st_uid == 0 and mode & 0o004 else account.owner
    with context.making(KEY, [f"{path} {key.blob}" for key in keys]):
        if keys or old:
            host.write(path, merged(host.text(path), keys), mode, owner)
    for key in keys:
        logins.note(context, name_of(key.blob, name), key)
    if context.recall(logins.TOPIC, logins.FILE + path):
        logins.note(context, logins.FILE + path, host.text(path))


def restore_added(name: str, context: Context) -> None:
    """On a new root, put back the keys that someone had given the user by hand."""
    edits, prefix = logins.edits(context), name_of("", name)
    lines = tuple(str(Key(*key)) for t, key in edits.items() if key and t.startswith(prefix))
    account = user_db.find(context.host, name) if lines else None
    if account and not context.is_off_root(path_for(context.host, account)):
        context.attempt(f"added keys of {name}", install, (name, lines, ""))


def name_of(blob: str, user: str) -> str:
    return f"{user}'s key ...{blob[-20:]}"


def state(wanted: tuple[str, tuple[str, ...], str], context: Context) -> object:
    account = user_db.find(context.host, wanted[0])
    return account and context.host.read(path_for(context.host, account))


def _for_dropbear(key: Key, user: str, context: Context) -> Key | None:
    """Dropbear ignores a key with an option that it does not know."""
    kept = []
    for option in re.findall(r"""(?:[^,"]|"(?:\\.|[^"\\])*")+""", key.options):
        name = option.partition("=")[0].lower()
        if name in DROPBEAR_OPTIONS:
            kept.append(option)
        elif name in NEEDLESS_OPTIONS:
            context.warn(f"Dropbear has no key option {name!r}, so a key of {user} goes without it")
        else:
            context.warn(f"Dropbear cannot enforce {name!r}, so that key of {user} is left out")
            return None
    return key._replace(options=",".join(kept))


def _make_private_folder(host: Host, folder: str, account: user_db.Account) -> None:
    if folder.rstrip("/") == account.home.rstrip("/"):
        return
    _make_private_folder(host, os.path.dirname(folder), account)
    host.mkdir(folder, 0o700, account.owner)
    info = host.stat(folder)
    if info and (info.st_mode & 0o022 or not (info.st_uid == account.uid or info.st_mode & 0o001)):
        host.set_access(folder, 0o700, account.owner)


def files_in_use(host: Host) -> Iterator[tuple[str, str]]:
    for path in sorted({p for each in user_db.accounts(host) for p in paths_for(host, each)}):
        try:
            has_keys = bool(keys_in(host, path))
        except (OSError, Failure):  # such as a user's link, which sshd does follow
            has_keys = True
        if has_keys:
            yield path, f"keys in {path}"


def _has_key(host: Host, subject: str, _: str) -> bool:
    path, _, blob = subject.rpartition(" ")
    return blob in host.text(path)


def _remove_keys(host: Host, subject: str, _: str) -> None:
    path, _, items = subject.rpartition(" ")
    blobs = set(items.split("\n"))
    secret_files.keep_lines(
        host, path, lambda line: not (key := parse_line(line)) or key.blob not in blobs
    )


def close_account(host: Host, name: str, _: str) -> None:
    if account := user_db.find(host, name):
        logins.close_account(host, name)
        for path in paths_for(host, account):
            secret_files.remove_through_links(host, path)


KINDS = KEY, OPEN_ACCOUNT = (
    Kind("key", _remove_keys, login=_has_key, joins=True),
    Kind("open account", close_account),  # a boot made it, so `clean` takes all its logins
)
