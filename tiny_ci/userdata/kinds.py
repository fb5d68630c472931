"""The kinds of part, and telling them by their first lines, however those were typed."""

from __future__ import annotations

import re
from typing import Any

from tiny_ci.config import template
from tiny_ci.config.text import UTF16_MARKS, decode, encode

CONFIG, PATCH = "text/cloud-config", "text/cloud-config-jsonp"
ARCHIVE, JINJA, MIME = "text/cloud-config-archive", "text/jinja2", "multipart/mixed"
INCLUDE, INCLUDE_ONCE = "text/x-include-url", "text/x-include-once-url"
SCRIPT, BOOTHOOK, HANDLER = "text/x-shellscript", "text/cloud-boothook", "text/part-handler"
PERIODIC = {f"{SCRIPT}-per-{period}": f"per-{period}" for period in ("boot", "instance", "once")}
PLAIN, UNKNOWN = "text/plain", "text/x-not-multipart"

# The longer of two that start alike comes first.
MARKERS = {
    "#cloud-config-archive": ARCHIVE,
    "#cloud-config-jsonp": PATCH,
    "#cloud-config": CONFIG,
    "#cloud-boothook": BOOTHOOK,
    "#include-once": INCLUDE_ONCE,
    "#include": INCLUDE,
    "#part-handler": HANDLER,
    "#!": SCRIPT,
}
ALL = sorted({*MARKERS.values(), *PERIODIC, JINJA})
HEAD = 16 << 10  # bytes in which a marker is looked for
MIME_START = r"(from .*\n)?([ \t]*[\w-]+:.*\n)*?[ \t]*(content-type|mime-version):"
LONGEST_FILENAME = 200


class Part:
    def __init__(
        self,
        name: str,
        kind: str,
        body: bytes,
        headers: dict[str, str],
        filename: str = "",
        trail: str = "",
    ) -> None:
        self.name = name  # for messages
        self.kind, self.body, self.filename = kind, body, filename
        self.headers = headers  # by lower-case name
        self.trail = trail  # its place in the tree of parts, the same whichever includes fail

    def but(self, **changes: Any) -> Part:
        return Part(**{**vars(self), **changes})

    def saved_as(self, number: int) -> str:
        """The file name of a script that is part `number`."""
        name = re.sub(r"[^\w.()-]", "", self.filename.replace("/", "_"), flags=re.ASCII)
        return name[:LONGEST_FILENAME] if name.strip(".") else f"part-{number:03}"


def sniff(raw: bytes) -> str:
    """The kind that `raw` announces, or nothing."""
    head = decode(raw[:HEAD]).lstrip().lower()
    for marker, kind in MARKERS.items():
        if head.startswith(marker):
            return kind
    if template.is_jinja(head):
        return JINJA
    if re.match(MIME_START, head):
        return MIME
    for line in ("".join(line.split()) for line in head.split("\n")):
        if MARKERS.get(line) in (CONFIG, ARCHIVE, PATCH, BOOTHOOK):
            return MARKERS[line]
        if line and not line.startswith(("#", "---", "%yaml")):
            break
    return ""


def text_of(raw: bytes) -> str:
    """The text, less the margin that a heredoc gave to every line. No line moves."""
    text = decode(raw)
    margin = text[: len(text) - len(text.lstrip())].rpartition("\n")[2]
    if not margin:
        return text
    if re.search(rf"(?m)^(?!{re.escape(margin)})[ \t]*\S", text):
        return text
    return re.sub(rf"(?m)^{re.escape(margin)}", "", text)


def tidy(raw: bytes) -> bytes:
    """`raw` from its first line on, with LF endings. A binary payload is left as it is."""
    first_line = raw[:HEAD].partition(b"\n")[0]
    if first_line[:1] > b" " and first_line[:1].isascii() and b"\r" not in first_line:
        return raw
    is_text = b"\0" not in raw or raw.startswith(UTF16_MARKS)
    end = len(raw) if is_text else raw.rfind(b"\n", 0, raw.index(b"\0")) + 1
    return encode(text_of(raw[:end]).lstrip()) + raw[end:]


def boothook(raw: bytes) -> bytes:
    """The script that follows the marker."""
    body = tidy(raw)
    marker = re.search(rb"(?im)^[ \t]*#[ \t]*cloud-boothook[ \t]*", body[:HEAD])
    return tidy(body[marker.end() :]) if marker and not body.startswith(b"#!") else body
