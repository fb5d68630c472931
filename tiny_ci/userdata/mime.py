"""Reading MIME."""

from __future__ import annotations

import re
from collections.abc import Iterator
from email.message import Message
from email.parser import BytesParser

from tiny_ci import limits
from tiny_ci.errors import ConfigError
from tiny_ci.userdata import kinds
from tiny_ci.userdata.kinds import Part
from tiny_ci.userdata.packing import DEEPEST, MOST_PARTS, OverLimit


def split(raw: bytes, name: str) -> list[Part]:
    """The leaves, in order."""
    raw = raw if raw[:1].isalpha() else kinds.tidy(raw)
    _refuse_bulk(raw, name)
    try:
        leaves = list(_leaves(BytesParser().parsebytes(raw), name))
    except RecursionError:
        raise OverLimit(name, DEEPEST) from None
    return [_part(leaf, name, number) for number, leaf in enumerate(leaves, 1)]


def _refuse_bulk(raw: bytes, name: str) -> None:
    """The parser would take minutes to get as far as these limits."""
    if max(raw.count(b"\n"), raw.count(b"\r")) > limits.NODES:
        raise OverLimit(name, f"{limits.NODES:,} lines of MIME")
    declared = re.finditer(rb'(?i)boundary=(?:"([^"\r\n]+)"|([^\s;]+))', raw)
    boundaries = {found[1] or found[2] for found in declared}
    opened, count = set(), 0
    for found in re.finditer(rb"\n--([^\r\n]*)", raw):
        if (line := found[1].rstrip()) in boundaries:
            opened.add(line)
            count += 1
        elif line.endswith(b"--"):
            opened.discard(line[:-2])
        if len(opened) > limits.DEPTH:
            raise OverLimit(name, DEEPEST)
        if count > limits.PARTS + limits.DEPTH:
            raise OverLimit(name, MOST_PARTS)


def _leaves(message: Message, name: str) -> Iterator[Message]:
    for leaf in message.walk():
        if leaf.is_multipart():
            continue
        if leaf.get_content_maintype() == "multipart":
            problem = f"{name}:1: no line matches the MIME boundary"
            raise ConfigError(problem, "start each part with -- and the boundary")
        yield leaf


def _part(leaf: Message, name: str, number: int) -> Part:
    if encoding := leaf["Content-Transfer-Encoding"]:
        leaf.replace_header("Content-Transfer-Encoding", str(encoding).strip())
    payload = leaf.get_payload(decode=True)
    body = payload if isinstance(payload, bytes) else b""
    try:
        filename = leaf.get_filename("")
    except ValueError:
        filename = ""
    try:
        body = body.decode(leaf.get_content_charset("utf-8")).encode()
    except (LookupError, ValueError):
        pass  # "us-ascii" is commonly claimed for anything at all
    headers = {key.lower(): str(value) for key, value in leaf.items()}
    return Part(f"{name}[{filename or number}]", leaf.get_content_type(), body, headers, filename)
