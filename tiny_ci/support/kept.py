"""What no config can give a new root, and so is kept with the state by boot/new_root/."""

from __future__ import annotations

from typing import Any

from tiny_ci.engine.context import Context
from tiny_ci.state import cache

FILE = "kept.json"
USERS, GROUPS, PASSWORDS, HOST_KEYS = "users", "groups", "passwords", "host keys"
EDITS = "edits"  # the logins that were changed by hand
NEEDED = "needed"  # the edited logins that a new root must give back, or nobody could get in
UNDONE = "undone"  # the removed logins that a rollback has brought back


def get(context: Context, part: str) -> dict[str, Any]:
    found: dict[str, Any] = (cache.load(context.host, path_in(context)) or {}).get(part, {})
    return found


def path_in(context: Context) -> str:
    return f"{context.folder}/{FILE}"
