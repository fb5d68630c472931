"""ssh_authkey_fingerprints: show on the console which keys can log in."""

from __future__ import annotations

import binascii
from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, picked, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import describe
from tiny_ci.host import fingerprint
from tiny_ci.host.accounts import user_db
from tiny_ci.state import ci_info
from tiny_ci.support import user_entries
from tiny_ci.support.ssh import authorized_keys

HASHES = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512", "sha3_256", "sha3_512")


class Settings(NamedTuple):
    users: list[str]
    algorithm: str


def parse(config: Config, problems: Problems) -> Settings | None:
    algorithm = config["authkey_hash"].choice(HASHES, "sha256")
    if config["no_ssh_fingerprints"].flag():
        return None
    users, default = user_entries.users_and_default(config)
    names = [user.name for user in users if user.new.has_home]
    if default and default not in (user.name for user in users):
        names.append(default)
    return Settings(names, algorithm) if names else None


def merge(given: Layer, stored: Layer) -> Layer:
    return stack(given, picked(stored, "authkey_hash"))


def run(settings: Settings, context: Context) -> None:
    for name in settings.users:
        try:
            context.say(_table(name, settings.algorithm, context))
        except OSError as error:
            context.notice(f"the keys of {name} cannot be shown: {describe(error)}")


def _table(name: str, algorithm: str, context: Context) -> str:
    host = context.host
    account = user_db.find(host, name)
    path = authorized_keys.path_for(host, account) if account else ""
    keys = authorized_keys.keys_in(host, path) if account and host.is_file(path) else []
    rows = [
        [_cell(key.kind), _fingerprint(key.blob, algorithm), _cell(key.options), _cell(key.comment)]
        for key in keys
    ]
    if not rows:
        return f"ci-info: no authorized SSH keys fingerprints found for user {name}."
    header = ["Keytype", f"Fingerprint ({algorithm})", "Options", "Comment"]
    return ci_info.draw(f"Authorized keys from {path} for user {name}", header, rows)


def _cell(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text) or "-"


def _fingerprint(blob: str, algorithm: str) -> str:
    try:
        return fingerprint.of(binascii.a2b_base64(blob), algorithm).hex(":")
    except ValueError:
        return "?"
