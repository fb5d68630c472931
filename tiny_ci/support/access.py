"""Whether a login really lets its owner in."""

from __future__ import annotations

import binascii
import re
import time
from collections.abc import Collection
from fnmatch import fnmatchcase

from tiny_ci.host import Host, sshd_config
from tiny_ci.host.accounts import user_db
from tiny_ci.support import logins, shells, user_entries
from tiny_ci.support.ssh import authorized_keys, dropbear

KEY_SIZES = {"ssh-ed25519": 2, "ssh-rsa": 3}  # in fields; the other types have at least 3


def any_works(host: Host, given: Collection[tuple[str, str]]) -> bool:
    return any(
        _has_password(host, account, given) or _has_key(host, account, given)
        for account in user_db.accounts(host)
        if _is_open(host, account)
    )


def _is_open(host: Host, account: user_db.Account) -> bool:
    expiry = "".join((user_db.row(host, user_db.SHADOW, account.name) or [])[7:8])
    if expiry.isdecimal() and int(expiry) <= time.time() // 86400:
        return False
    has_shell = not account.shell or host.which(account.shell) or not host.which(shells.FALLBACK)
    return bool(has_shell) and not shells.is_restricted(account.shell)


def _has_password(host: Host, account: user_db.Account, given: Collection[tuple[str, str]]) -> bool:
    """A password counts even where only the console takes it."""
    is_given = (logins.PASSWORD.name, account.name) in given
    return is_given and bool(re.fullmatch(user_entries.HASH, user_db.password(host, account.name)))


def _has_key(host: Host, account: user_db.Account, given: Collection[tuple[str, str]]) -> bool:
    path = authorized_keys.path_for(host, account)
    start = f"{path} "
    blobs = {
        s[len(start) :] for k, s in given if k == authorized_keys.KEY.name and s.startswith(start)
    }
    if not blobs or not _sshd_admits(host, account):
        return False
    places = map(host.stat, (path, path.rpartition("/")[0], account.home))
    is_strict = sshd_config.effective(host, "StrictModes")[0].lower() != "no"
    if is_strict and any(info and info.st_mode & 0o002 for info in places):
        return False
    return any(gives_shell(key) for key in authorized_keys.keys_in(host, path) if key.blob in blobs)


def gives_shell(key: authorized_keys.Key) -> bool:
    """Whether the key is whole, and tied to no command."""
    if "command=" in key.options.lower():
        return False
    try:
        fields = dropbear.fields_of(binascii.a2b_base64(key.blob))
    except ValueError:
        return False
    is_usable = key.kind != "ssh-dss" and len(fields) >= KEY_SIZES.get(key.kind, 3)
    return is_usable and fields[0] == key.kind.encode()


def _sshd_admits(host: Host, account: user_db.Account) -> bool:
    def listed(keyword: str, names: list[str]) -> bool | None:
        patterns = [p for value, _ in sshd_config.values(host, keyword) for p in value.split()]
        found = any(fnmatchcase(name, p.partition("@")[0]) for name in names for p in patterns)
        return found if patterns else None

    rows = user_db.rows(host, user_db.GROUP)
    groups = [r[0] for r in rows if str(account.gid) in r[2:3] or account.name in r[-1].split(",")]
    for_root = sshd_config.effective(host, "PermitRootLogin")[0].lower()
    return not (
        sshd_config.effective(host, "PubkeyAuthentication")[0].lower() == "no"
        or (account.uid == 0 and for_root in ("no", "forced-commands-only"))
        or True in (listed("DenyUsers", [account.name]), listed("DenyGroups", groups))
        or False in (listed("AllowUsers", [account.name]), listed("AllowGroups", groups))
    )
