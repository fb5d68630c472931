"""Undoing gzip and base64."""

from __future__ import annotations

import io

from tiny_ci import limits
from tiny_ci.config.text import decode
from tiny_ci.errors import ConfigError
from tiny_ci.userdata import kinds

GZIP = b"\x1f\x8b"
BASE64 = frozenset("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/= \t\n")
MOST_WRAPPINGS = 5
MOST_PARTS, DEEPEST = f"{limits.PARTS:,} parts", f"{limits.DEPTH} levels of nesting"


class OverLimit(ConfigError):
    """Nothing of the input is used: half of it could do harm."""

    def __init__(self, name: str, limit: str = limits.SIZE) -> None:
        super().__init__(f"{name}: over the limit of {limit}", "make it smaller")


def check_size(size: int, name: str) -> None:
    if size > limits.BYTES:
        raise OverLimit(name)


def unpack(raw: bytes, name: str) -> bytes:
    """Text that only looks like base64, and holds nothing that we know, is left as it is."""
    known = raw
    for _ in range(MOST_WRAPPINGS + 1):
        check_size(len(raw), name)
        if raw.startswith(GZIP):
            try:
                raw = known = gunzip(raw)
            except OverflowError:
                raise OverLimit(name) from None
            except ValueError as error:
                raise ConfigError(f"{name}: {error}", "pass it as binary, or in base64") from None
        elif decoded := _from_base64(raw):
            raw = decoded
        else:
            return raw if raw is known or kinds.sniff(raw) else known
    raise OverLimit(name, f"{MOST_WRAPPINGS} layers of gzip and base64")


def gunzip(raw: bytes, limit: int = limits.BYTES) -> bytes:
    """OverflowError if the result is over `limit` bytes; ValueError if the data is damaged."""
    import gzip
    import zlib

    inflated = bytearray()
    # An editor may have added a newline. Within the limit, gzip's own last byte is never one.
    with gzip.GzipFile(fileobj=io.BytesIO(raw.rstrip())) as file:
        try:
            while chunk := file.read1(1 << 20):
                inflated += chunk
                if len(inflated) > limit:
                    raise OverflowError
        except (OSError, EOFError, zlib.error):
            raise ValueError("the gzip data is damaged or cut short") from None
    return bytes(inflated)


def _from_base64(raw: bytes) -> bytes:
    if not BASE64.issuperset(decode(raw[: kinds.HEAD])):
        return b""
    from binascii import a2b_base64

    try:
        return a2b_base64(decode(raw) + "==")
    except ValueError:
        return b""
