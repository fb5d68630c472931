"""The parameters of bonds and bridges, by their netplan names."""

from __future__ import annotations

from typing import Any, NamedTuple

from tiny_ci.config.values import Config
from tiny_ci.network import fields
from tiny_ci.network.fields import Reader, count


class Parameter(NamedTuple):
    read: Reader
    version1: str  # for a bond, this is the kernel's name and NetworkManager's too
    networkd: str
    unit: str = ""


def _named(options: str) -> Reader:
    return fields.one_of(options, numbered=True)


def _by_port(read: Reader) -> Reader:
    def by_port(value: Config) -> dict[str, int]:
        if value.is_mapping:
            pairs = value.pairs()
        else:
            split = ((item, *item.line().partition(" ")[::2]) for item in value.items())
            pairs = [(port, fields.part(text, item)) for item, port, text in split]
        return {port: n for port, item in pairs if (n := fields.optional(read, item)) is not None}

    return by_port


MS, SECONDS = fields.duration(1), fields.duration(1000)
MODES = "balance-rr active-backup balance-xor broadcast 802.3ad balance-tlb balance-alb"
HASHES = "layer2 layer3+4 layer2+3 encap2+3 encap3+4 vlan+srcmac"
VALIDATION = "none active backup all filter filter_active filter_backup"
BOND = {
    "mode": Parameter(_named(MODES), "mode", "Mode"),
    "lacp-rate": Parameter(_named("slow fast"), "lacp_rate", "LACPTransmitRate"),
    "mii-monitor-interval": Parameter(MS, "miimon", "MIIMonitorSec", "ms"),
    "min-links": Parameter(count, "min_links", "MinLinks"),
    "transmit-hash-policy": Parameter(_named(HASHES), "xmit_hash_policy", "TransmitHashPolicy"),
    "ad-select": Parameter(_named("stable bandwidth count"), "ad_select", "AdSelect"),
    "all-slaves-active": Parameter(fields.flag, "all_slaves_active", "AllSlavesActive"),
    "arp-interval": Parameter(MS, "arp_interval", "ARPIntervalSec", "ms"),
    "arp-ip-targets": Parameter(fields.each(fields.ip), "arp_ip_target", "ARPIPTargets"),
    "arp-validate": Parameter(_named(VALIDATION), "arp_validate", "ARPValidate"),
    "arp-all-targets": Parameter(_named("any all"), "arp_all_targets", "ARPAllTargets"),
    "up-delay": Parameter(MS, "updelay", "UpDelaySec", "ms"),
    "down-delay": Parameter(MS, "downdelay", "DownDelaySec", "ms"),
    "fail-over-mac-policy": Parameter(
        _named("none active follow"), "fail_over_mac", "FailOverMACPolicy"
    ),
    "gratuitous-arp": Parameter(count, "num_grat_arp", "GratuitousARP"),
    "packets-per-slave": Parameter(count, "packets_per_slave", "PacketsPerSlave"),
    "primary": Parameter(Config.word, "primary", ""),
    "primary-reselect-policy": Parameter(
        _named("always better failure"), "primary_reselect", "PrimaryReselectPolicy"
    ),
    "resend-igmp": Parameter(count, "resend_igmp", "ResendIGMP"),
    "learn-packet-interval": Parameter(SECONDS, "lp_interval", "LearnPacketIntervalSec"),
}
# Version 1 has these too, and netplan does not.
NOT_NETPLANS = {
    "ad-actor-sys-prio": Parameter(fields.port, "ad_actor_sys_prio", "AdActorSystemPriority"),
    "ad-actor-system": Parameter(fields.mac, "ad_actor_system", "AdActorSystem"),
    "ad-user-port-key": Parameter(count, "ad_user_port_key", "AdUserPortKey"),
    "tlb-dynamic-lb": Parameter(fields.flag, "tlb_dynamic_lb", "DynamicTransmitLoadBalancing"),
}
BOND.update(NOT_NETPLANS)
BRIDGE = {
    "ageing-time": Parameter(SECONDS, "ageing", "AgeingTimeSec"),
    "priority": Parameter(fields.port, "bridgeprio", "Priority"),
    "forward-delay": Parameter(SECONDS, "fd", "ForwardDelaySec"),
    "hello-time": Parameter(SECONDS, "hello", "HelloTimeSec"),
    "max-age": Parameter(SECONDS, "maxage", "MaxAgeSec"),
    "stp": Parameter(fields.flag, "stp", "STP"),
    "path-cost": Parameter(_by_port(count), "pathcost", ""),
    "port-priority": Parameter(_by_port(fields.number(0, 63)), "portprio", ""),
}
OF_KIND = {"bonds": BOND, "bridges": BRIDGE}


def kernel_options(given: dict[str, Any], primary: str) -> dict[str, str]:
    """A bond's parameters as the kernel spells them, the mode first."""
    options = {"mode": "balance-rr"}
    for key, value in given.items():
        if isinstance(value, (bool, float)):
            value = round(value)
        text = ",".join(value) if isinstance(value, list) else str(value)
        options[BOND[key].version1] = primary if key == "primary" else text
    return options
