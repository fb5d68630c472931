"""What is wrong with a config. Key paths become line numbers only when they are reported."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tiny_ci.config.values import Config

    Documents = Callable[[], Iterable[tuple[str, str]]]

ERROR, WARNING, NOTICE = "error", "warning", "notice"


class Problems:
    """`at` is the value in question, or a location such as `user-data:4`, or ""."""

    def __init__(self) -> None:
        self.found: list[tuple[str, Config | str, str, bool]] = []

    def error(self, at: Config | str, message: str) -> None:
        """The work cannot be done as written: status 1."""
        self.found.append((ERROR, at, message, True))
        if not isinstance(at, str):
            at.mark_failed()

    def warn(self, at: Config | str, message: str) -> None:
        """Something is ignored: status 2."""
        self.found.append((WARNING, at, message, True))

    def notice(self, at: Config | str, message: str) -> None:
        """It works, but the user should know: status 0."""
        self.found.append((NOTICE, at, message, True))

    def unknown_key(self, at: Config, known: Iterable[str]) -> None:
        from difflib import get_close_matches

        key = str(at.key)
        guess = get_close_matches(key.lower(), list(known), n=1, cutoff=0.7)
        advice = f"did you mean {guess[0]!r}?" if guess else "it is ignored, so remove it"
        # `password:secret` or `password secret:` would put a value into the key.
        word = key.replace(":", " ").replace("=", " ").split(" ")[0][:40]
        shown = key if word == key else f"{word}..."
        self.found.append((WARNING, at, f"unknown key {shown!r}; {advice}", False))

    def report(self, documents: Documents = tuple) -> list[tuple[str, str]]:
        """Each problem's level and its line of text.

        `documents` gives the name and YAML text of each file, the most important first.
        """
        if not self.found:
            return []
        from tiny_ci.config.locate import Locator

        locator = Locator(documents)
        lines = []
        for level, at, message, names_key in self.found:
            if isinstance(at, str):
                place = [at]
            else:
                labelled = at if names_key or at.parent is None else at.parent
                place = [locator.place(at), labelled.label]
            lines.append((level, ": ".join([*filter(None, place), message])))
        return list(dict.fromkeys(lines))
