"""Network config from the kernel line: `network-config=`, and what the initramfs made of `ip=`."""

from __future__ import annotations

import base64
import json
from typing import Any

from tiny_ci.config.text import decode
from tiny_ci.errors import ConfigError
from tiny_ci.host import env_file
from tiny_ci.userdata.packing import GZIP, gunzip


def unpack(packed: str) -> str:
    try:
        raw = base64.b64decode(packed, validate=True)
        if raw.startswith(GZIP):
            raw = gunzip(raw)
    except (ValueError, OverflowError):
        hint = "give `disabled`, or YAML in base64, which may be gzipped"
        raise ConfigError("network-config= on the kernel line cannot be decoded", hint) from None
    return decode(raw)


def from_initramfs(text: str) -> str:
    """Version 1 for klibc's files, which are joined by NULs. The root may need these links."""
    subnets: dict[str, list[dict[str, Any]]] = {}
    for file in text.split("\0"):
        settings = env_file.parse(file)
        name = settings.get("DEVICE") or settings.get("DEVICE6", "")
        subnets.setdefault(name, []).append(_subnet(settings))
    devices = [
        {"type": "physical", "name": name, "keep_configuration": True, "subnets": own}
        for name, own in subnets.items()
    ]
    return json.dumps({"version": 1, "config": devices})


def _subnet(settings: dict[str, str]) -> dict[str, Any]:
    ip = "IPV6" if "IPV6ADDR" in settings or "IPV6PROTO" in settings else "IPV4"

    def address(key: str) -> str:
        return "" if settings.get(ip + key) in ("0.0.0.0", "::") else settings.get(ip + key, "")

    subnet = {
        "dns_nameservers": [address("DNS0"), address("DNS1")],
        "dns_search": settings.get("DOMAINSEARCH", ""),
    }
    if settings.get("IPV6PROTO", settings.get("PROTO", "")).startswith(("dhcp", "bootp")):
        return {**subnet, "type": f"dhcp{ip[-1]}"}
    static = {"address": address("ADDR"), "netmask": address("NETMASK")}
    return {**subnet, **static, "type": "static", "gateway": address("GATEWAY")}
