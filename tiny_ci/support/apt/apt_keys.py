"""OpenPGP public keys for apt (RFC 9580). Small images have no gpg, and none is needed."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from tiny_ci.errors import ConfigError, Failure
from tiny_ci.host import Host

KEYSERVER = "hkps://keyserver.ubuntu.com"
ARMOUR = re.compile(r"BEGIN PGP PUBLIC KEY BLOCK-+(.*?)-+END PGP PUBLIC KEY BLOCK", re.DOTALL)
PRIMARY_KEY, SUBKEY = 6, 14


def dearmour(text: str) -> bytes:
    """The keys in `text`; nothing if it holds none, or a damaged one."""
    keys = b""
    try:
        for block in ARMOUR.findall(text):
            lines = (line.strip() for line in block.splitlines())
            body = "".join(line for line in lines if ":" not in line)
            keys += base64.b64decode(re.sub(r"=[\w+/]{4}$", "", "".join(body.split())))
        tags = [tag for tag, _, _ in _packets(keys)]
    except ValueError:
        return b""
    return keys if tags[:1] == [PRIMARY_KEY] else b""


def select(keys: bytes, keyid: str) -> bytes:
    """Those of `keys` that have this id or fingerprint, themselves or in a subkey."""
    whole: list[bytes] = []
    chosen = set()
    try:
        for tag, packet, body in _packets(keys):
            if tag == PRIMARY_KEY or not whole:
                whole.append(b"")
            whole[-1] += packet
            if tag in (PRIMARY_KEY, SUBKEY) and _has_id(body, keyid.lower()):
                chosen.add(len(whole) - 1)
    except (ValueError, OverflowError):
        return b""
    return b"".join(whole[index] for index in sorted(chosen))


def lookup_url(keyserver: str, keyid: str) -> str:
    server = keyserver or KEYSERVER
    parts = urlsplit(server if "://" in server else f"hkp://{server}")
    port = ":11371" if parts.scheme == "hkp" and not re.search(r":\d+$", parts.netloc) else ""
    scheme = {"hkp": "http", "hkps": "https"}.get(parts.scheme, parts.scheme)
    return f"{scheme}://{parts.netloc}{port}/pks/lookup?op=get&options=mr&search=0x{keyid}"


def fetch(host: Host, keyserver: str, keyid: str) -> bytes:
    from tiny_ci.fetch import Fetcher, NotFound

    if not re.fullmatch(r"[0-9A-F]{8}|[0-9A-F]{16}|[0-9A-F]{40}|[0-9A-F]{64}", keyid):
        raise ConfigError("keyid is not a key's id", "give the key's fingerprint")
    try:
        reply = Fetcher(host).get(lookup_url(keyserver, keyid))
    except NotFound:
        reply = b""
    if key := select(dearmour(reply.decode(errors="replace")), keyid):
        return key
    raise Failure(f"the keyserver has no key {keyid}", "check keyid, or give the key itself")


def _has_id(body: bytes, keyid: str) -> bool:
    if body[:1] == b"\x04":
        fingerprint = hashlib.sha1(b"\x99" + len(body).to_bytes(2, "big") + body)
        return fingerprint.hexdigest().endswith(keyid)
    mark = b"\x9b" if body[:1] == b"\x06" else b"\x9a"
    return hashlib.sha256(mark + len(body).to_bytes(4, "big") + body).hexdigest().startswith(keyid)


def _packets(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each packet's tag, its whole, and its body."""
    at = 0
    while at < len(data):
        tag, header, length = _header(data[at : at + 6].ljust(6, b"\0"))
        end = at + header + length
        if not data[at] & 0x80 or end > len(data):
            raise ValueError
        yield tag, data[at:end], data[at + header : end]
        at = end


def _header(raw: bytes) -> tuple[int, int, int]:
    """The tag, the size of the header, and the size of the body."""
    if not raw[0] & 0x40:
        size = 1 + (1 << (raw[0] & 3))
        return raw[0] >> 2 & 15, size, int.from_bytes(raw[1:size], "big")
    if raw[1] < 192:
        return raw[0] & 63, 2, raw[1]
    if raw[1] < 224:
        return raw[0] & 63, 3, (raw[1] - 192 << 8) + raw[2] + 192
    return raw[0] & 63, 6, int.from_bytes(raw[2:], "big")
