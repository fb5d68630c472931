"""One thing that was changed, would be, or had to be left."""

from __future__ import annotations


class Change:
    """`kind` is file, directory, link, account, package, mount, service, command or setting."""

    def __init__(self, kind: str, subject: str, detail: str = "", skipped: bool = False) -> None:
        self.kind, self.subject, self.detail = kind, subject, detail
        self.skipped = skipped  # then `detail` is the reason
        # A dry run keeps a file's content for its diff, unless the file is private or large.
        self.before: bytes | None = None
        self.after: bytes | None = None

    def __repr__(self) -> str:
        return f"{self.kind} {self.subject}" + (f" ({self.detail})" if self.detail else "")


class Watch:
    """Gives a list that holds a `with` block's changes once the block has ended."""

    def __init__(self, changes: list[Change], hide: bool) -> None:
        self.changes, self.hide = changes, hide

    def __enter__(self) -> list[Change]:
        self.start = len(self.changes)
        self.seen: list[Change] = []
        return self.seen

    def __exit__(self, *_: object) -> None:
        self.seen += self.changes[self.start :]
        if self.hide:
            del self.changes[self.start :]
