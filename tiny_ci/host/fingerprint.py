"""The hash by which people tell one SSH key, or one device, from another."""

from __future__ import annotations

import sys


def of(key: bytes, algorithm: str = "sha256") -> bytes:
    """hashlib loads OpenSSL, which costs 3 MiB, so CPython's own SHA-2 comes first."""
    try:
        own = __import__("_sha2" if sys.version_info >= (3, 12) else "_sha256")
        return bytes(getattr(own, algorithm)(key).digest())
    except (ImportError, AttributeError):
        import hashlib

        return hashlib.new(algorithm, key, usedforsecurity=False).digest()
