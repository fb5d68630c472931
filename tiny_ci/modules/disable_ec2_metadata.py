"""disable_ec2_metadata: block the routes to the metadata service until the next boot."""

from __future__ import annotations

import sys

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.host import Host

IPV4, IPV6 = "169.254.169.254", "fd00:ec2::254"
# The same, as /proc/net lists them.
LISTED_IPV4 = f"{int.from_bytes(bytes((169, 254, 169, 254)), sys.byteorder):08X}"
LISTED_IPV6 = "fd000ec2000000000000000000000254"
RTF_REJECT = 0x200
PROHIBIT = ("route", "replace", "prohibit")
LASTING = ("proto", "kernel")  # systemd-networkd removes any other route that it did not make


def parse(config: Config, problems: Problems) -> bool | None:
    return config["disable_ec2_metadata"].flag() or None


def run(_: bool, context: Context) -> None:
    host = context.host
    host.require_running()
    has_ip = host.which("ip") or not host.which("route")
    if not _is_blocked(host, "route", LISTED_IPV4, flags_at=3):
        host.run(
            ["ip", *PROHIBIT, IPV4, *LASTING]
            if has_ip
            else ["route", "add", "-host", IPV4, "reject"]
        )
    has_ipv6 = host.text("/proc/sys/net/ipv6/conf/all/disable_ipv6").strip() == "0"
    if has_ipv6 and not _is_blocked(host, "ipv6_route", LISTED_IPV6, flags_at=8):
        if has_ip:
            host.run(["ip", "-6", *PROHIBIT, IPV6, *LASTING, "metric", "1"])
        else:  # the kernel turns a route through lo into one that rejects
            host.run(["route", "-A", "inet6", "add", f"{IPV6}/128", "metric", "1", "dev", "lo"])


def _is_blocked(host: Host, table: str, address: str, flags_at: int) -> bool:
    routes = (line.split() for line in host.text(f"/proc/net/{table}").splitlines())
    return any(address in route[:2] and int(route[flags_at], 16) & RTF_REJECT for route in routes)
