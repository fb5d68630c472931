"""A place in the config, read as the type that a module wants.

A value of the wrong type is noted as a problem and gives the default, so `parse` finds every
mistake in one pass. No message quotes the value: it could be a secret.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from tiny_ci.config.problems import Problems
from tiny_ci.config.scalars import Bare, as_typed, plain

FLAGS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
CONTROL_CHARACTERS = {*map(chr, range(32)), *"\x7f\x85\u2028\u2029"} - {"\t"}


class Config:
    __slots__ = ("key", "ok", "parent", "problems", "value")

    def __init__(
        self, value: Any, problems: Problems, parent: Config | None = None, key: str | int = ""
    ) -> None:
        self.value, self.problems, self.parent, self.key = value, problems, parent, key
        self.ok = True  # until an error is noted here, or at a value reached from here

    def __getitem__(self, key: str) -> Config:
        """The value under `key`, which may be spelled with dashes. It need not be there."""
        mapping = self._mapping()
        if key not in mapping and key.replace("_", "-") in mapping:
            key = key.replace("_", "-")
        return Config(mapping.get(key), self.problems, self, key)

    def __contains__(self, key: str) -> bool:
        """Whether the key is written at all, even with no value."""
        return self.is_mapping and (key in self.value or key.replace("_", "-") in self.value)

    @property
    def given(self) -> bool:
        return (self.value.meaning if isinstance(self.value, Bare) else self.value) is not None

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, dict)

    @property
    def is_list(self) -> bool:
        return isinstance(self.value, list)

    @property
    def as_flag(self) -> bool | None:
        """True or False if the value spells one, for keys that take other things too."""
        is_scalar = isinstance(self.value, (str, int))
        return FLAGS.get(as_typed(self.value).strip().lower()) if is_scalar else None

    @property
    def trail(self) -> list[Config]:
        return [*self.parent.trail, self] if self.parent else []

    @property
    def label(self) -> str:
        """The key path, such as `write_files[0].owner`."""
        steps = (f"[{s.key}]" if isinstance(s.key, int) else f".{s.key}" for s in self.trail)
        return "".join(steps)[1:]

    def mark_failed(self) -> None:
        self.ok = False
        if self.parent:
            self.parent.mark_failed()

    def required(self) -> Config:
        if not self.given or self.value == "":
            self.problems.error(self, "is required; add it")
        return self

    def only(self, *known: str) -> Config:
        """Warn of each key of this mapping that is not among `known`."""
        for key, value in self.pairs():
            if key in known:
                continue
            if key.replace("-", "_") in known:
                self.problems.notice(value, f"is an old spelling of {key.replace('-', '_')}")
            else:
                self.problems.unknown_key(value, known)
        return self

    def text(self, default: str = "") -> str:
        """Any scalar, as it was typed."""
        if isinstance(self.value, (dict, list)):
            self.problems.error(self, "must be text; put it in quotes if it holds ': ' or brackets")
        elif isinstance(self.value, bytes):
            return self.value.decode(errors="surrogateescape")
        elif self.given:
            return as_typed(self.value)
        return default

    def rejoined(self) -> Config:
        """YAML reads unquoted text that holds ': ' as a mapping of one key. This is that text."""
        if not self.is_mapping or len(self.value) != 1:
            return self
        ((start, rest),) = self.pairs()
        return Config(f"{start}: {rest.text()}", self.problems, self.parent, self.key)

    def line(self, default: str = "") -> str:
        """Text that is safe as one line of a file, without the blanks round it."""
        text = self.text(default).strip()
        if not CONTROL_CHARACTERS.isdisjoint(text):
            self.problems.error(
                self, "must be one line; remove the line break or control character"
            )
            return default
        return text

    def word(self, default: str = "") -> str:
        """Text that is safe as one field of a file, and that no program takes for an option."""
        text = self.line(default)
        if len(text.split()) > 1 or text.startswith("-"):
            self.problems.error(self, "must be one word, with no blank in it and no leading dash")
            return default
        return text

    def flag(self, default: bool = False) -> bool:
        flag = self.as_flag
        if flag is None and self.given:
            self.problems.error(self, "must be true or false")
        return default if flag is None else flag

    def integer(self, default: int = 0) -> int:
        try:
            return int(self.text(str(default)))
        except ValueError:
            self.problems.error(self, "must be a whole number")
            return default

    def seconds(self, default: float) -> float:
        try:
            seconds = float(self.text(str(default)))
            if abs(seconds) < 1e9:
                return seconds
        except ValueError:
            pass
        self.problems.error(self, "must be a number of seconds")
        return default

    def choice(self, options: Collection[str], default: str = "") -> str:
        """One of `options`, typed in any case."""
        typed = self.text(default).strip().lower()
        chosen = next((option for option in options if option.lower() == typed), None)
        if chosen is None and self.given:
            self.problems.error(self, f"must be one of {', '.join(options)}")
        return default if chosen is None else chosen

    def items(self) -> list[Config]:
        """The items of a list. Any other value is a list of one."""
        if not self.is_list:
            return [self] if self.given else []
        return [Config(item, self.problems, self, index) for index, item in enumerate(self.value)]

    def pairs(self) -> list[tuple[str, Config]]:
        mapping = self._mapping()
        return [(key, Config(item, self.problems, self, key)) for key, item in mapping.items()]

    def lines(self) -> list[str]:
        """A list of `line`s, without empty or invalid ones."""
        return [text for item in self.items() if (text := item.line())]

    def words(self) -> list[str]:
        """A list of `word`s, which may also be typed with commas or blanks between them."""
        words = []
        for item in self.items():
            for text in item.text().replace(",", " ").split():
                words.append(Config(text, self.problems, item.parent, item.key).word())
        return list(filter(None, words))

    def argv(self) -> list[str]:
        """A command: a list of arguments as they were typed, or text for the shell."""
        if not self.is_list:
            return ["/bin/sh", "-c", self.text()] if self.given else []
        return [item.value if isinstance(item.value, str) else item.text() for item in self.items()]

    def plain(self) -> Any:
        """The whole value, for handing on to another program."""
        return plain(self.value)

    def _mapping(self) -> dict[str, Any]:
        if isinstance(self.value, dict):
            return self.value
        if self.given and self.ok:
            self.problems.error(self, "must be a mapping; write it as indented 'key: value' lines")
        return {}
