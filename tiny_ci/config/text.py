"""The one place where a user's bytes become text."""

from __future__ import annotations

import codecs
import io

MISSING = "CI_MISSING_JINJA_VAR/"  # what a template gives for a name that has no value
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def decode(raw: bytes) -> str:
    """Text without a byte-order mark or CRLF. Bytes that are not UTF-8 survive `encode`."""
    if raw.startswith(UTF16_MARKS):
        return io.TextIOWrapper(io.BytesIO(raw), "utf-16", "replace").read()
    # Not utf-8-sig, which every first boot would have to import.
    unmarked = io.BytesIO(raw.removeprefix(codecs.BOM_UTF8))
    return io.TextIOWrapper(unmarked, "utf-8", "surrogateescape").read()


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def first_fqdn(text: str) -> str:
    """A name joined to a list of search domains, such as `vm.a.example b.example`, is the first."""
    first = text.replace(",", " ").partition(" ")[0]
    return first if "." in first and text.isprintable() else text
