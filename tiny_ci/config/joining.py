"""Joining the lists of several parts or layers, and naming those that a layer replaces."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tiny_ci import table
from tiny_ci.config.stack import Layer, stack
from tiny_ci.config.values import Config

# The top-level keys of a network config.
NETWORK = (
    "network", "config", "ethernets", "wifis", "bonds", "bridges", "vlans", "tunnels", "vrfs",
    "dummy-devices", "virtual-ethernets", "modems", "nm-devices",
)  # fmt: skip
# Lists of things to have or to do. A later part adds to these, and does not replace them.
JOINED = (
    "ssh_authorized_keys", "ssh_import_id", "users", "groups", "write_files", "write_metadata",
    "bootcmd", "runcmd", "packages", "mounts",
)  # fmt: skip
ADDS_UP = (*JOINED, "chpasswd")
OF_A_USER = ("ssh_authorized_keys", "ssh_import_id", "groups")
# Each of these is one setting, which more items would spoil.
WHOLE = ("mount_default_fields", *table.LIST_KEYS.values())
# A `users` list that leaves out `default` is how people refuse that account and its sudo rule.
FALLBACK = ("users", ["default"])
APPEND, PREPEND = "append", "prepend"
TO_KEEP_BOTH = "to keep both, add merge_how: list(append)"


def items(key: str, value: Any) -> list[Any]:
    """A list's items, in whichever of its spellings it is given."""
    if key == "users" and isinstance(value, dict) and "name" not in value:
        return [
            {**entry, "name": name} if isinstance(entry, dict) else name
            for name, entry in value.items()
            if getattr(entry, "meaning", entry) is not False
        ]
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def join(key: str, old: Any, new: Any, how: str = APPEND) -> list[Any]:
    earlier, later = items(key, old), items(key, new)
    if key == "users":
        earlier, later = _one_entry_each(earlier, later)
    return earlier + later if how == APPEND else later + earlier


def _one_entry_each(old: list[Any], new: list[Any]) -> tuple[list[Any], list[Any]]:
    """A user that both lists describe gets the keys and groups of both, and else the new values."""
    places = {_name(entry): at for at, entry in reversed(list(enumerate(old))) if _name(entry)}
    old, rest = list(old), []
    for entry in new:
        at = places.pop(_name(entry), None)
        if at is None:
            rest.append(entry)
            continue
        old[at] = _mappings(old[at], entry, OF_A_USER)
    return old, rest


def _mappings(old: Layer, new: Layer, lists: Sequence[str]) -> Layer:
    """These lists are joined, and any other key is replaced, in either of its spellings."""
    merged, spelled = dict(old), {str(key).replace("-", "_"): key for key in old}
    for key, value in new.items():
        usual = str(key).replace("-", "_")
        earlier = merged.pop(spelled.get(usual, key), None)
        merged[key] = items("", earlier) + items("", value) if usual in lists and earlier else value
    return merged


def in_one_layer(key: str, old: Any, new: Any) -> Any:
    """The value of a key of ADDS_UP that is given twice."""
    if key in JOINED:
        return join(key, old, new)
    are_mappings = isinstance(old, dict) and isinstance(new, dict)
    return _mappings(old, new, ("users", "list")) if are_mappings else new or old


def _name(entry: Any) -> str:
    return str(entry.get("name") or "") if isinstance(entry, dict) else ""


def lists_in(config: Layer, how: str, is_top: bool = True) -> Layer:
    """The shape of `config`, with `how` in the place of each list."""
    found: Layer = {}
    for key, value in config.items():
        if (is_top and key in JOINED) or (isinstance(value, list) and key not in WHOLE):
            found[key] = how
        elif isinstance(value, dict) and (inner := lists_in(value, how, is_top=False)):
            found[key] = inner
    return found


def across(layers: Sequence[Layer], joins: Sequence[Layer]) -> list[Layer]:
    """The layers, the highest first, with each list that `joins` marks joined to the one below."""
    joined = list(layers)
    for at in reversed(range(len(joins))):
        joined[at] = _with_lower(joined[at], stack(*joined[at + 1 :]), joins[at], JOINED)
    return joined


def _with_lower(layer: Layer, lower: Layer, joins: Layer, loose: Sequence[str] = ()) -> Layer:
    joined = dict(layer)
    for key in joins.keys() & layer.keys() & lower.keys():
        how, own, below = joins[key], layer[key], lower[key]
        if isinstance(how, dict):
            if isinstance(own, dict) and isinstance(below, dict):
                joined[key] = _with_lower(own, below, how)
        elif (key, below) == FALLBACK:
            continue
        elif key in loose or (isinstance(own, list) and isinstance(below, list)):
            joined[key] = join(key, below, own, how)
    return joined


def replaced(higher: Config, lower: Layer) -> Iterator[tuple[Config, str]]:
    """Each list of `higher` that hides items of `lower`, and how many. None is quoted."""
    for key, value in higher.pairs():
        below = lower.get(key)
        if key in WHOLE or (key, below) == FALLBACK:
            continue
        if isinstance(below, list) or (key in JOINED and not higher.parent):
            own = set(map(repr, items(key, value.value)))
            if lost := sum(repr(item) not in own for item in items(key, below)):
                yield value, "1 item" if lost == 1 else f"{lost} items"
        elif value.is_mapping and isinstance(below, dict):
            yield from replaced(value, below)


def as_netplan(key: str, old: Any, new: Any) -> Any:
    """A repeated key of a network config: mappings merge, lists grow, and a later value wins."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {**old, **{name: as_netplan(name, old.get(name), new[name]) for name in new}}
    if isinstance(old, list) and isinstance(new, list) and key != "link-local":
        return [*old, *(item for item in new if item not in old)]
    return old if new is None else new
