"""The machine's public host keys, as people are shown them."""

from __future__ import annotations

import binascii
from collections.abc import Iterator

from tiny_ci.host import Host, fingerprint, sshd_config
from tiny_ci.support.ssh import dropbear, host_keys

NAMES = {"ssh-ed25519": "ED25519", "ssh-rsa": "RSA", "ssh-dss": "DSA"}


def of_host(host: Host) -> list[tuple[str, bytes, str]]:
    """The type, blob and comment of each."""
    return [(_type(blob), blob, comment) for blob, comment in _public_keys(host) if _type(blob)]


def _public_keys(host: Host) -> Iterator[tuple[bytes, str]]:
    for text in sshd_config.public_keys(host).values() if host_keys.for_openssh(host) else ():
        words = text.partition("\n")[0].split()
        try:
            yield binascii.a2b_base64("".join(words[1:2])), " ".join(words[2:])
        except ValueError:
            continue
    for path in dropbear.present_keys(host) if host_keys.for_dropbear(host) else ():
        yield dropbear.public_key(host.read(path) or b""), ""


def _type(blob: bytes) -> str:
    fields = dropbear.fields_of(blob)
    return fields[0].decode(errors="replace") if fields[1:] else ""


def describe(kind: str, blob: bytes, comment: str) -> str:
    """The line that `ssh-keygen -l` prints."""
    fields = dropbear.fields_of(blob)
    if kind in ("ssh-rsa", "ssh-dss"):
        bits = str(max(int.from_bytes(field, "big").bit_length() for field in fields[1:]))
    else:
        bits = kind.partition("nistp")[2] or "256"
    digest = base64(fingerprint.of(blob)).rstrip("=")
    return f"{bits} SHA256:{digest} {comment or 'no comment'} ({NAMES.get(kind, 'ECDSA')})"


def base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()
