"""NetworkManager's keyfiles."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Iterator
from typing import Any

from tiny_ci.host import Host, services
from tiny_ci.network import generated, mistakes, model, networkd, parameters, tunnels, wifi
from tiny_ci.network.model import BOND, BRIDGE, Changed, Device, File, Network, Section, renamed

SERVICE = "NetworkManager.service"
NMCLI = "/usr/bin/nmcli"
REFUSED = {
    r"routes\.\*\.type=(anycast|broadcast|multicast|nat|xresolve)": "this type of route",
    r"(keys\.private|peers\.\*\.keys\.shared)=/.*[^=]": "a key in a file",
    "checksums|extensions|flow-label|do-not-fragment": "this option of VXLAN",
}
IGNORED = (
    "critical=True|ignore-carrier=True|emit-lldp=True|ipv6-mtu|optional-addresses|ra-overrides"
    r"|address-options\.\*\.\w+|neigh-suppress|port-mac-learning|networkmanager\.(uuid|device)"
    r"|dhcp.-overrides\.use-(ntp|mtu|hostname)=False|dhcp.-overrides\.use-domains=(False|route)"
)
TYPES = {
    **networkd.NETDEV_KINDS,
    model.ETHERNET: "ethernet",
    model.WIFI: "wifi",
    model.TUNNEL: "ip-tunnel",
}
EAP = {
    "method": "eap",
    "identity": "identity",
    "anonymous-identity": "anonymous-identity",
    "password": "password",
    "ca-certificate": "ca-cert",
    "client-certificate": "client-cert",
    "client-key": "private-key",
    "client-key-password": "private-key-password",
}
# Outside these ranges NetworkManager refuses the bridge, though the kernel would not.
BRIDGE_TIMERS = {"forward-delay": (2, 30), "hello-time": (1, 10), "max-age": (6, 40)}
ROUTE_OPTIONS = {
    "on-link": "onlink",
    "table": "table",
    "mtu": "mtu",
    "from": "src",
    "type": "type",
    "congestion-window": "initcwnd",
    "advertised-receive-window": "initrwnd",
    "advertised-mss": "advmss",
}
RULE = {"from": "from", "to": "to", "mark": "fwmark", "type-of-service": "tos", "table": "table"}


def adapt(network: Network, host: Host) -> None:
    mistakes.screen(network, "NetworkManager", REFUSED, IGNORED)
    for id_ in list(network.devices):
        while id_ in network.devices and (
            found := _unusable(network.devices[id_]) or _refused(network, id_, host)
        ):
            mistakes.refuse(network, id_, *found)
    for id_, device in network.devices.items():
        taken = "".join(_ip(device, n, _type(id_, device), None).get("dns", "") for n in (4, 6))
        for server in device.get("nameservers", {}).get("addresses", ()):
            if server not in taken.split(";"):
                at, needed = network.places[id_], f"an IPv{model.family(server)} address"
                at.problems.notice(at, f"NetworkManager uses {server} only if it has {needed}")


def _refused(network: Network, id_: str, host: Host) -> tuple[mistakes.Path, str] | None:
    """What NetworkManager itself has against a device. Before 1.40 it cannot be asked."""

    def judge(trial: Network) -> str:
        argv = [NMCLI, "--offline", "connection", "modify", "connection.zone", ""]
        for text in _profiles(trial, id_).values() if id_ in trial.devices else ():
            if (result := host.tool(argv, text, timeout=30)).code == 1:
                return result.err.strip().rpartition("connection: ")[2] or "it gives no cause"
        return ""

    cause = judge(network) if os.access(NMCLI, os.X_OK) else ""
    if not cause or not (found := mistakes.culprit(network, [id_], cause, judge)):
        return None
    if not cause.startswith("bond.options"):  # elsewhere it may quote a secret
        cause = re.sub("(?s)'.*'", "...", cause)
    return found[1], f"NetworkManager refuses it: {' '.join(cause.split())}"


def _unusable(device: Device) -> tuple[mistakes.Path, str] | None:
    """NetworkManager would pass over the whole profile, and only its own log would say so."""
    for path, value in mistakes.walk(device, (device["kind"],)):
        shape = mistakes.shape(path)
        if shape.endswith(".auth") and wifi.is_eap(value) and "identity" not in value:
            return path, "needs an identity with NetworkManager; add one"
        is_route = shape.endswith(".routes.*")
        if is_route and model.family(value.get("via", "")) > model.family(value["to"]):
            return path, "NetworkManager takes no IPv6 gateway for an IPv4 route"
    return None


def _path(name: str) -> str:
    return f"{generated.KEYFILES}/cloud-init-{model.file_name(name)}.nmconnection"


def render(network: Network) -> dict[str, File]:
    files = networkd.link_files(network, {})
    for id_ in network.devices:
        files.update({path: File(text, 0o600) for path, text in _profiles(network, id_).items()})
    return files


def _profiles(network: Network, id_: str) -> dict[str, str]:
    texts = {}
    points = network.devices[id_].get("access-points", {"": {}})
    for index, (ssid, point) in enumerate(points.items()):
        name = f"{id_}-ap{index + 1}" if index else id_
        sections: dict[str, dict[str, Any]] = {}
        for title, settings in _profile(network, id_, name, ssid, point):
            sections.setdefault(title, {}).update(settings)
        texts[_path(name)] = model.ini(sections.items())
    return texts


def activate(host: Host, network: Network, changed: Changed) -> None:
    if not services.is_active(host, SERVICE):
        return
    host.run(["nmcli", "connection", "reload"], timeout=30)
    if wifi.devices(network):
        host.run(["nmcli", "radio", "wifi", "on"], timeout=30)
    for id_, device in network.devices.items():
        if _path(id_) in changed and "activation-mode" not in device:
            # It fails for a device that is absent, which connects by itself when it comes.
            argv = ["nmcli", "--wait", "0", "connection", "up", "uuid", _uuid(id_)]
            host.run(argv, ok=range(11), timeout=30)


def _uuid(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{name}.tiny-ci"))


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace(" ", "\\s").replace("\t", "\\t")


def _listed(items: Any) -> str:
    return "".join(f"{item};" for item in ([items] if isinstance(items, str) else items) if item)


def _type(id_: str, device: Device) -> str:
    mac = device.get("match", {}).get("macaddress", "")
    if len(mac) > 17 or "infiniband" in device or "infiniband-mode" in device:
        return "infiniband"
    if model.fixed_name(id_, device) == "lo":
        return "loopback"
    mode: str = device.get("mode", "")
    return mode if mode in (tunnels.WIREGUARD, tunnels.VXLAN) else TYPES[device["kind"]]


def _profile(
    network: Network, id_: str, name: str, ssid: str, point: dict[str, Any]
) -> list[Section]:
    """Sections with one title are joined."""
    device = network.devices[id_]
    type_, match = _type(id_, device), device.get("match", {})
    master_id, master = model.master_of(network, id_)
    fixed, mac = model.fixed_name(id_, device), match.get("macaddress")
    own = {**device.get("networkmanager", {}), **point.get("networkmanager", {})}
    connection = {
        "id": _escaped(own["name"]) if "name" in own else f"cloud-init {_escaped(name)}",
        "uuid": _uuid(name),
        "stable-id": _escaped(own.get("stable-id", "")),
        "type": type_,
        "interface-name": "" if mac and "name" not in match else fixed,
        "autoconnect": False if "activation-mode" in device else None,
        "autoconnect-priority": -100 if id_ == model.FALLBACK_ID else 120,
        "autoconnect-slaves": 1 if "interfaces" in device else None,
        "multi-connect": None if fixed or mac else 3,
        "master": master_id,
        "slave-type": TYPES.get(master.get("kind", "")),
    }
    names = match.get("name", "")
    patterns = [f"!{n}" for n in names[1:].split()] if names.startswith("!") else names.split()
    found_by = {
        "interface-name": "" if fixed else _listed(patterns),
        "driver": _listed(match.get("driver", "")),
    }
    link = {
        "mac-address": mac,
        "cloned-mac-address": device.get("macaddress"),
        "mtu": device.get("mtu"),
        "wake-on-lan": (64 if device.get("wakeonlan") else 0) if type_ == "ethernet" else None,
        "wake-on-wlan": sum({wifi.WAKE_ON[e] for e in device.get("wakeonwlan", ())}) or None,
        "transport-mode": device.get("infiniband-mode"),
    }
    port = {
        "path-cost": master.get("parameters", {}).get("path-cost", {}).get(id_),
        "priority": master.get("parameters", {}).get("port-priority", {}).get(id_),
        "hairpin-mode": device.get("hairpin"),
    }
    has_own_link = type_ in ("wifi", "infiniband", "loopback", "wireguard", "ip-tunnel")
    families = () if master.get("kind") in (BOND, BRIDGE) else (4, 6)
    return [
        ("connection", connection),
        ("match", found_by),
        (type_ if has_own_link else "ethernet", link),
        *(_radio(ssid, point) if ssid else [("802-1x", _eap(device.get("auth", {})))]),
        *(_tunnel(type_, device) if "mode" in device else [(type_, _stacked(network, device))]),
        ("bridge-port", port if master.get("kind") == BRIDGE else {}),
        *((f"ipv{n}", _ip(device, n, type_, point.get("mode"))) for n in families),
        *_passed_through(own.get("passthrough", {})),
    ]


def _passed_through(settings: dict[str, str]) -> Iterator[Section]:
    for name, value in settings.items():
        title, _, key = name.rpartition(".")
        if title and name.isprintable():
            yield title, {key: value}


def _stacked(network: Network, device: Device) -> dict[str, Any]:
    given = device.get("parameters", {})
    if device["kind"] == BOND:
        return parameters.kernel_options(given, model.name_of(network, given.get("primary", "")))
    if device["kind"] == BRIDGE:
        own = {key: value for key, value in given.items() if not isinstance(value, dict)}
        for key, (low, high) in {**BRIDGE_TIMERS, "ageing-time": (0, 10**6)}.items():
            own[key] = min(max(round(own[key]), low), high) if key in own else None
        return own
    parent = _uuid(device["link"]) if "link" in device else ""
    return {**renamed(device, {"id": "id", "table": "table", "peer": "peer"}), "parent": parent}


def _tunnel(type_: str, device: Device) -> list[Section]:
    own, keys = tunnels.settings(device, "keyfile"), device.get("keys", {})
    if type_ == tunnels.VXLAN:
        own.update(dict.fromkeys(device.get("notifications", ()), True))
        own.update(zip(("source-port-min", "source-port-max"), device.get("port-range", ())))
        return [(type_, {**own, "parent": _uuid(device["link"]) if "link" in device else ""})]
    if type_ != tunnels.WIREGUARD:
        own.update(renamed(keys, {"input": "input-key", "output": "output-key"}))
        return [(type_, {"mode": tunnels.MODES[device["mode"]][2], **own})]
    flags = sum({tunnels.SECRET_FLAGS[flag] for flag in keys.get("private-key-flags", ())})
    sections = [
        (type_, {"private-key": keys.get("private"), "private-key-flags": flags or None, **own})
    ]
    for peer in device.get("peers", ()):
        settings = {
            **renamed(peer, {"endpoint": "endpoint", "keepalive": "persistent-keepalive"}),
            "preshared-key": peer["keys"].get("shared"),
            "preshared-key-flags": 0 if "shared" in peer["keys"] else None,
            "allowed-ips": _listed(peer.get("allowed-ips", ())),
        }
        sections.append((f"wireguard-peer.{peer['keys']['public']}", settings))
    return sections


def _radio(ssid: str, point: dict[str, Any]) -> list[Section]:
    is_plain = re.fullmatch(r"[A-Za-z][\w.-]*", ssid, re.ASCII)
    radio = {
        "ssid": ssid if is_plain else wifi.byte_list(ssid),
        "mode": point.get("mode", "infrastructure"),
        "hidden": point.get("hidden"),
        "bssid": point.get("bssid"),
        "band": {"2.4GHz": "bg", "5GHz": "a"}.get(point.get("band", "")),
        "channel": point.get("channel") if "band" in point else None,
    }
    auth = wifi.auth_of(point)
    scheme = wifi.SCHEMES[auth["key-management"]]
    has_key = scheme.keyfile in ("wpa-psk", "sae")
    security = {
        "key-mgmt": scheme.keyfile,
        "pmf": scheme.protection + 1 if scheme.protection else None,
        "psk": _escaped(auth["password"]) if has_key else "",
    }
    return [("wifi", radio), ("wifi-security", security), ("802-1x", _eap(auth))]


def _eap(auth: dict[str, Any]) -> dict[str, Any]:
    if not wifi.is_eap(auth):
        return {}
    # NetworkManager refuses a profile that leaves either method open.
    auth = {"method": "tls" if "client-key" in auth else "peap;ttls", **auth}
    if auth["method"].endswith(("peap", "ttls")):
        auth.setdefault("phase2-auth", "mschapv2")
    eap = {theirs: _escaped(auth.get(ours, "")) for ours, theirs in EAP.items()}
    key, _, inner = auth.get("phase2-auth", "").lower().rpartition("=")
    return {**eap, "phase2-autheap" if key == "autheap" else "phase2-auth": _escaped(inner)}


def _method(device: Device, family: int, settings: dict[str, Any]) -> str:
    if device.get(f"dhcp{family}") or (family == 6 and device.get("accept-ra")):
        return "auto"
    if "address1" in settings:
        return "manual"
    link_local = device.get("link-local", [] if device["kind"] == model.TUNNEL else ["ipv4"])
    if family == 4:
        return "link-local" if "ipv4" in link_local else "disabled"
    if device.get("link-local") == []:
        return "disabled"
    if device.get("accept-ra") is False:
        return "link-local"
    has_settings = any(settings.values()) or any(key.startswith("ipv6-") for key in device)
    return "auto" if has_settings else "ignore"  # which leaves it to the kernel


def _ip(device: Device, family: int, type_: str, radio_mode: str | None) -> dict[str, Any]:
    def own(addresses: Any) -> list[str]:
        return [address for address in addresses if model.family(address) == family]

    addresses, dns = own(device.get("addresses", ())), device.get("nameservers", {})
    settings: dict[str, Any] = {f"address{n}": one for n, one in enumerate(addresses, 1)}
    routes = [route for route in device.get("routes", ()) if own([route["to"]])]
    for n, route in enumerate(routes, 1):
        via = route.get("via", model.EVERYWHERE[family][:-2] if "metric" in route else "")
        parts = (route["to"], via, route.get("metric", ""))
        settings[f"route{n}"] = ",".join(map(str, parts)).rstrip(",")
        options = (f"{to}={route[key]}" for key, to in ROUTE_OPTIONS.items() if key in route)
        settings[f"route{n}_options"] = ",".join(options).lower()
    rules = [r for r in device.get("routing-policy", ()) if own([r.get("from") or r["to"]])]
    for n, rule in enumerate(rules, 1):
        rule = {"table": 254, **rule}
        words = (f"{theirs} {rule[ours]}" for ours, theirs in RULE.items() if ours in rule)
        settings[f"routing-rule{n}"] = f"priority {rule.get('priority', 32000)} {' '.join(words)}"
    servers = _listed(own(dns.get("addresses", ())))
    method = _method(device, family, {**settings, "dns": servers})
    if radio_mode == "ap" and family == 4:
        method = "shared"
    elif type_ == "loopback" and method != "manual":
        method = "auto"  # it takes no other
    if family == 6 and method != "ignore":  # clouds give out the address that follows from the MAC
        settings["addr-gen-mode"] = device.get("ipv6-address-generation", "eui64")
        settings["ip6-privacy"] = 2 if device.get("ipv6-privacy") else 0
        settings["token"] = device.get("ipv6-address-token")
    if method not in ("auto", "manual"):
        return {"method": method, **settings}
    overrides = device.get(f"dhcp{family}-overrides", {})
    return {
        "method": method,
        **settings,
        "dns": servers,
        "dns-search": _listed(dns.get("search", ())),
        "route-metric": overrides.get("route-metric"),
        "ignore-auto-dns": overrides.get("use-dns") is False or None,
        "ignore-auto-routes": overrides.get("use-routes") is False or None,
        "never-default": overrides.get("use-routes") is False or None,
        "dhcp-send-hostname": overrides.get("send-hostname"),
        "dhcp-hostname": overrides.get("hostname"),
        "dhcp-client-id": device.get("dhcp-identifier") if family == 4 else None,
    }
