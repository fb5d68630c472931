"""The URLs that an `#include` names, and getting them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tiny_ci.config.text import encode
from tiny_ci.errors import Skip
from tiny_ci.fetch import Fetcher, is_local, shown
from tiny_ci.host import Host
from tiny_ci.userdata import kinds

TRIES, SECONDS = 5, 30


def urls(part: kinds.Part) -> Iterator[tuple[int, str, bool]]:
    """Each URL, with its line number and whether it is fetched only once."""
    once = part.kind == kinds.INCLUDE_ONCE
    text, number, counted = kinds.text_of(part.body), 1, 0
    for found in re.finditer(r"\S.*", text):
        number += text.count("\n", counted, found.start())
        line, counted = found[0], found.start()
        first, rest = [*line.split(None, 1), "", ""][:2]
        if first.lower() in ("#include", "#include-once"):
            once, line = first.lower() == "#include-once", rest
        if (url := line.strip()) and not url.startswith("#"):
            yield number, url, once


def get(host: Host, url: str) -> bytes:
    return Fetcher(host, tries=TRIES, max_wait=SECONDS).get(url)


def get_if_local(host: Host, url: str) -> bytes:
    """For a mere look at a file: a URL may answer only once."""
    if not is_local(url):
        raise Skip(f"{shown(url)} is not fetched, so what it holds is left out")
    return get(host, url)


def cache_path(instance: str, url: str) -> str:
    """Where the reply to an `#include-once` is kept."""
    from hashlib import md5

    return f"{instance}/data/urlcache/{md5(encode(url), usedforsecurity=False).hexdigest()}"
