"""What disk_setup may erase, and the notes that it goes by.

A table or filesystem gets an id that is noted on disk first. So a later boot can tell its own
half-made work, which it does again, and its finished work, which it keeps, from anything else.
"""

from __future__ import annotations

from tiny_ci.engine.context import Context
from tiny_ci.errors import Transient
from tiny_ci.host import Host
from tiny_ci.host.storage import blocks, volumes
from tiny_ci.host.storage.blocks import Content

TOPIC, STARTED, DONE = "disk", "started", "done"
SHORTEST_ID = 8  # FAT and MBR keep only the first eight digits


def clear(context: Context, name: str, overwrite: bool, program: str) -> bool:
    """Make a device ready for `program`; False if it must be left alone."""
    host, path = context.host, volumes.node(name)
    own, *parts = contents_of(host, name).values()
    found = own.found or ("partitions" if parts else _enclosing(host, name))
    if any(progress(context, held) == DONE for held in (own, *parts)):
        context.warn(f"{path} was set up for this instance, and is kept; wipefs can erase it")
        return False
    is_half_made = progress(context, own) == STARTED and not any(part.found for part in parts)
    if found and not overwrite and not is_half_made:
        context.warn(f"{path} holds {found}, and is left as it is; overwrite: true would erase it")
        return False
    if found and not context.mode.erases:
        context.warn(f"{path} holds {found}, and is left as it is; --restore would erase it")
        return False
    if not host.has_tool(program):
        raise Transient(f"{program} is not installed", "add it to the image")
    blocks.release(host, name)
    if found:
        blocks.wipe(host, name)
    return True


def _enclosing(host: Host, name: str) -> str:
    """A RAID member can show its array's partitions, which look blank on one disk alone."""
    if not volumes.number(host, name, "partition"):
        return ""
    kind = blocks.probe(host, volumes.node(volumes.disk_of(host, name))).type
    return kind and f"part of its disk's {kind}"


def contents_of(host: Host, name: str) -> dict[str, Content]:
    """What a device holds, and then each of its partitions."""
    names = [name, *volumes.partitions(host, name).values()]
    return {each: blocks.probe(host, volumes.node(each)) for each in names}


def progress(context: Context, held: Content) -> str:
    """STARTED or DONE if this instance made what a device holds."""
    digits = held.id.replace("-", "")
    if len(digits) < SHORTEST_ID:
        return ""
    return context.recall(TOPIC, digits[:SHORTEST_ID])


def note(context: Context, made: str, state: str) -> None:
    if context.host.live:
        context.remember_now(TOPIC, made.replace("-", "")[:SHORTEST_ID], state)
