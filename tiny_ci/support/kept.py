"""What no config can give a new root, and so is kept with the state: ids, passwords, host keys."""

from __future__ import annotations

from typing import Any

from tiny_ci.engine.context import Context
from tiny_ci.host.accounts import user_db
from tiny_ci.state import cache
from tiny_ci.support.ssh import host_keys

FILE = "kept.json"
PARTS = USERS, GROUPS, PASSWORDS, HOST_KEYS = "users", "groups", "passwords", "host keys"


def get(context: Context, part: str) -> dict[str, Any]:
    found: dict[str, Any] = (cache.load(context.host, _path(context)) or {}).get(part, {})
    return found


def update(context: Context) -> None:
    """From the root as it is now."""
    host = context.host
    if not host.privileged:
        return
    users, groups = (user_db.rows(host, path) for path in (user_db.PASSWD, user_db.GROUP))
    rows = (*users, *user_db.rows(host, user_db.SHADOW))
    files = {path: host.read(path) for path in host_keys.present(host) if host.is_file(path)}
    now = {
        USERS: {row[0]: row[2] for row in users if row[2:]},
        GROUPS: {row[0]: row[2] for row in groups if row[2:]},
        # The hash, and from /etc/shadow the day of its last change.
        PASSWORDS: {row[0]: row[1 : 2 if len(row) == 7 else 3] for row in rows if row[1:]},
        HOST_KEYS: {path: raw for path, raw in files.items() if raw},
    }
    with host.unreported():
        cache.save(host, _path(context), now)


def _path(context: Context) -> str:
    return f"{context.folder}/{FILE}"
