"""NoCloud's `seedfrom`: the seed at a path or URL, which may name facts of the device."""

from __future__ import annotations

import re

from tiny_ci.errors import ConfigError
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, nocloud_seeds
from tiny_ci.sources.nocloud_seeds import META, NETWORK, OPTIONAL, SEAL, USER, VENDOR, Seed
from tiny_ci.state.layout import Layout

# The statuses that mean "no such file". A bucket that may not be listed answers 403.
ABSENT = {META: (404,), USER: (404,), **dict.fromkeys((VENDOR, NETWORK, *SEAL), (403, 404))}
# dmidecode's names for the kernel's fields: `system-serial-number` is `product_serial`.
DMI_WORDS = (
    ("system-manufacturer", "sys_vendor"), ("system-product-name", "product_name"),
    ("product-name", "name"), ("system-", "product_"), ("baseboard-", "board_"),
    ("manufacturer", "vendor"), ("serial-number", "serial"), ("sku-number", "sku"),
    ("release-date", "date"), ("-", "_"),
)  # fmt: skip


def _device_fact(lookup: Lookup, name: str) -> str:
    from urllib.parse import quote

    from tiny_ci.config import template
    from tiny_ci.state import device

    if (fact := name.replace("-", "_")) not in template.DEVICE_FACTS:
        raise ConfigError(f"seedfrom: 'device.{name}' {template.NO_SUCH_FACT}")
    if not (value := device.facts(lookup.host, Layout(lookup.cloud_dir).data).get(fact)):
        raise ConfigError(f"seedfrom: this device has no {name}", "use __device.id__")
    return quote(value, safe=":" if fact == "mac" else "")


def _pattern(lookup: Lookup, url: str) -> str:
    """The URL with its facts filled in, and `%s` for a file's name."""

    def from_dmi(match: re.Match[str]) -> str:
        from urllib.parse import quote

        field = match[1]
        for theirs, ours in DMI_WORDS:
            field = field.replace(theirs, ours)
        if not (value := lookup.dmi(field)):
            problem = f"seedfrom: this machine's DMI has no {match[1]}"
            raise ConfigError(problem, "use another field")
        return quote(value, safe="")

    url = re.sub(r"__dmi\.([a-z-]+)__", from_dmi, url)
    url = re.sub(r"__device\.([\w-]+?)__", lambda match: _device_fact(lookup, match[1]), url)
    return url if "%s" in url else url + ("%s" if url.endswith("/") or "?" in url else "/%s")


def is_local(url: str) -> bool:
    return url.lower().startswith(("/", "file:"))


def read(lookup: Lookup, url: str, record: Record) -> Seed | None:
    pattern = _pattern(lookup, url)
    if not is_local(pattern):
        record.remote = True
        return _download(lookup, pattern)
    if "%" in pattern.replace("%s", ""):
        from urllib.parse import unquote

        pattern = unquote(pattern)
    record.proof["seedfrom"] = re.sub(r"(?i)^file:(//localhost)?/*", "/", pattern)
    seed = nocloud_seeds.from_path(lookup, record.proof["seedfrom"])
    if META in seed.files or USER in seed.files:
        return seed
    if lookup.known and (lookup.known.source == "NoCloud" or lookup.passed_over):
        return None
    raise ConfigError(f"seedfrom: {seed.place} has no meta-data file", "add one, even if empty")


def _download(lookup: Lookup, pattern: str) -> Seed:
    lookup.require_network()
    from contextlib import nullcontext

    from tiny_ci import fetch
    from tiny_ci.sources.service import Service

    # Unlike a cloud's own service, a seed may lie behind a proxy or a redirect.
    service = Service(lookup, "NoCloud", direct=False)

    def get(name: str) -> bytes:
        is_optional = name in OPTIONAL and not lookup.needs_signature  # a signature covers all
        with service.briefly() if is_optional else nullcontext():
            return service.optional(pattern.replace("%s", name), ABSENT[name])

    seed = Seed("seedfrom", fetch.shown(pattern).removesuffix("/%s")).fill(lookup, get)
    if not seed.files.get(META) and not seed.files.get(USER):  # a wrong URL is no empty seed
        seed.files[META] = service.optional(pattern.replace("%s", META), ())
    return seed
