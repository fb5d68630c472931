"""Reading a file that was given by hand. Nothing is saved, and no code runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tiny_ci.config import layers
from tiny_ci.config.problems import ERROR, NOTICE
from tiny_ci.engine.session import Session
from tiny_ci.host import Host
from tiny_ci.userdata import kinds
from tiny_ci.userdata.contents import CODE, Contents
from tiny_ci.userdata.expand import Expander
from tiny_ci.userdata.kinds import Part


def read(session: Session, name: str, raw: bytes) -> dict[str, Any]:
    record = session.record if session.has_instance else session.known
    variables = partial(layers.variables, session.host, record, session.system["config"])
    expander = expander_for(session.host, variables)
    expander.launch_index = record.launch_index if record else None
    return read_with(expander, name, raw, needs_marker=False)


def expander_for(host: Host, variables: Callable[[], dict[str, Any]]) -> Expander:
    def fetch(url: str, once: bool) -> bytes:
        from tiny_ci.userdata import includes

        return includes.get_if_local(host, url) if host.dry else includes.get(host, url)

    return Expander(fetch, variables)


def read_with(expander: Expander, name: str, raw: bytes, needs_marker: bool) -> dict[str, Any]:
    parts = expander.expand(name, [raw])
    for part in parts:
        if part.kind == kinds.UNKNOWN and part.name == name and not needs_marker:
            part.kind = kinds.CONFIG
    return fold(expander, parts, ERROR)


def fold(expander: Expander, parts: list[Part], unmarked: str) -> dict[str, Any]:
    """What `parts` say. `unmarked` is the level of the problem with one of no known kind."""
    contents, scripts = Contents(expander.launch_index, unmarked), []
    has_handler = False
    for number, part in enumerate(parts, 1):
        if part.kind in (kinds.BOOTHOOK, kinds.HANDLER):
            has_handler = has_handler or part.kind == kinds.HANDLER
            contents.problems.append((NOTICE, f"{part.name}: a {part.kind} runs only at boot"))
        elif part.kind in CODE:
            scripts.append((part.saved_as(number), kinds.tidy(part.body)))
        elif part.kind in kinds.ALL or not has_handler:
            contents.add(part)
    return {
        "layers": [contents.config],
        "documents": contents.documents,
        "problems": expander.problems + contents.problems,
        "scripts": scripts,
    }
