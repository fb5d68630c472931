"""Files that hold a key or a password: private to root, and known to `clean --all`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from tiny_ci.engine.context import Context, Kind
from tiny_ci.host import Host
from tiny_ci.state.ledger import digest

PASSWORD = re.compile(r"://[^/\s]*@|password\s*=", re.IGNORECASE)
NEW = "new"  # the detail of a SHARED file that was not there before


def write(context: Context, path: str, text: str, ours: bool = True) -> bool:
    """`clean --all` removes a file that is `ours` alone. Any other, it only names."""
    with context.making(OURS if ours else SHARED._replace(found=None), [path]):
        return context.host.write(path, text, 0o600)


def write_settings(context: Context, path: str, text: str, ours: bool = True) -> None:
    """For a file that is secret only if it holds a password."""
    if PASSWORD.search(text):
        write(context, path, text, ours)
    else:
        context.host.write(path, text)


def holding_lines(
    context: Context, path: str, lines: Iterable[str]
) -> AbstractContextManager[None]:
    """For writing logins that `clean --all` is to take out of a file that it otherwise leaves."""
    return context.making(LINE, [f"{path} {_mark(line)}" for line in lines])


def _mark(line: str) -> str:
    return digest("".join(line.split()))


def _remove_line(host: Host, subject: str, _: str) -> None:
    path, _, mark = subject.rpartition(" ")
    keep_lines(host, path, lambda line: _mark(line) != mark)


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
    is_private = info and info.st_size and not info.st_mode & 0o004
    return [(path, f"private file {path}")] if is_private else []


def cleared(host: Host, things: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """The SHARED files whose secrets were lines that we knew, and took out."""
    paths = {subject.rpartition(" ")[0] for kind, subject in things if kind == LINE.name}
    return {(SHARED.name, path) for path in paths if not PASSWORD.search(host.text(path))}


def _was_there(host: Host, path: str) -> str:
    return "there" if host.exists(path) else NEW


def remove_through_links(host: Host, path: str, _: str = "") -> bool:
    """A link is the image's, and stays. What it leads to goes."""
    return host.is_file(path) and host.remove(host.resolve(path))


KINDS = OURS, SHARED, LINE = (
    Kind("secret", remove_through_links),
    Kind("holds secret", remains=_remaining_file, found=_was_there),
    Kind("secret line", _remove_line),
)
