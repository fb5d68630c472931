"""Plain data kept between boots, in private JSON files that carry a format number."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from tiny_ci.config.scalars import Bare
from tiny_ci.host import Host
from tiny_ci.state import codec

if TYPE_CHECKING:
    Stored = TypeVar("Stored")

FORMAT = 2
READABLE = (1, 2)  # format 2 only added fields to these files
# JSON has no type for these two. No config key starts with a NUL.
BARE, BYTES = "\0bare", "\0bytes"


def save(host: Host, path: str, data: dict[str, Any]) -> bool:
    return host.write(path, codec.dumps({"format": FORMAT, **_pack(data)}) + "\n", 0o600)


def load(host: Host, path: str) -> dict[str, Any] | None:
    """What was saved; None if it is missing, damaged, unreadable or of another format."""
    try:
        data = codec.loads(host.text(path), _revive)
    except OSError:
        return None
    return data if isinstance(data, dict) and data.pop("format", None) in READABLE else None


def load_as(kind: type[Stored], host: Host, path: str) -> Stored | None:
    """The same, as a named tuple of this kind."""
    data, fields = load(host, path) or {}, vars(kind)["_fields"]
    try:
        return kind(**{name: data[name] for name in fields if name in data})
    except TypeError:
        return None


def _pack(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _pack(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_pack(item) for item in value]
    if isinstance(value, Bare):
        return {BARE: [str(value), value.meaning]}
    return {BYTES: value.hex()} if isinstance(value, bytes) else value


def _revive(mapping: dict[str, Any]) -> Any:
    if BARE in mapping:
        return Bare(*mapping[BARE])
    return bytes.fromhex(mapping[BYTES]) if BYTES in mapping else mapping
