"""Passwords. A secret goes to a tool's standard input or into /etc/shadow, and nowhere else."""

from __future__ import annotations

import os

from tiny_ci.errors import Failure
from tiny_ci.host import Host, sshd_config
from tiny_ci.host.accounts import account_files, account_tools, direct, user_db

LOCKS = "!*"
DRY_RUN_HASH = "$dry-run$"


def field(host: Host, name: str) -> str:
    account_files.require_privilege(host)
    user_db.require(host, name)
    row = user_db.password_row(host, name)
    if not row:
        raise Failure(f"{name} is not a local account", "set its password where it is kept")
    return row[1]


def has_password(host: Host, name: str) -> bool:
    return field(host, name).lstrip(LOCKS) not in ("", "x")


def set_hash(host: Host, name: str, hashed: str) -> None:
    """Store a hash. If the account has the same hash but is locked, it stays locked."""
    current = field(host, name)
    unlocked = hashed.lstrip(LOCKS)
    is_locked = hashed != "" and current != current.lstrip(LOCKS)
    if current == hashed or (is_locked and current.lstrip(LOCKS) == unlocked):
        return
    _store(host, name, hashed, "password set")
    _set_last_change(host, name, str(user_db.today(host)))


def set_plain(host: Host, name: str, password: str) -> None:
    if matches(password, field(host, name).lstrip(LOCKS)):
        return
    if direct.is_needed(host):
        set_hash(host, name, DRY_RUN_HASH if host.dry else _new_hash(host, name, password))
        return
    # In a tree, naming the method stops chpasswd from using the running system's PAM.
    tools = account_tools.of(host)
    method = ["--crypt-method=SHA512"] if tools.complete and not host.running else []
    account_files.run_tool(host, [*tools.set_password, *method], f"{name}:{password}\n")
    host.changed("account", f"user {name}", "password set")


def lock(host: Host, name: str) -> bool:
    """sshd without PAM refuses even keys to an account whose field starts with `!`."""
    current = field(host, name)
    _waive_change(host, name)
    if current.startswith("*"):
        return False
    unlocked, may_use_bang = current.lstrip(LOCKS), sshd_config.uses_pam(host)
    if current.startswith("!") and may_use_bang:
        return False
    _store(host, name, f"!{unlocked}" if unlocked and may_use_bang else f"*{unlocked}", "locked")
    return True


def _waive_change(host: Host, name: str) -> None:
    """A key login too must change an expired password, which nobody can do to a locked one."""
    day, _, longest = [*(user_db.row(host, user_db.SHADOW, name) or [])[2:5], "", "", ""][:3]
    is_aged = (
        day.isdecimal() and longest.isdecimal() and int(day) + int(longest) <= user_db.today(host)
    )
    if day == "0" or is_aged:
        _set_last_change(host, name, "")
        host.changed("account", f"user {name}", "password need not be changed")


def unlock(host: Host, name: str) -> None:
    current = field(host, name)
    unlocked = current.lstrip(LOCKS)
    if unlocked and unlocked != current:
        _store(host, name, unlocked, "unlocked")


def expire(host: Host, name: str) -> None:
    row = user_db.row(host, user_db.SHADOW, name)
    if not row:
        raise Failure(f"cannot expire the password of {name}", "the image needs /etc/shadow")
    if row[2:3] != ["0"]:
        _set_last_change(host, name, "0")
        host.changed("account", f"user {name}", "password must be changed at the next login")


def _store(host: Host, name: str, value: str, detail: str) -> None:
    account_files.set_field(host, user_db.password_file(host, name), name, 1, value)
    host.changed("account", f"user {name}", detail)


def _set_last_change(host: Host, name: str, day: str) -> None:
    account_files.set_field(host, user_db.SHADOW, name, 2, day)


def _new_hash(host: Host, name: str, password: str) -> str:
    rounds = user_db.login_defs(host).get("SHA_CRYPT_MIN_ROUNDS", "")
    method = f"$6$rounds={rounds}$" if rounds.isdecimal() else "$6$"
    if host.source_date is None:
        salt = os.urandom(8).hex()
    else:
        from hashlib import sha256

        build = (host.source_date, host.salt_seed, name, host.read(user_db.PASSWD))
        seed = sha256(ascii(build).encode()).hexdigest()[:16]
        # The salt is public. Made by a fast hash, it would be a quick test of guessed passwords.
        salt = crypt(password, method + seed).rpartition("$")[2][:16]
    hashed = crypt(password, method + salt)
    if not hashed.startswith("$6$"):
        raise Failure("this machine's Python or libcrypt cannot hash it", "give it as a hash")
    return hashed


def matches(password: str, hashed: str) -> bool:
    """Without libcrypt, the password counts as different."""
    return hashed.startswith("$") and crypt(password, hashed) == hashed


def crypt(password: str, setting: str) -> str:
    """Empty without libcrypt."""
    try:
        import ctypes
    except ImportError:
        return ""
    for library in ("libcrypt.so.1", "libcrypt.so.2", None):
        try:
            function = ctypes.CDLL(library).crypt
        except (OSError, AttributeError):
            continue
        function.restype = ctypes.c_char_p
        hashed = function(
            password.encode(errors="surrogateescape"), setting.encode(errors="replace")
        )
        return (hashed or b"").decode(errors="replace")
    return ""


def hashed(password: str, before: str = "") -> str:
    """For a password that must not be stored. `before` stays if it fits. Empty without libcrypt."""
    new = before if matches(password, before) else crypt(password, f"$6${os.urandom(8).hex()}")
    return new if new.startswith("$") else ""
