"""Reading KEY=value lines, as in os-release, /etc/default and unit files."""

from __future__ import annotations


def pairs(text: str) -> list[tuple[str, str]]:
    """Each key and its value as typed, in order. A backslash continues a line."""
    lines = [line for line in text.split("\n") if not line.lstrip().startswith(("#", ";"))]
    split = (line.partition("=") for line in "\n".join(lines).replace("\\\n", " ").split("\n"))
    return [(key.strip(), value) for key, equals, value in split if equals]


def parse(text: str) -> dict[str, str]:
    """The last value of each key, without its quotes or a comment after it."""
    return {key: _unquote(value) for key, value in pairs(text)}


def _unquote(value: str) -> str:
    quote = value.lstrip()[:1]
    end = value.find(quote, value.find(quote) + 1) + 1 if quote in ("'", '"') else 0
    return (value[:end] + value[end:].replace("\t#", " #").partition(" #")[0]).strip().strip("\"'")
