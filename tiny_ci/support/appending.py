"""Appending text to a file once, by a record that outlasts the instance."""

from __future__ import annotations

from tiny_ci.engine.context import Context
from tiny_ci.state import cache
from tiny_ci.state.ledger import DONE, digest

RECORD = "appended.json"


def result(context: Context, path: str, texts: list[bytes]) -> bytes:
    """What the file is to hold.

    The record says how often each text is in the file once it has been appended. So it can be
    stored before the write, and it stops counting when someone removes the text.
    """
    host, record = context.host, f"{context.layout.data}/{RECORD}"
    old = host.read(path) or b"" if host.is_file(path) else b""
    files = (cache.load(host, record) or {}).get("files", {})
    counts: dict[str, int] = files.get(path, {})
    # For the work of cloud-init or an earlier release, the ledger's entry is the only record.
    is_inherited = not counts and context.mode.is_own and context.state(path) == DONE

    def is_recorded(text: bytes) -> bool:
        if is_inherited:
            return b"\n" + text.removeprefix(b"\n") in b"\n" + old
        return 0 < counts.get(digest(text), 0) <= old.count(text)

    due = [text for text in texts if not is_recorded(text)]
    there = next(n for n in range(len(due), -1, -1) if _ends_with_lines(old, b"".join(due[:n])))
    new = old + b"".join(due[there:])
    if due:
        counted = {digest(text): new.count(text) for text in texts}
        try:
            with host.unreported():
                cache.save(host, record, {"files": {**files, path: {**counts, **counted}}})
        except OSError:
            context.log(f"cannot record what is appended to {path}")
    return new


def _ends_with_lines(old: bytes, text: bytes) -> bool:
    return not text or (b"\n" + old).endswith(text if text.startswith(b"\n") else b"\n" + text)
