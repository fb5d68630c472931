"""Combining config layers by priority."""

from __future__ import annotations

from typing import Any

Layer = dict[str, "Any"]  # in quotes, so that the installed form does not import `typing`


def stack(*layers: Layer) -> Layer:
    """The highest layer comes first. Mappings merge; for anything else the higher one wins."""
    merged: Layer = dict(layers[0]) if layers else {}
    for layer in layers[1:]:
        for key, value in layer.items():
            if key not in merged:
                merged[key] = value
            elif isinstance(value, dict) and isinstance(merged[key], dict):
                merged[key] = stack(merged[key], value)
    return merged


def picked(layer: Layer, paths: str) -> Layer:
    """The part of `layer` under these keys. One of the second level is written `key.inner`."""
    found: Layer = {}
    for key, _, inner in (path.partition(".") for path in paths.split()):
        value = layer.get(key)
        if not inner and key in layer:
            found[key] = value
        elif inner and isinstance(value, dict):
            same = (name for name in value if name.replace("-", "_") == inner)
            for name in same:
                found.setdefault(key, {})[inner] = value[name]
    return found
