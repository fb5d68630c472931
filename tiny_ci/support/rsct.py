"""Driving IBM's RSCT, through which PowerVM's console manages a guest."""

from __future__ import annotations

from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure, Skip
from tiny_ci.host import Host, services
from tiny_ci.support import variables

CONTROL, RECONFIGURE = "/opt/rsct/bin/rmcctrl", "/opt/rsct/install/bin/recfgct"
NODE_ID = "/etc/ct_node_id"
USES = ("IPADDR", "MASTER", "TEAM_MASTER", "BRIDGE")


def reset(context: Context) -> None:
    """Give a clone a node id of its own."""
    host = context.host
    if context.record.source == "None" or not host.which(RECONFIGURE):
        raise Skip("there is no datasource, or no recfgct")
    before = _node_id(host)
    if before and context.recall("rmc node id") == before:
        return
    host.run([CONTROL, "-z"])
    if host.run([RECONFIGURE]):
        if _node_id(host) == before:
            raise Failure(f"recfgct left {NODE_ID} as it was", "run it by hand to see why")
        context.remember("rmc node id", "", _node_id(host))


def refresh(context: Context) -> None:
    """Take RMC's link-local interfaces from NetworkManager, which would change their address."""
    host = context.host
    if not host.which(CONTROL):
        raise Skip("rmcctrl is not installed")
    listing = host.query(["ip", "-o", "-4", "address"]).checked("ip")
    in_use = {"lo", *(line.split()[1] for line in listing.out.splitlines())}
    freed = [n for n in host.names("/sys/class/net") if n not in in_use and _free(host, n)]
    if freed:
        if services.is_active(host, "NetworkManager"):
            services.restart(host, "NetworkManager", wait=True)
        for name in freed:
            host.run(["ip", "link", "set", "dev", name, "down"])
            host.run(["ip", "link", "set", "dev", name, "up"])
        host.run([CONTROL, "-z"])
        host.run([CONTROL, "-s"])


def _node_id(host: Host) -> str:
    return host.text(NODE_ID).partition("\n")[0]


def _free(host: Host, interface: str) -> bool:
    path = f"/etc/sysconfig/network-scripts/ifcfg-{interface}"
    values = variables.read(host, path)
    # One that waits for its IPv4 address, or serves a bond or bridge, may be the owner's way in.
    has_a_use = any(value for name, value in values.items() if name.startswith(USES))
    if not values or has_a_use or values.get("BOOTPROTO", "").lower() in ("dhcp", "bootp"):
        return False
    lines = host.text(path).splitlines()
    kept = [line for line in lines if not line.startswith(("IPV6", "NM_CONTROLLED"))]
    return host.write(path, "\n".join([*kept, "NM_CONTROLLED=no", ""]))
