"""Templates: detecting the header, rendering, and reporting undefined variables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tiny_ci.config.problems import ERROR
from tiny_ci.config.text import MISSING

HEADERS = ("##template:jinja", "##template:basic")  # with spaces removed
DOLLAR_NAME = r"\$\{(\w+)\}|\$(\w+)"
DEVICE_FACTS = ("id", "serial", "model", "mac", "machine_id")
NO_SUCH_FACT = f"is not one of device.{', device.'.join(DEVICE_FACTS)}"


class _Device(dict[str, str]):
    """A fact that this device lacks is undefined. A mistyped one is a mistake on any device."""

    def __missing__(self, name: str) -> str:
        if name in DEVICE_FACTS:
            raise KeyError(name)
        return f"{MISSING}device.{name}"


def is_jinja(text: str) -> bool:
    return _split(text)[0].partition(":")[2].lstrip().lower().startswith("jinja")


def fill(text: str, values: Mapping[str, Any], name: str) -> str:
    """Fill in `$name` and `${name}`, leaving unknown names; or Jinja, if the first line says so."""
    import re

    if is_jinja(text):
        return render(text, values, name)
    body = _split(text)[1]
    return re.sub(DOLLAR_NAME, lambda found: str(values.get(found[1] or found[2], found[0])), body)


def variables(data: Mapping[str, Any]) -> dict[str, Any]:
    """Instance data with the `v1` keys at the top too, and `a_b` as an alias of `a-b`."""
    aliased = _with_aliases(dict(data))
    v1 = aliased.get("v1")
    return {**aliased, **(v1 if isinstance(v1, dict) else {})}


def render(text: str, variables: Mapping[str, Any], name: str) -> str:
    """Render `text` without its header. An undefined variable shows as MISSING and its name."""
    from tiny_ci.config import jinja, verbatim

    (header, body), words = _split(text), {}
    if "device" in body and (found := variables.get("device")) is not None:
        device = _Device(found() if callable(found) else found)
        variables = {**variables, "device": device}
        words = verbatim.words_for(device[key] for key in ("serial", "model") if key in device)
    rendered = jinja.render(body, variables, name, header.count("\n"), words)
    is_yaml = name.endswith(".cfg") or verbatim.is_cloud_config(rendered)
    return (verbatim.reveal_in_yaml if words and is_yaml else verbatim.reveal)(rendered, words)


def with_lines_kept(text: str, rendered: str) -> str:
    """Blank lines in the header's place, so that messages give the template's line numbers."""
    return "\n" * _split(text)[0].count("\n") + rendered


def missing(rendered: str, name: str, level: str) -> list[tuple[str, str]]:
    """A problem of this level for each name that had no value."""
    import re

    found: dict[str, tuple[str, str]] = {}
    for number, line in enumerate(rendered.split("\n") if MISSING in rendered else (), 1):
        for variable in re.findall(rf"{MISSING}((?:device\.)?[\w-]*)", line):
            start = f"{name}:{number}: {variable!r}"
            if variable.startswith("device."):
                found.setdefault(variable, (ERROR, f"{start} {NO_SUCH_FACT}"))
            hint = "see `tiny-ci query --all` for the names"
            found.setdefault(variable, (level, f"{start} has no value; {hint}"))
    return list(found.values())


def _split(text: str) -> tuple[str, str]:
    """The text up to the end of the header line (empty if there is none), and the rest."""
    line, _, body = text.lstrip().removeprefix("---").lstrip().partition("\n")
    if line.startswith("##") and "".join(line[:200].lower().split()).startswith(HEADERS):
        return text.removesuffix(body), body
    return "", text


def _with_aliases(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    own = {key: _with_aliases(item) for key, item in value.items()}
    return {**{_alias(str(key)): item for key, item in own.items()}, **own}


def _alias(key: str) -> str:
    return "".join(c if c.isalnum() else "_" for c in key)
