"""What is wrong with a config. `locate` finds the line numbers when it is reported."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:

    class Place(Protocol):
        """A value in the config, as `values.Config` is."""

        key: str | int

        def mark_failed(self) -> None: ...


ERROR, WARNING, NOTICE = "error", "warning", "notice"
FAILED_ITEM = "failed command"  # one of a list, after which the list went on


class Problems:
    """`at` is the value in question, or a location such as `user-data:4`, or ""."""

    def __init__(self) -> None:
        # Each one's level, place and message, and whether its own key may be shown.
        self.found: list[tuple[str, Place | str, str, bool]] = []

    def error(self, at: Place | str, message: str) -> None:
        """The work cannot be done as written: status 1."""
        self.found.append((ERROR, at, message, True))
        if not isinstance(at, str):
            at.mark_failed()

    def warn(self, at: Place | str, message: str) -> None:
        """Something is ignored: status 2."""
        self.found.append((WARNING, at, message, True))

    def notice(self, at: Place | str, message: str) -> None:
        """It works, but the user should know: status 0."""
        self.found.append((NOTICE, at, message, True))

    def add_lines(self, lines: Iterable[tuple[str, str]]) -> None:
        """Problems that are text already, each with its level."""
        self.found += [(level, "", text, True) for level, text in lines]

    def unknown_key(self, at: Place, known: Iterable[str]) -> None:
        from difflib import get_close_matches

        key = str(at.key)
        guess = get_close_matches(key.lower(), list(known), n=1, cutoff=0.7)
        advice = f"did you mean {guess[0]!r}?" if guess else "it is ignored, so remove it"
        # `password:secret` or `password secret:` would put a value into the key.
        word = key.replace(":", " ").replace("=", " ").split(" ")[0][:40]
        shown = key if word == key else f"{word}..."
        self.found.append((WARNING, at, f"unknown key {shown!r}; {advice}", False))
