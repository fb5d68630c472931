"""Files for systemd-networkd, and the .link files by which udev names devices."""

from __future__ import annotations

from collections.abc import Iterable
from ipaddress import ip_address
from typing import Any

from tiny_ci.host import Host, links, services
from tiny_ci.network import generated, mistakes, model, parameters, tunnels, wifi
from tiny_ci.network.model import BOND, BRIDGE, Changed, Device, File, Network, Section, renamed

SERVICE = "systemd-networkd.service"
REFUSED = {
    "macaddress=stable(-ssid)?": "a stable MAC address",
    r"access-points\.\*\.networkmanager\.passthrough\.(wifi-security|802-1x).*": "passthrough",
}
IGNORED = "optional-addresses|networkmanager"
NETDEV_KINDS = {
    BOND: "bond", BRIDGE: "bridge", model.VLAN: "vlan", model.VRF: "vrf", model.VETH: "veth",
    model.DUMMY: "dummy",
}  # fmt: skip
MEMBER_OF = {BOND: "Bond", BRIDGE: "Bridge", model.VRF: "VRF"}
MAC_POLICIES = {"permanent": "persistent", "random": "random"}
DHCP = {(True, True): "yes", (True, False): "ipv4", (False, True): "ipv6"}
DHCP6 = {
    "use-dns": "UseDNS",
    "use-ntp": "UseNTP",
    "use-domains": "UseDomains",
    "use-hostname": "UseHostname",
    "send-hostname": "SendHostname",
    "hostname": "Hostname",
}
DHCP4 = {**DHCP6, "use-mtu": "UseMTU", "use-routes": "UseRoutes", "route-metric": "RouteMetric"}
RA = {"use-dns": "UseDNS", "use-domains": "UseDomains", "table": "RouteTable"}
NETWORK = {
    "accept-ra": "IPv6AcceptRA",
    "ipv6-privacy": "IPv6PrivacyExtensions",
    "ipv6-mtu": "IPv6MTUBytes",
    "critical": "KeepConfiguration",
    "emit-lldp": "EmitLLDP",
}
PORT = {
    "hairpin": "HairPin",
    "port-mac-learning": "Learning",
    "neigh-suppress": "NeighborSuppression",
}
ADDRESS = {"label": "Label", "lifetime": "PreferredLifetime"}
ROUTE = {
    "to": "Destination",
    "via": "Gateway",
    "on-link": "GatewayOnLink",
    "from": "PreferredSource",
    "metric": "Metric",
    "table": "Table",
    "mtu": "MTUBytes",
    "scope": "Scope",
    "type": "Type",
    "congestion-window": "InitialCongestionWindow",
    "advertised-receive-window": "InitialAdvertisedReceiveWindow",
    "advertised-mss": "TCPAdvertisedMaximumSegmentSize",
}
RULE = {
    "from": "From",
    "to": "To",
    "table": "Table",
    "priority": "Priority",
    "mark": "FirewallMark",
    "type-of-service": "TypeOfService",
}


def adapt(network: Network, host: Host) -> None:
    mistakes.screen(network, "systemd-networkd", REFUSED, IGNORED)
    wifi.settle_names(network)
    note_present_names(host, network, [i for i in network.devices if _changes_mac(network, i)])


def note_present_names(host: Host, network: Network, ids: Iterable[str]) -> None:
    """A match on the permanent MAC address would miss a device that has none, such as a veth."""
    present = [link for link in links.physical(host) if not link.permanent]
    for device in (network.devices[id_] for id_ in ids):
        match = device.get("match", {})
        for link in present if "macaddress" in match else ():
            is_renamed = link.name == device.get("set-name") and link.mac == match["macaddress"]
            is_changed = link.fits({**match, "macaddress": device.get("macaddress")})
            if link.fits(match) or is_renamed or is_changed:
                device["present-name"] = device.get("set-name", link.name)


def render(network: Network) -> dict[str, File]:
    files = {**link_files(network, MAC_POLICIES), **wifi.supplicant_files(network)}
    for id_, device in network.devices.items():
        files[f"{_stem(id_)}.network"] = File(model.ini(_network(network, id_, device)))
        if _is_virtual(device) and device.get("peer", id_) >= id_:
            text = model.ini(_netdev(id_, device))  # of a veth pair, one end makes both
            is_secret = device.get("mode") == tunnels.WIREGUARD
            file = File(text, 0o640, "systemd-network") if is_secret else File(text)
            files[f"{_stem(id_)}.netdev"] = file
    return files


def activate(host: Host, network: Network, changed: Changed) -> None:
    if services.is_active(host, SERVICE):
        reloaded = host.run(["networkctl", "reload"], ok=(0, 1), timeout=30)
        if reloaded and reloaded.code:  # it may need D-Bus, which an image can lack
            services.restart(host, SERVICE, wait=True)


def link_files(network: Network, mac_policies: dict[str, str]) -> dict[str, File]:
    files = {}
    for id_, device in network.devices.items():
        link = {
            "Name": device.get("set-name"),
            "MACAddressPolicy": mac_policies.get(device.get("macaddress", "")),
            "WakeOnLan": "magic" if device.get("wakeonlan") else None,
            **renamed(device, model.OFFLOADS),
        }
        if all(value is None for value in link.values()):
            continue
        match = device.get("match", {"name": id_})
        found_by = {
            "PermanentMACAddress": match.get("macaddress"),
            "OriginalName": match.get("name") or ("" if match else "*"),
            "Driver": _drivers(match),
        }
        link["WakeOnLan"] = link["WakeOnLan"] or "off"
        if "set-name" not in device:  # this file takes the place of the default one's policy
            link["NamePolicy"] = "keep kernel onboard slot path"
        files[f"{_stem(id_)}.link"] = File(model.ini([("Match", found_by), ("Link", link)]))
    return files


def _stem(id_: str) -> str:
    """The fallback gives way to the image's own files."""
    if id_ == model.FALLBACK_ID:
        return f"{generated.NETWORKD}/90-cloud-init-fallback"
    return f"{generated.NETWORKD}/10-cloud-init-{model.file_name(id_)}"


def _drivers(match: dict[str, Any]) -> str:
    drivers = match.get("driver", "")
    return drivers if isinstance(drivers, str) else " ".join(drivers)


def _is_virtual(device: Device) -> bool:
    return device["kind"] not in (model.ETHERNET, model.WIFI)


def _own_mac(device: Device) -> str:
    mac: str = device.get("macaddress", "")
    return mac if ":" in mac else ""


def _changes_mac(network: Network, id_: str) -> bool:
    master = model.master_of(network, id_)[1]
    return master.get("kind") == BOND or "macaddress" in network.devices[id_]


def _match(network: Network, id_: str, device: Device) -> dict[str, Any]:
    match = device.get("match", {"name": device.get("set-name", id_)})
    mac, name = match.get("macaddress"), device.get("set-name") or match.get("name")
    if "present-name" in device:
        return {"Name": device["present-name"]}
    if not mac:
        return {"Name": name or "!lo", "Driver": _drivers(match)}
    if _changes_mac(network, id_):
        return {"PermanentMACAddress": mac, "Name": name, "Driver": _drivers(match)}
    # A veth has no permanent address. What is stacked on a device shares its present one.
    return {
        "MACAddress": mac,
        "Name": name if "name" in match else "",
        "Driver": _drivers(match),
        "Type": "!bond bridge vlan",
    }


def _network(network: Network, id_: str, device: Device) -> list[Section]:
    master_id, master = model.master_of(network, id_)
    of_master, dns = master.get("parameters", {}), device.get("nameservers", {})
    upper = {name: d["kind"] for name, d in network.devices.items() if d.get("link") == id_}
    is_awaited = model.has_addressing(device) and not device.get("optional")
    ignores_carrier = _is_virtual(device) or device.get("ignore-carrier")
    is_port = master.get("kind") in (BOND, BRIDGE)
    link_local = [] if is_port else device.get("link-local", ["ipv6"])
    options, token = device.get("address-options", {}), device.get("ipv6-address-token")
    is_stable = device.get("ipv6-address-generation") == "stable-privacy"
    link = {
        "MTUBytes": device.get("mtu"),
        "MACAddress": _own_mac(device),
        "RequiredForOnline": None if is_awaited and "activation-mode" not in device else False,
        "ActivationPolicy": device.get("activation-mode", "").replace("off", "always-down"),
    }
    main = {
        "DHCP": DHCP.get((device.get("dhcp4", False), device.get("dhcp6", False))),
        "LinkLocalAddressing": DHCP.get(("ipv4" in link_local, "ipv6" in link_local), "no"),
        **renamed(device, NETWORK),
        "IPv6Token": f"static:{token}" if token else "prefixstable" if is_stable else "",
        "Address": [address for address in device.get("addresses", ()) if address not in options],
        "DNS": dns.get("addresses"),
        "Domains": " ".join(dns.get("search", ())),
        "ConfigureWithoutCarrier": "yes" if ignores_carrier else "",
        MEMBER_OF.get(master.get("kind", ""), ""): master_id,
        "PrimarySlave": of_master.get("primary") == id_ or None,
        "VLAN": [name for name, kind in upper.items() if kind == model.VLAN],
        "VXLAN": [name for name, kind in upper.items() if kind == model.TUNNEL],
    }
    port = {
        "Cost": of_master.get("path-cost", {}).get(id_),
        "Priority": of_master.get("port-priority", {}).get(id_),
        **renamed(device, PORT),
    }
    return [
        ("Match", _match(network, id_, device)),
        ("Link", link),
        ("Network", main),
        ("Bridge", port if master.get("kind") == BRIDGE else {}),
        ("IPoIB", {"Mode": device.get("infiniband-mode")}),
        *_dhcp(device),
        *(("Address", {"Address": one, **renamed(own, ADDRESS)}) for one, own in options.items()),
        *(("Route", renamed(route, ROUTE)) for route in device.get("routes", ())),
        *(("RoutingPolicyRule", renamed(rule, RULE)) for rule in device.get("routing-policy", ())),
    ]


def _dhcp(device: Device) -> list[Section]:
    # Clouds hand out their MTU by DHCP, and a cable should win over Wi-Fi.
    usual = {"use-mtu": True, "route-metric": 600 if device["kind"] == model.WIFI else 100}
    four, six = {**usual, **device.get("dhcp4-overrides", {})}, device.get("dhcp6-overrides", {})
    # The routes of IPv6 come from routers' advertisements.
    metric = four["route-metric"] if device.get("dhcp4") or device.get("dhcp6") else None
    ra = {"RouteMetric": six.get("route-metric", metric)}
    client = {"ClientIdentifier": device.get("dhcp-identifier")}
    return [
        ("DHCPv4", {**renamed(four, DHCP4), **client} if device.get("dhcp4") else {}),
        ("DHCPv6", renamed(six, DHCP6) if device.get("dhcp6") else {}),
        ("IPv6AcceptRA", {**ra, **renamed(device.get("ra-overrides", {}), RA)}),
    ]


def _netdev(id_: str, device: Device) -> list[Section]:
    kind, mode = device["kind"], device.get("mode", "")
    main = {
        "Name": id_,
        "Kind": tunnels.MODES[mode][1] if mode in tunnels.MODES else mode or NETDEV_KINDS[kind],
        "MTUBytes": device.get("mtu"),
        "MACAddress": _own_mac(device),
    }
    if kind == model.TUNNEL:
        return [("NetDev", main), *_tunnel(device, tunnels.settings(device, "networkd"))]
    rows = ((parameters.OF_KIND[kind][key], v) for key, v in device.get("parameters", {}).items())
    own = {row.networkd: f"{v}{row.unit}" if row.unit else v for row, v in rows if row.networkd}
    return [
        ("NetDev", main),
        (NETDEV_KINDS[kind].title(), own),
        ("VLAN", {"Id": device.get("id")}),
        ("VRF", {"Table": device.get("table")}),
        ("Peer", {"Name": device.get("peer")}),
    ]


def _tunnel(device: Device, own: dict[str, Any]) -> list[Section]:
    mode, keys = device["mode"], device.get("keys", {})
    if mode == tunnels.WIREGUARD:
        peers = (("WireGuardPeer", _peer(peer)) for peer in device.get("peers", ()))
        return [("WireGuard", {**_key("PrivateKey", keys.get("private", "")), **own}), *peers]
    if mode == tunnels.VXLAN:
        if "Remote" in own and ip_address(own["Remote"]).is_multicast:
            own["Group"] = own.pop("Remote")
        for key, names in tunnels.SWITCHES.items():
            own.update({names[switch]: True for switch in device.get(key, ())})
        own["PortRange"] = "-".join(map(str, device.get("port-range", ())))
        return [("VXLAN", {**own, "Independent": "link" not in device or None})]
    own["Mode"] = mode if tunnels.MODES[mode][1] == "ip6tnl" else ""
    own.update(renamed(keys, {"input": "InputKey", "output": "OutputKey"}))
    return [("Tunnel", {"Independent": True, "ISATAP": mode == "isatap" or None, **own})]


def _peer(peer: dict[str, Any]) -> dict[str, Any]:
    return {
        "PublicKey": peer["keys"]["public"],
        **_key("PresharedKey", peer["keys"].get("shared", "")),
        "AllowedIPs": ",".join(peer.get("allowed-ips", ())),
        **renamed(peer, {"endpoint": "Endpoint", "keepalive": "PersistentKeepalive"}),
    }


def _key(setting: str, key: str) -> dict[str, str]:
    return {f"{setting}File" if tunnels.is_path(key) else setting: key}
