"""Telling that YAML has too many nodes, in a fraction of the time that reading it takes."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

from tiny_ci import limits
from tiny_ci.config.pyyaml import yaml

STRETCH = 1024
FRAME = 4  # the events that start and end a stream and its document


def is_too_much(text: str, loader: Any) -> bool:
    """libyaml can count its events without making them. A list or a mapping makes two."""
    if len(text) < limits.NODES or not hasattr(loader, "raw_parse") or _may_be_deep(text):
        return False
    for sample in dict.fromkeys((_closed_start(text, 4 * limits.NODES + STRETCH), text)):
        try:
            if loader(sample).raw_parse() - FRAME > limits.NODES:
                return True
        except yaml.YAMLError:
            continue  # the reader tells where
    return False


def _may_be_deep(text: str) -> bool:
    """libyaml takes quadratic time over open brackets."""
    counts = (text[at : at + STRETCH].count for at in range(0, len(text), STRETCH))
    opened = (count("[") + count("{") - count("]") - count("}") for count in counts)
    return max(accumulate(opened)) > limits.DEPTH


def _closed_start(text: str, length: int) -> str:
    """The start of `text` as a document of its own, which spares counting the rest."""
    if len(text) <= length:
        return text
    start = text[: max(text.rfind(",", 0, length), text.rfind("\n", 0, length), 0)]
    return start + "".join(b * (start.count(a) - start.count(b)) for a, b in ("[]", "{}"))
