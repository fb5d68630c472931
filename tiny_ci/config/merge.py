"""Merging one cloud-config into another, by the rules of `merge_how`."""

from __future__ import annotations

from typing import Any

from tiny_ci.config import joining, locate
from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config

Rules = dict[str, set[str]]

KEYS = ("merge_how", "merge_type")
RECURSION = ("recurse_dict", "recurse_list", "recurse_array", "recurse_str")
OPTIONS = {
    "dict": ("replace", "no_replace", "allow_delete", *RECURSION),
    "list": ("append", "prepend", "replace", "no_replace", *RECURSION),
    "str": ("append", "replace", "no_replace", *RECURSION),
}
EXAMPLE = "write it like list(append)+dict(no_replace,recurse_list)+str()"


def take_rules(
    config: dict[str, Any], name: str, text: str, header: str | None = None
) -> tuple[Rules, dict[str, Any], list[tuple[str, str]]]:
    """The rules in a document and its MIME header, its data without them, and the problems."""
    problems = Problems()
    top = Config(config, problems)
    in_header = Config(header, problems, top, f"{name}: Merge-Type")
    how = rules(*(top[key] for key in KEYS), in_header)
    data = {key: value for key, value in config.items() if key not in KEYS}
    return how, data, locate.lines(problems, lambda: [(name, text)])


def rules(*sources: Config) -> Rules:
    """The first entry for a type counts. Empty if there is none."""
    found: Rules = {}
    for source in sources:
        for at, name, words in _entries(source):
            kind, options = _normalize(name), set(map(_normalize, words))
            if kind not in OPTIONS:
                at.problems.warn(at, f"a merge rule is not understood, and is ignored; {EXAMPLE}")
                continue
            if options.difference(OPTIONS[kind]):
                known = ", ".join(OPTIONS[kind])
                at.problems.notice(at, f"an option of {kind} is ignored; it has {known}")
            if "recurse_array" in options:
                options.add("recurse_list")
            found.setdefault(kind, options)
    # Rules that left out dict() would discard the whole part.
    return {"dict": {"recurse_list", "recurse_str"}, **found} if found else {}


def merge(old: Any, new: Any, how: Rules) -> Any:
    """Neither input is changed. The type of `old` picks the rule; with no rule, `old` stays."""
    if old is None:
        return new
    if isinstance(old, dict) and isinstance(new, dict):
        return _mappings(old, new, how)
    if isinstance(old, list) and "list" in how:
        return _lists(old, new, how)
    if type(old) is str and "str" in how:
        return old + new if "append" in how["str"] and isinstance(new, str) else new
    return old


def parts(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Without rules, lists of things to have or do are joined, and any other key is replaced."""
    shared = (key for key in joining.ADDS_UP if key in old and key in new)
    joined = {key: joining.in_one_layer(key, old[key], new[key]) for key in shared}
    return {**old, **new, **joined}


def joins(config: dict[str, Any], how: Rules) -> dict[str, Any]:
    """Which lists of a part its rules join to those of the lower layers, and at which end."""
    ends = [end for end in (joining.APPEND, joining.PREPEND) if end in how.get("list", ())]
    reaches_lists = ends and "recurse_list" in how["dict"] and "replace" not in how["dict"]
    return joining.lists_in(config, ends[0]) if reaches_lists else {}


def _entries(source: Config) -> list[tuple[Config, str, list[str]]]:
    entries = []
    for item in source.items():
        if item.is_mapping:
            item.only("name", "settings")
            entries.append((item, item["name"].text(), item["settings"].words()))
        elif item.is_list:
            name, *options = item.words() or [""]
            entries.append((item, name, options))
        else:
            for rule in filter(str.strip, item.text().split("+")):
                name, _, inside = rule.rstrip().partition("(")
                is_closed = inside.endswith(")") and not {"(", ")"} & {*inside[:-1]}
                options = inside[:-1].replace(",", " ").split()
                entries.append((item, name if is_closed else "", options))
    return entries


def _normalize(word: str) -> str:
    return word.strip().lower().replace("-", "_")


def _recurses(new: Any, options: set[str]) -> bool:
    return f"recurse_{type(new).__name__}" in options


def _mappings(old: dict[str, Any], new: dict[str, Any], how: Rules) -> dict[str, Any]:
    merged, options = dict(old), how["dict"]
    for key, value in new.items():
        if key in old and value is None and "allow_delete" in options:
            del merged[key]
        elif key not in old or "replace" in options:
            merged[key] = value
        elif isinstance(value, dict) or _recurses(value, options):
            merged[key] = merge(old[key], value, how)
    return merged


def _lists(old: list[Any], new: Any, how: Rules) -> Any:
    options = how["list"]
    items = new if isinstance(new, list) else [new]
    if "append" in options:
        return old + items
    if "prepend" in options:
        return items + old
    if "no_replace" in options and "replace" not in options:
        return old
    if not isinstance(new, list):
        return new
    pairs = zip(old, new)
    return [merge(a, b, how) if _recurses(b, options) else b for a, b in pairs] + old[len(new) :]
