"""Making a config's name servers count where the network manager does not."""

from __future__ import annotations

from tiny_ci.host import Host, resolver, services
from tiny_ci.network import generated, model, renderers
from tiny_ci.network.model import Network

WATCHER = generated.RESOLVER_LINK.rpartition("/")[2]


def set_up(host: Host, renderer: str, network: Network, has_changed: bool) -> None:
    servers, search = _listed(network)
    is_networkd = renderer == renderers.NETWORKD or (
        renderer == renderers.NETPLAN and not renderers.is_on(host, renderers.MANAGER)
    )
    # Under ifupdown, a lease's servers are for its DHCP client to write.
    is_ifupdown = renderer == renderers.ENI and (servers or search) and not host.which("resolvconf")
    if not (is_networkd or is_ifupdown) or _is_anothers(host):
        host.remove(generated.RESOLVER_LINK)
        resolver.remove(host)
        return
    if host.link(resolver.FILE) and host.resolve(resolver.FILE).startswith(("/run/", "/tmp/")):
        host.remove(resolver.FILE)  # what it leads to is gone after a restart
    if has_changed or not resolver.is_ours(host):
        resolver.put(host, servers, search)
    if is_ifupdown:
        host.remove(generated.RESOLVER_LINK)
        return
    is_new = host.symlink(generated.RESOLVER_LINK, f"/usr/lib/systemd/system/{WATCHER}")
    if is_new and services.is_booted(host):
        services.start(host, WATCHER)


def _listed(network: Network) -> tuple[list[str], list[str]]:
    found: dict[str, list[str]] = {"servers": [], "search": []}
    for id_, device in network.devices.items():
        dns, zone = device.get("nameservers", {}), model.fixed_name(id_, device)
        servers = dns.get("addresses", ())
        zoned = (f"{one}%{zone}" if zone and one.startswith("fe80:") else one for one in servers)
        model.extend(found, "servers", zoned)
        model.extend(found, "search", dns.get("search", ()))
    return found["servers"], found["search"]


def _is_anothers(host: Host) -> bool:
    """systemd-resolved serves the image, or the user has had us write the whole file."""
    unit = "systemd-resolved.service"
    # In a tree, a preset may yet enable it at the first boot.
    is_on = not host.running or renderers.is_started(host, unit)
    is_resolved = services.is_usable(host, unit) and is_on
    return is_resolved or "manage_resolv_conf" in host.text(resolver.FILE)
