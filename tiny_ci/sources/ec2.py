"""Ec2: AWS, and the clouds that copy its metadata service."""

from __future__ import annotations

import json
import re
from ipaddress import IPv4Network
from typing import Any

from tiny_ci.config.values import Config
from tiny_ci.errors import Failure, Skip
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, detection, metadata
from tiny_ci.sources.service import LINK_LOCAL, Service, from_json, identified

URLS = (LINK_LOCAL, "http://[fd00:ec2::254]")
VERSIONS = ("2021-03-23", "2018-09-24", "2016-09-02", "2009-04-04", "latest")
TOKEN_PATH = "/latest/api/token"
TOKEN, TOKEN_LIFE = "X-aws-ec2-metadata-token", {"X-aws-ec2-metadata-token-ttl-seconds": "21600"}
NO_TOKEN_SERVICE = (400, 404, 405)
# Only this is fetched: what a boot uses, and what templates commonly do. Never any credentials.
WANTED = re.compile(
    r"ami-id|ami-launch-index|instance-(id|type)|mac|ipv6|(local-|public-)?hostname"
    r"|(local|public)-ipv4|(placement|block-device-mapping|public-keys|tags)/.*"
    r"|network/(interfaces/(macs/([^/]+/(device-number|network-card|local-ipv4s|ipv6s"
    r"|subnet-ipv4-cidr-block)?)?)?)?"
)
DEEPEST = 5


def read(lookup: Lookup) -> Record:
    service, platform = Service(lookup, "Ec2"), detection.ec2_platform(lookup)
    if service.max_wait <= 0:
        raise Skip("its max_wait is not above 0")
    _connect(service, platform)
    version = _version(service)
    tree = crawl(service, f"/{version}/meta-data/")
    path = f"/{version}/dynamic/instance-identity/document"
    raw = service.optional(path) if platform not in detection.LIKE_EC2 else b""
    document = Config(from_json(raw, "the identity document") if raw else {}, lookup.problems)
    found = Config(tree, lookup.problems)
    record = Record("Ec2", document["instanceId"].line() or found["instance-id"].line())
    record.zone, record.region = document["availabilityZone"].line(), document["region"].line()
    # A VPC with several search domains gives them all, with blanks between.
    record.hostname = found["local-hostname"].line().partition(" ")[0]
    metadata.fill(record, found)
    metadata.find_devices(record, lookup.host)
    record.region = record.region or record.zone[:-1]
    record.extra = {
        "_metadata_api_version": version,
        "meta-data": tree,
        "dynamic": {"instance-identity": {"document": document.value}},
    }
    record.network_config = _network(lookup, found["network"]["interfaces"]["macs"])
    record.network_events.append("hotplug")
    with service.downloading(record):
        record.user_data = service.optional(f"/{version}/user-data")
    lookup.vouch(record, "board_asset_tag")
    return identified(record, platform or ("aws" if raw else "unknown"))


def _connect(service: Service, platform: str) -> None:
    urls = service.urls(*URLS)
    if platform in detection.LIKE_EC2:
        service.find(urls, "GET", "/latest/meta-data/instance-id")
        return

    def renew() -> None:
        service.headers = dict(TOKEN_LIFE)
        reply = service.find([service.base] if service.base else urls, "PUT", TOKEN_PATH)
        if reply.status == 403:
            raise Failure("the metadata service is switched off", "enable it for this instance")
        if reply.status in NO_TOKEN_SERVICE and platform != "aws" and not service.renew:
            service.headers = {}
            return
        token = service.body(reply, TOKEN_PATH).decode(errors="replace").strip()
        service.headers, service.renew = {TOKEN: token}, renew

    renew()


def _version(service: Service) -> str:
    for version in VERSIONS:
        if service.optional(f"/{version}/meta-data/instance-id"):
            return version
    raise Failure("the metadata has no instance id")


def crawl(service: Service, top: str, folder: str = "") -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for entry in service.optional(top + folder).decode(errors="replace").splitlines():
        name, path = entry.rstrip("/"), folder + entry
        if folder == "public-keys/" and "=" in entry:
            index, _, name = entry.partition("=")
            path = f"{folder}{index}/openssh-key"
        elif path == "public-keys":  # some clouds list it with no slash
            path += "/"
        if name.strip(".") and WANTED.fullmatch(path) and path.count("/") < DEEPEST:
            tree[name] = (
                crawl(service, top, path) if path[-1] == "/" else _leaf(service, top + path)
            )
    return tree


def _leaf(service: Service, path: str) -> str | list[str]:
    lines = service.optional(path).decode(errors="replace").strip().splitlines()
    return lines if len(lines) > 1 else "".join(lines)


def _network(lookup: Lookup, macs: Config) -> str:
    """One plain interface gets the fallback, which names no address and so suits a clone too."""
    present = lookup.interfaces()
    cards = [(mac, card) for mac, card in macs.pairs() if mac in present]
    cards.sort(key=lambda c: (c[1]["network-card"].integer(), c[1]["device-number"].integer()))
    full = lookup.settings("Ec2")["apply_full_imds_network_config"].flag(True)
    ethernets = {}
    for rank, (mac, card) in enumerate(cards if full else ()):
        device: dict[str, Any] = {"match": {"macaddress": mac}, "set-name": present[mac]}
        ethernets[present[mac]] = {**device, **_device(card, rank, len(cards) > 1)}
    if len(ethernets) <= 1 and not any("addresses" in device for device in ethernets.values()):
        return ""
    return json.dumps({"version": 2, "ethernets": ethernets}, indent=1)


def _device(card: Config, rank: int, several: bool) -> dict[str, Any]:
    fours, sixes = card["local-ipv4s"].lines(), card["ipv6s"].lines()
    block = card["subnet-ipv4-cidr-block"].line()
    device: dict[str, Any] = {"dhcp4": bool(fours) or not sixes, "dhcp6": bool(sixes)}
    for protocol in ("dhcp4", "dhcp6"):
        if several and device[protocol]:
            device[f"{protocol}-overrides"] = {"route-metric": 100 * (rank + 1)}
    prefix = block.partition("/")[2] or "24"
    if more := [f"{a}/{prefix}" for a in fours[1:]] + [f"{a}/128" for a in sixes[1:]]:
        device["addresses"] = more
    if rank and block:
        # AWS drops a reply that leaves by another interface. A subnet's router is its first host.
        table, router = 100 + rank, str(IPv4Network(block, strict=False)[1])
        device["routes"] = [
            {"to": "0.0.0.0/0", "via": router, "table": table},
            {"to": block, "table": table},
        ]
        device["routing-policy"] = [{"from": address, "table": table} for address in fours]
    return device
