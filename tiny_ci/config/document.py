"""YAML text to plain data, within limits, with errors that quote nothing.

The data is built from the parser's events: that bounds depth and aliases before they cost
anything, and keeps scalars as they were typed. Keys are always text.
"""

from __future__ import annotations

import re
from typing import Any

from tiny_ci import limits
from tiny_ci.config import joining, syntax
from tiny_ci.config.problems import Problems
from tiny_ci.config.pyyaml import yaml
from tiny_ci.config.scalars import Bare, as_typed
from tiny_ci.errors import ConfigError

Path = tuple[object, ...]  # keys and list positions

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
TAG = "tag:yaml.org,2002:"
TEXT_TAGS = {TAG + name for name in ("str", "timestamp", "value", "merge", "python/unicode")}
SCALAR_TAGS = {TAG + name for name in ("null", "bool", "int", "float", "binary")}
COMMAND_LISTS = ("runcmd", "bootcmd")
QUOTES_CLOSED = r"""([^'"\\]|\\.|'[^']*'|"([^"\\]|\\.)*")*?(\s#.*)?"""
LONGEST_NUMBER = 100
QUOTE_IT = "put the value in quotes"


class Tally:
    """The total nodes and bytes in one source's documents, with aliases expanded."""

    nodes = size = 0


def load(text: str, name: str, problems: Problems | None = None, tally: Tally | None = None) -> Any:
    """The data in `text`. Bad YAML raises ConfigError with `name` and the line."""
    reader, tally = _Reader(text, name, problems, None), tally or Tally()
    reader.nodes, reader.size = tally.nodes, tally.size
    data = reader.document()
    tally.nodes, tally.size = reader.nodes, reader.size
    return data


def load_list(text: str, name: str, problems: Problems, most: int) -> Any:
    """Like `load`, but OverflowError as soon as the top level has more than `most` items."""
    reader = _Reader(text, name, problems, None)
    reader.most_items = most
    return reader.document()


def load_with_lines(text: str, name: str) -> tuple[Any, dict[Path, int]]:
    """The data, and the line on which each key path starts."""
    lines: dict[Path, int] = {}
    return _Reader(text, name, None, lines).document(), lines


def dump(data: Any) -> str:
    """Block-style YAML for `data`, which must be plain."""
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return str(yaml.dump(data, Dumper=dumper, default_flow_style=False, allow_unicode=True))


def _both_hold(old: Any, new: Any) -> bool:
    return isinstance(old, (dict, list)) and (new is None or isinstance(new, type(old)))


class _Reader:
    def __init__(
        self, text: str, name: str, problems: Problems | None, lines: dict[Path, int] | None
    ) -> None:
        self.text, self.name, self.problems, self.lines = text, name, problems, lines
        self.rows: list[str] = []
        self.anchors: dict[str, tuple[Any, int, int, int]] = {}
        self.nodes = self.size = self.deepest = 0
        self.most_items = limits.NODES
        self.end: Any = None
        self.earlier = 0  # how many items a repeated top-level key has so far

    def document(self) -> Any:
        try:
            self.parser = LOADER(self.text)
            found = None
            while not isinstance(event := self.parser.get_event(), yaml.StreamEndEvent):
                if isinstance(event, yaml.NodeEvent):
                    data = self.node(event, ())
                    if found is not None and data is not None:
                        raise self.error(event, "a second YAML document", "remove the '---'")
                    found = data if found is None else found
            return found
        except (yaml.YAMLError, UnicodeError) as error:
            raise syntax.explained(error, self.text, self.name) from None

    def error(self, event: Any, message: str, hint: str) -> ConfigError:
        return ConfigError(f"{self.name}:{event.start_mark.line + 1}: {message}", hint)

    def count(self, event: Any, nodes: int, size: int, depth: int) -> None:
        self.nodes += nodes
        self.size += size
        self.deepest = max(self.deepest, depth)
        if depth > limits.DEPTH:
            raise self.error(event, f"nested over the limit of {limits.DEPTH}", "flatten it")
        if self.nodes > limits.NODES or self.size > limits.BYTES:
            limit = f"{limits.NODES:,} YAML nodes or {limits.SIZE}"
            raise self.error(event, f"over the limit of {limit}", "use fewer entries or aliases")

    def node(self, event: Any, path: Path) -> Any:
        if self.lines is not None:
            self.lines.setdefault(path, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event, path)
        nodes, size, deepest, self.deepest = self.nodes, self.size, self.deepest, 0
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self.count(event, 1, len(event.value), len(path))
            value, self.end = self.scalar(event, path), event.end_mark
        else:
            self.count(event, 1, 0, len(path) + 1)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = self.sequence(path) if is_list else self.mapping(path)
        if event.anchor:
            cost = self.nodes - nodes, self.size - size, self.deepest - len(path)
            self.anchors[event.anchor] = (value, *cost)
        self.deepest = max(self.deepest, deepest)
        return value

    def alias(self, event: Any, path: Path) -> Any:
        if event.anchor not in self.anchors:
            raise self.error(event, "'*' starts an alias here, and no anchor matches", QUOTE_IT)
        value, nodes, size, height = self.anchors[event.anchor]
        self.count(event, nodes, size, len(path) + height)
        return value

    def scalar(self, event: Any, path: Path) -> Any:
        typed, tag = event.value, event.tag
        if tag is None:
            if len(typed) > LONGEST_NUMBER:
                return typed
            tag = self.parser.resolve(yaml.ScalarNode, typed, event.implicit)
        if tag in TEXT_TAGS:
            return typed
        if tag not in SCALAR_TAGS:
            raise self.error(event, "'!' starts a YAML tag here", QUOTE_IT)
        try:
            meaning = self.parser.yaml_constructors[tag](self.parser, yaml.ScalarNode(tag, typed))
        except (ValueError, LookupError, yaml.YAMLError):
            if event.tag:
                raise self.error(event, "the value does not fit its tag", "correct it") from None
            return typed
        if meaning is None:
            in_list = bool(path) and isinstance(path[-1], int)
            return Bare(typed, None) if typed and in_list else None
        return meaning if event.tag or as_typed(meaning) == typed else Bare(typed, meaning)

    def sequence(self, path: Path) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := self.parser.get_event(), yaml.SequenceEndEvent):
            item = self.node(event, (*path, len(items) + (self.earlier if len(path) == 1 else 0)))
            if path and path[0] in COMMAND_LISTS:
                item = self.command_as_typed(event, item, in_shell=len(path) == 1)
            items.append(item)
            if not path and len(items) > self.most_items:
                raise OverflowError
        self.end = event.end_mark
        return items

    def command_as_typed(self, event: Any, item: Any, in_shell: bool) -> Any:
        """YAML takes ': ' for a mapping, and ' #' for a comment, even inside a command's quotes."""
        is_mapping = isinstance(event, yaml.MappingStartEvent)
        is_plain = isinstance(event, yaml.ScalarEvent) and not event.style
        has_quote = is_plain and ("'" in event.value or '"' in event.value)
        start, end = event.start_mark, self.end
        if not (is_mapping or has_quote) or start.line != end.line:
            return item
        self.rows = self.rows or re.split("\r\n|[\n\r\x85\u2028\u2029]", self.text)
        row = self.rows[start.line]
        typed = row[start.column : end.column].rstrip()
        has_comment = re.match(r"\s+#", row[end.column :])
        if in_shell and has_comment and not re.fullmatch(QUOTES_CLOSED, typed):
            whole = row[start.column :].rstrip()
            if re.fullmatch(QUOTES_CLOSED, whole):
                return whole
        return typed if is_mapping else item

    def mapping(self, path: Path) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        while not isinstance(event := self.parser.get_event(), yaml.MappingEndEvent):
            key = self.key(event, path)
            joins = not path and key in own and key in joining.JOINED
            if not path:
                self.earlier = len(joining.items(key, own[key])) if joins else 0
            value = self.node(self.parser.get_event(), (*path, key))
            if key == "<<":
                bases = value if isinstance(value, list) else [value]
                if not all(isinstance(base, dict) for base in bases):
                    raise self.error(event, "'<<' takes mappings", "give it an alias of one")
                for base in reversed(bases):
                    inherited.update(base)
                continue
            if joins and own[key] != value:
                value = joining.join(key, own[key], value)
            elif key in own and (*path, key)[0] in joining.NETWORK and _both_hold(own[key], value):
                value = joining.as_netplan(key, own[key], value)
            elif key in own and own[key] != value and self.problems:
                where = f"{self.name}:{event.start_mark.line + 1}"
                repeated = f"key {key[:40]!r} is repeated, and only this one counts; join the two"
                self.problems.notice(where, repeated)
            own[key] = value
        closing: Any = event
        if closing.end_mark.index > closing.start_mark.index:  # only a flow mapping has a `}`
            self.end = closing.end_mark
        return {**inherited, **own} if inherited else own

    def key(self, event: Any, path: Path) -> str:
        key = self.node(event, (*path, None))
        if isinstance(key, (dict, list)):
            hint = f"{QUOTE_IT}, or start a template with '## template: jinja'"
            raise self.error(event, "a list or mapping stands where a key should", hint)
        typed: str = event.value if isinstance(event, yaml.ScalarEvent) else as_typed(key)
        if typed.strip(syntax.NO_BREAK_SPACE) != typed and self.problems:
            self.problems.warn(f"{self.name}:{event.start_mark.line + 1}", syntax.RETYPE_IT)
        if self.lines is not None:
            self.lines[(*path, typed)] = event.start_mark.line + 1
        return typed
