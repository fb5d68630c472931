"""Combining config layers by priority."""

from __future__ import annotations

from typing import Any


def stack(*layers: dict[str, Any]) -> dict[str, Any]:
    """The highest layer comes first. Mappings merge; for anything else the higher one wins."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if key not in merged:
                merged[key] = value
            elif isinstance(value, dict) and isinstance(merged[key], dict):
                merged[key] = stack(merged[key], value)
    return merged
