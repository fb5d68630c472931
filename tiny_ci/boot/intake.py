"""Taking in an instance's user-data and vendor-data."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from tiny_ci.engine.context import Context
from tiny_ci.engine.session import DOCUMENTS, Session
from tiny_ci.errors import MustWait
from tiny_ci.state import cache
from tiny_ci.state.ledger import CONSUME
from tiny_ci.table import ALWAYS


def take_in(session: Session, may_wait: bool) -> dict[str, Any]:
    """Save the scripts, run boothooks and handlers, and return what a `Session` keeps.

    Without `may_wait`, MustWait is raised before anything is fetched or any user's code runs.
    """
    stored = session.intake
    if stored and stored["complete"] and session.ledger().is_finished(CONSUME):
        return _run_hooks_again(session, stored, may_wait)
    from tiny_ci.boot.user_data import Pass

    return Pass(session, may_wait).run()


def read_file(session: Session, name: str, raw: bytes) -> dict[str, Any]:
    """Like `take_in` for a file given by hand, but nothing is saved and no code runs.

    Its scripts come back as `scripts`. A file with no marker is taken as cloud-config.
    """
    from tiny_ci.userdata import reading

    return reading.read(session, name, raw)


def give(session: Session, paths: Iterable[str]) -> None:
    """Lay files of the running system, and then $CLOUD_CFG's, over the config."""
    for path in filter(None, (*paths, os.environ.get("CLOUD_CFG"))):
        with open(path, "rb") as file:
            session.given.append(read_file(session, path, file.read()))
    session.use(session.intake)


def _run_hooks_again(session: Session, stored: dict[str, Any], may_wait: bool) -> dict[str, Any]:
    if session.host.live and not may_wait:
        raise MustWait
    context = Context(session, "boothook", ALWAYS)
    for path in stored.get("boothooks", ()):
        context.run_code(path.rpartition("/")[2], [path])
    for source in stored.get("handled", ()):
        from tiny_ci.boot.user_data import Pass

        Pass(session, may_wait).replay_handlers(source)
    kept = cache.load(session.host, f"{session.instance}/{DOCUMENTS}") or {}
    return {"documents": kept.get("documents", []), **stored}
