"""Making multipart user-data, and reading user-data as a boot does."""

from typing import NamedTuple

from tiny_ci.host import Host
from tiny_ci.userdata import reading


class Found(NamedTuple):
    config: dict
    scripts: dict
    problems: list


def multipart(*parts):
    """As typed by hand, with no MIME-Version. A part is (subtype and other headers, text)."""
    body = "".join(f"--B\nContent-Type: text/{head}\n\n{text}\n" for head, text in parts)
    return f"Content-Type: multipart/mixed; boundary=B\n\n{body}--B--\n".encode()


def read(image, raw, launch_index=None):
    """Only includes of the image's own files are followed."""
    reader = reading.Reader(Host(str(image.root), dry=True), lambda: {"name": "x"}, launch_index)
    raw = raw.encode() if isinstance(raw, str) else raw
    found = reader.read_file("user-data", raw, needs_marker=True)
    return Found(found.layers[0], {each.name: each.raw for each in found.scripts}, found.problems)
