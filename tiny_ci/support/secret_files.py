"""Files that hold a key or a password: private to root, and known to `clean --all`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from tiny_ci.engine.context import Context, Kind
from tiny_ci.host import Host
from tiny_ci.state.ledger import digest

PASSWORD = r"(?i)://[^/\s]*@|password\s*="
SIGNS = (
    r"(?i)(?<!lock[_-])(?<!set[_-])passw(or)?d|admin_pass|passphrase|psk|token|secret|credential"
    r"|private.?key|auth.?key|api.?key|ssh.import.id|(ssh|ecdsa)-\S+\s+AAAA|://[^/\s]*@"
    r"|permissions\W+(0?o?[4-7][0-7]0|384|256|416|448)\b"
)
NEW, THERE = "new", "there"  # the details of a SHARED or OPEN file: how it was before


def has_password(text: str) -> bool:
    return bool(re.search(PASSWORD, text))


def looks_secret(text: str) -> bool:
    """Whether it seems to hold a login or a secret, outside its comments."""
    return bool(re.search(SIGNS, re.sub(r"(?m)^\s*#.*", "", text)))


def write(context: Context, path: str, text: str, ours: bool = True) -> bool:
    """`clean --all` removes a file that is `ours` alone. Any other, it only names."""
    with context.making(OURS if ours else SHARED._replace(found=None), [path]):
        return context.host.write(path, text, 0o600)


def write_settings(context: Context, path: str, text: str, ours: bool = True) -> None:
    """For a file that is secret only if it holds a password."""
    if has_password(text):
        write(context, path, text, ours)
    else:
        context.host.write(path, text)


def holding_lines(
    context: Context, path: str, lines: Iterable[str]
) -> AbstractContextManager[None]:
    """For writing logins that `clean --all` is to take out of a file that it otherwise leaves."""
    return context.making(LINE, [f"{path} {line_mark(line)}" for line in lines])


def line_mark(line: str) -> str:
    return digest("".join(line.split()))


def _remove_line(host: Host, subject: str, _: str) -> None:
    path, _, mark = subject.rpartition(" ")
    keep_lines(host, path, lambda line: line_mark(line) != mark)


def keep_lines(host: Host, path: str, is_kept: Callable[[str], bool]) -> None:
    keep_text(host, path, "".join(filter(is_kept, host.text(path).splitlines(keepends=True))))


def keep_text(host: Host, path: str, text: str) -> None:
    """Leave this much of a file. One that would be empty is removed."""
    if not text.strip():
        remove_through_links(host, path)
    elif text != host.text(path):
        host.write(path, text)


def _remaining_file(host: Host, path: str, _: str) -> list[tuple[str, str]]:
    info = host.stat(path)
    if not (info and info.st_size):
        return []
    if not info.st_mode & 0o004:
        return [(path, f"private file {path}")]
    return [(path, f"secret in {path}")] if seems_secret(path, host.text(path)) else []


def seems_secret(path: str, text: str) -> bool:
    return looks_secret(f"{path.rpartition('/')[2]}\n{text}")


def cleared(host: Host, things: Iterable[tuple[str, str]], *kinds: Kind) -> set[tuple[str, str]]:
    """The SHARED files whose secrets were lines of these kinds, which we took out."""
    names = [kind.name for kind in kinds]
    paths = {subject.rpartition(" ")[0] for kind, subject in things if kind in names}
    return {(SHARED.name, path) for path in paths if not has_password(host.text(path))}


def _was_there(host: Host, path: str) -> str:
    return THERE if host.exists(path) else NEW


def remove_through_links(host: Host, path: str, _: str = "") -> bool:
    """Remove the file that a link leads to. The link itself is the image's, and stays."""
    return host.is_file(path) and host.remove(host.resolve(path))


KINDS = OURS, SHARED, LINE = (
    Kind("secret", remove_through_links),
    Kind("holds secret", remains=_remaining_file, found=_was_there),
    Kind("secret line", _remove_line),
)
OPEN = Kind("open file", found=_was_there)  # `clean` decides whether it holds a secret
