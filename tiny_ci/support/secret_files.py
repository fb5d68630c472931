"""Files that hold a key or a password: private to root, and known to `clean --all`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tiny_ci.engine.context import Context, digest

PASSWORD = re.compile(r"://[^/\s]*@|password\s*=", re.IGNORECASE)


def write(context: Context, path: str, text: str, ours: bool = True) -> bool:
    """`clean --all` removes a file that is `ours` alone. Any other, it only names."""
    changed = context.host.write(path, text, 0o600)
    context.made("secret" if ours else "holds secret", path)
    return changed


def write_settings(context: Context, path: str, text: str, ours: bool = True) -> None:
    """For a file that is secret only if it holds a password."""
    if PASSWORD.search(text):
        write(context, path, text, ours)
    else:
        context.host.write(path, text)


def claim_lines(context: Context, path: str, lines: Iterable[str]) -> None:
    """Logins that `clean --all` is to take out of a file that it otherwise leaves."""
    for line in lines:
        context.made("secret line", f"{path} {mark(line)}")


def mark(line: str) -> str:
    return digest("".join(line.split()))
