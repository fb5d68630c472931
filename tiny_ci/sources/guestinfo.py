"""VMware's guestinfo, through either of open-vm-tools' programs."""

from __future__ import annotations

import time
import zlib

from tiny_ci import limits
from tiny_ci.errors import ConfigError, Failure, Skip, Transient
from tiny_ci.sources import Lookup
from tiny_ci.sources.replies import from_base64

TOOLS = {"vmware-rpctool": (), "vmtoolsd": ("--cmd",)}
NO_TOOL = "guestinfo cannot be read without open-vm-tools"
UNSET = "---"  # the host takes no empty value
PLAIN, BASE64, GZIP = ("", "none"), ("base64", "b64"), ("gzip+base64", "gz+b64")


def tools(lookup: Lookup) -> list[str]:
    return [tool for tool in TOOLS if lookup.may_ask and lookup.host.has_tool(tool)]


def get(lookup: Lookup, key: str) -> bytes:
    """Empty if the key is not set."""
    raw = _send(lookup, "info-get", f"guestinfo.{key}").removesuffix(b"\n")
    return b"" if raw.strip() in (b"", UNSET.encode()) else raw


def clear(lookup: Lookup, key: str) -> None:
    _send(lookup, "info-set", f"guestinfo.{key}", UNSET)


def _send(lookup: Lookup, *words: str) -> bytes:
    settings, failure = lookup.settings("VMware"), ""
    if not tools(lookup):
        raise Skip(NO_TOOL)
    for tried in range(max(settings["retries"].integer(1), 0) + 1):
        time.sleep(max(settings["sec_between_retries"].seconds(1), 0) if tried else 0)
        for tool in tools(lookup):
            argv = [tool, *TOOLS[tool], " ".join(words)]
            result = lookup.host.tool(argv, timeout=settings["timeout"].seconds(5))
            if not result.code or "No value found" in result.err:
                return result.raw
            failure = str(result._replace(raw=b"").failure(tool))  # its output may be a secret
    raise Transient(f"{words[1]}: {failure}")


def decoded(raw: bytes, encoding: str, name: str) -> bytes:
    encoding = encoding.strip().lower()
    if encoding in PLAIN:
        return raw
    if encoding not in BASE64 + GZIP:
        raise ConfigError(f"{name} has an unknown encoding", "use base64 or gzip+base64")
    mistake = ConfigError(f"{name} is not valid {encoding}", "encode it again")
    gzip = zlib.decompressobj(31)
    try:
        raw = from_base64(raw.decode(errors="replace"), name)
        if encoding in BASE64:
            return raw
        raw = gzip.decompress(raw, limits.BYTES)
    except (Failure, zlib.error):
        raise mistake from None
    if not gzip.eof:  # it is cut short, or over the limit
        raise mistake
    return raw
