"""Reading the values that every format has. A bad one is noted, and comes back empty."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from ipaddress import ip_address, ip_interface
from typing import Any

from tiny_ci.config.problems import ERROR
from tiny_ci.config.values import Config
from tiny_ci.network.model import EVERYWHERE, family

Reader = Callable[[Config], Any]
MILLISECONDS = {"ms": 1, "msec": 1, "s": 1000, "sec": 1000, "m": 60_000, "min": 60_000}


def is_set(value: Config) -> bool:
    """Generators write null or "" for what they leave out."""
    return value.given and value.value != ""


def tried(read: Reader, value: Config) -> tuple[Any, bool]:
    """What `read` gives, and whether it noted no error."""
    start = len(value.problems.found)
    found = read(value)
    return found, all(noted[0] != ERROR for noted in value.problems.found[start:])


def whole(read: Reader, value: Config) -> Any:
    found, is_good = tried(read, value)
    return found if is_good else None


def optional(read: Reader, value: Config) -> Any:
    return whole(read, value) if is_set(value) else None


def part(text: str, of: Config) -> Config:
    """A piece of a value, whose mistakes are reported at that value."""
    return Config(text, of.problems, of.parent, of.key)


def shaped(pattern: str, rule: str) -> Callable[[Config], str]:
    def read(value: Config) -> str:
        text = value.line()
        if is_set(value) and value.ok and not re.fullmatch(pattern, text, re.ASCII):
            value.problems.error(value, f"must be {rule}")
            return ""
        return text

    return read


name = shaped(r"\w[\w.+@-]{0,14}", "a device name: at most 15 letters, digits, '.', '-' or '_'")
# A card may also go by one of its longer names, or by an alias such as eth0:1.
card = shaped(r"\w[\w.+@-]{0,126}(:[\w.-]+)?", "a device name: letters, digits, '.', '-' or '_'")
id_ = shaped(".+", "the id of a device")
label = shaped(r"[\w.:+@-]{1,15}", "at most 15 letters, digits, ':', '.', '-' or '_'")
_GLOB = r"[\w.:+@*?\[\]][\w.:+@*?!^\[\]-]*"
pattern = shaped(f"!?{_GLOB}( +{_GLOB})*", "a name, in which * and ? may stand for letters")
domain = shaped(r"~?[\w.-]+", "a domain name")
_mac = shaped(
    r"(?i)[0-9a-f]{2}([:-][0-9a-f]{2}){5}((:[0-9a-f]{2}){14})?",
    "a MAC address, such as 52:54:00:12:34:56",
)


def mac(value: Config) -> str:
    return _mac(value).lower().replace("-", ":")


def flag(value: Config) -> bool:
    letter = value.value.lower() if isinstance(value.value, str) else ""
    return letter == "y" if letter in ("y", "n") else value.flag()


def number(low: int = 0, high: int = 2**32 - 1) -> Callable[[Config], int]:
    def read(value: Config) -> int:
        found = value.integer(low)
        if not low <= found <= high:
            value.problems.error(value, f"must be from {low} to {high}")
        return found

    return read


count, byte, port, vlan_id = number(), number(0, 255), number(0, 65535), number(0, 4094)


def mtu(value: Config) -> int | None:
    """Zero means that the device keeps its own."""
    return None if value.value in (0, "0") else number(68, 2**31 - 1)(value)


def duration(unit_ms: int) -> Reader:
    """A bare number is in the key's own unit."""

    def read(value: Config) -> float:
        found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([a-z]*)", value.line())
        if not found or found[2] not in ("", *MILLISECONDS):
            value.problems.error(value, "must be a time, such as 2s or 100ms")
            return 0
        ms = round(float(found[1]) * MILLISECONDS.get(found[2], unit_ms))
        return ms / unit_ms if ms % unit_ms else ms // unit_ms

    return read


def one_of(options: str, numbered: bool = False) -> Reader:
    """If `numbered`, an option may be given by its position, as the kernel allows."""
    names = options.split()
    by_number = {str(index): option for index, option in enumerate(names) if numbered}
    return lambda value: by_number.get(value.text()) or value.choice(names)


def each(read: Reader) -> Reader:
    """The good items of a list, which may also be typed with commas or blanks between them."""
    return lambda value: [
        found
        for item in value.items()
        for word in item.text().replace(",", " ").split()
        if (found := whole(read, part(word, item)))
    ]


def ip(value: Config) -> str:
    """A prefix or a zone after the address says nothing that its device does not."""
    text = value.line()
    try:
        bare = re.sub(r"%[\w.-]+", "", text).replace("%", "?")
        return str(ip_interface(bare).ip) if is_set(value) and value.ok else ""
    except ValueError:
        value.problems.error(value, "must be an IP address, such as 192.0.2.1")
        return ""


def address(value: Config, mask: str = "") -> str:
    """An address and its prefix. If it has none, `mask` serves, or else cloud-init's default."""
    text, slash, prefix = value.required().line().partition("/")
    try:
        prefix = prefix if slash else mask or ("64" if ":" in text else "24")
        if ":" in prefix:
            prefix = str(bin(int(ip_address(prefix))).count("1"))
        return str(ip_interface(f"{text.replace('%', '?')}/{prefix}"))
    except ValueError:
        if value.ok:
            rule = "must be an IP address with a prefix length or netmask, such as 192.0.2.5/24"
            value.problems.error(value, rule)
        return ""


def subnet(value: Config, mask: str = "", via: str = "", alone_is_host: bool = True) -> str:
    """Where a route leads."""
    text = value.line()
    if text == "default" or (text in ("0.0.0.0", "::") and not mask):
        return EVERYWHERE[family(via if text == "default" else text)]
    if alone_is_host and not mask:
        mask = "128" if ":" in text else "32"
    found = address(value, mask)
    return found and str(ip_interface(found).network)


def route(at: Config, settings: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    via = settings.pop("via", "")
    if not via and at.is_mapping and set(at.value) - set(keys):
        at.problems.error(at, "has no gateway, and an unknown key that may be meant for one")
    if via in ("", "0.0.0.0", "::"):
        scopes = dict.fromkeys(("unicast", "broadcast", "multicast", "anycast"), "link")
        scope = {**scopes, "local": "host", "nat": "host"}.get(settings.get("type", "unicast"))
        return {"scope": scope, **settings} if scope else settings
    if family(settings["to"]) > family(via):  # the kernel takes only the other mix
        at.problems.error(at, "mixes IPv4 and IPv6; give an IPv6 gateway")
    return {**settings, "via": via}
