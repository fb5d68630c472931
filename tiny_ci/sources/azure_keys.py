"""Azure: public keys in each form that it accepts, as lines for authorized_keys."""

from __future__ import annotations

import base64
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Collection

from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.sources.replies import from_base64

CERTIFICATE = r"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----"
RFC4716 = r"(?s)-+ BEGIN SSH2 PUBLIC KEY -+(.*?)-+ END SSH2 PUBLIC KEY -+"
KIND = r"(?:sk-)?(?:ssh|ecdsa)-[\w.@-]+"


def lines(host: Host, text: str) -> list[str]:
    text = re.sub(r"\r\n?", "\n", text).strip("\ufeff \t\n")
    if blocks := re.findall(RFC4716, text):
        # A header has a colon, and a backslash continues it.
        bodies = (re.sub(r"(?m)^.*:(?:.*\\\n)*.*$", "", block) for block in blocks)
        return [_from_blob(from_base64(body, "an RFC 4716 key")) for body in bodies]
    if text.startswith("-----BEGIN PUBLIC KEY"):
        return [_from_pem(host, text)]
    if bodies_found := re.findall(CERTIFICATE, text):
        return [_from_certificate(host, from_base64(b, "a certificate")) for b in bodies_found]
    keys = re.split(rf"\n\s*(?=(?:\S+ )?{KIND}\s+AAAA)", text)
    return [_unwrapped(key) for key in keys if key]


def _unwrapped(key: str) -> str:
    """The key pairs that Azure once made have line breaks inside the base64."""
    first, *rest = key.split("\n")
    for line in map(str.strip, rest):
        fields = first.split()
        is_inside = bool(fields) and fields[-1].startswith("AAAA") and not _is_whole(fields[-1])
        first = first.rstrip() + ("" if is_inside else " ") + line
    return first.strip()


def _is_whole(blob: str) -> bool:
    """A key is a row of strings, each after its length. A cut falls between two only by chance."""
    try:
        raw = base64.b64decode(blob, validate=True)
    except ValueError:
        return False
    at, count = 0, 0
    while at < len(raw):
        at, count = at + 4 + int.from_bytes(raw[at : at + 4], "big"), count + 1
    return at == len(raw) and count >= (2 if b"ed25519" in raw[:32] else 3)


def _from_blob(raw: bytes) -> str:
    kind = raw[4 : 4 + int.from_bytes(raw[:4], "big")].decode(errors="replace")
    if not re.fullmatch(KIND, kind):
        raise Failure("an RFC 4716 block holds no key")
    return f"{kind} {base64.b64encode(raw).decode()}"


def by_fingerprint(host: Host, wanted: Collection[str], fetch: Callable[[str], bytes]) -> list[str]:
    """The wireserver has these as certificates, which `fetch` gets encrypted to one of ours."""
    request = "req -x509 -nodes -subj /CN=LinuxTransport -newkey rsa:2048 -keyout /dev/stdout"
    pair = _run(host, f"openssl {request}", b"")
    own = "".join(re.findall(CERTIFICATE, pair.decode())[0].split())
    with tempfile.TemporaryFile(buffering=0, dir="/run" if host.live else None) as file:
        file.write(pair)
        path = f"/proc/{os.getpid()}/fd/{file.fileno()}"
        bundle = _run(host, f"openssl cms -decrypt -inform DER -inkey {path}", fetch(own))
    text = _run(host, "openssl pkcs12 -nokeys -passin pass:", bundle).decode(errors="replace")
    raws = map(base64.b64decode, re.findall(CERTIFICATE, text))
    found = {hashlib.sha1(raw, usedforsecurity=False).hexdigest(): raw for raw in raws}
    marks = [mark.replace(":", "").lower() for mark in wanted]
    if not found.keys() >= set(marks):
        raise Failure("the wireserver has no certificate with a key's fingerprint")
    return [_from_certificate(host, found[mark]) for mark in marks]


def _from_certificate(host: Host, raw: bytes) -> str:
    return _from_pem(host, _run(host, "openssl x509 -inform DER -pubkey -noout", raw).decode())


def _from_pem(host: Host, text: str) -> str:
    return _run(host, "ssh-keygen -i -m PKCS8 -f /dev/stdin", text.encode()).decode().strip()


def _run(host: Host, command: str, feed: bytes) -> bytes:
    argv = command.split()
    return host.tool(argv, feed, timeout=60).checked(argv[0]).raw
