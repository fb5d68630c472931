"""What outlasts a factory reset: how far one has come, and which requests have had their turn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tiny_ci.host import Host
from tiny_ci.state import cache
from tiny_ci.state.layout import Layout

FILE = "resets.json"
UNDOING, FORGETTING = "undoing", "forgetting"


class Resets(NamedTuple):
    number: int = 0  # of the last reset; random, since a state that was wiped would count anew
    phase: str = ""  # of a reset that is not finished
    spent: Sequence[str] = ()  # the requests that were obeyed, and are still there
    is_anonymous: bool = False  # the unfinished reset was asked for without a login
    # The earlier numbers since which no reset has had a login. A root at one keeps its signers.
    anonymous_since: Sequence[int] = ()
    inherited: Sequence[Any] = ()  # what cloud-init or an older release may have left on a root


def read(host: Host, layout: Layout) -> Resets:
    return cache.load_as(Resets, host, f"{layout.state}/{FILE}") or Resets()


def store(host: Host, layout: Layout, resets: Resets) -> None:
    """It reaches the disk after all the work so far, and before any that follows."""
    host.flush()
    with host.unreported():
        cache.save(host, f"{layout.state}/{FILE}", resets._asdict())
    host.flush()
