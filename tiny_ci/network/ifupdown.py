"""A file for ifupdown, Debian's or BusyBox's.

What the two do not share, or need a helper package for, is done by `ip` commands.
"""

from __future__ import annotations

import re
import shlex
from ipaddress import ip_interface
from typing import Any

from tiny_ci.host import Host, links
from tiny_ci.network import generated, interfaces, mistakes, model, networkd, parameters, wifi
from tiny_ci.network.model import BOND, BRIDGE, VLAN, Changed, Device, File, Network

MAIN, FOLDER = "/etc/network/interfaces", generated.IFUPDOWN
FILE, FALLBACK_FILE = f"{FOLDER}/50-cloud-init", f"{FOLDER}/90-cloud-init-fallback"
OLD_COPY = "/run/cloud-init/old-interfaces"
STATE_FILES = ("/run/network/ifstate", "/run/ifstate")  # Debian's and BusyBox's
ANY_EXIT = range(-64, 256)
LEAST_IPV6_MTU = 1280
REFUSED = {
    r"tunnels\.kind": "a tunnel",
    r"vrfs\.kind": "a VRF",
    r"virtual-ethernets\.kind": "a virtual ethernet",
    **networkd.REFUSED,
}
IGNORED = (
    "(critical|ignore-carrier|emit-lldp)=True|optional-addresses|networkmanager|ra-overrides"
    r"|dhcp-identifier|dhcp6-overrides|dhcp4-overrides\.(use-[a-z]+|send-hostname)=(False|route)"
    r"|ipv6-address-.*|link-local\.\*=ipv4|neigh-suppress|hairpin|port-mac-learning"
)
TYPES = {BOND: "bond", BRIDGE: "bridge", VLAN: "vlan", model.DUMMY: "dummy"}
BRIDGE_TIMERS = ("ageing-time", "forward-delay", "hello-time", "max-age")
ROUTE = {
    "from": "src", "metric": "metric", "table": "table", "mtu": "mtu", "scope": "scope",
    "congestion-window": "initcwnd", "advertised-receive-window": "initrwnd",
    "advertised-mss": "advmss",
}  # fmt: skip
RULE = {
    "from": "from", "to": "to", "table": "table", "priority": "priority", "mark": "fwmark",
    "type-of-service": "tos",
}  # fmt: skip
DNS = {"addresses": "dns-nameservers", "search": "dns-search"}
DHCP = {"route-metric": "metric", "hostname": "hostname"}
SET_ASIDE = "#tiny-ci# "  # starts each line of the image's that our config replaces
STANZA = re.compile(
    rf"(?m)^[ \t]*iface[ \t]+(\S+).*"
    rf"(?:(?:\n[ \t\r]*(?:#.*)?)*\n[ \t]*(?!(?:{interfaces.STANZA})\s)[^\s#].*)*"
)
Stanza = tuple[str, list[str]]  # the family and method, and the options


def adapt(network: Network, host: Host) -> None:
    """ifupdown knows devices only by name, so each `match` is settled now."""
    mistakes.screen(network, "ifupdown", REFUSED, IGNORED + _beyond_the_image(network, host))
    present = [link for link in links.physical(host) if link.read("type") in ("1", "32", "")]
    for id_ in [id_ for id_, d in network.devices.items() if not model.fixed_name(id_, d)]:
        if id_ in network.devices:
            _name(network, id_, present)
    devices = network.devices.values()
    has_both = any(d.get("dhcp4") for d in devices) and any("nameservers" in d for d in devices)
    if has_both and not host.which("resolvconf"):
        at = network.places[""]
        at.problems.notice(at, "a lease's name servers replace these, unless you add resolvconf")
    theirs = _stanzas_by_name("\n".join(_files_of_the_image(host).values()))
    for id_, device in list(network.devices.items()):
        if model.fixed_name(id_, device) not in set(theirs) - {"lo"}:
            continue
        if id_.startswith(model.FALLBACK_ID):
            del network.devices[id_]
        else:
            at = network.places[id_]
            at.problems.notice(at, f"replaces the image's stanza, which is commented out in {MAIN}")


def fit_beside(fallback: Network, host: Host) -> None:
    """A card that our other file names needs no second lease, and no second `auto`."""
    ours = host.text(FILE)
    for id_, device in list(fallback.devices.items()):
        if f"iface {device['set-name']} inet dhcp\n" in ours:
            del fallback.devices[id_]
        elif f"auto {device['set-name']}\n" in ours:
            device["activation-mode"] = "manual"


def _beyond_the_image(network: Network, host: Host) -> str:
    """More of `IGNORED`. Only Debian's ifupdown, with dhclient, takes `inet6 dhcp`."""
    is_busybox = _is_busybox(host, "ifup")
    has_dhcp6 = not host.which("ifup") or (host.which("dhclient") and not is_busybox)
    for id_, device in network.devices.items():
        is_done_anyway = not has_dhcp6 and host.which("dhcpcd") and device.get("dhcp4")
        if is_done_anyway or id_ == model.FALLBACK_ID:  # the fallback's would hold up the boot
            device.pop("dhcp6", None)
        has_ipv6 = device.get("dhcp6") or 6 in map(model.family, device.get("addresses", ()))
        if has_ipv6 and device.get("mtu", LEAST_IPV6_MTU) < LEAST_IPV6_MTU:  # as networkd does
            device["mtu"], at = LEAST_IPV6_MTU, network.places[id_]
            at.problems.notice(at, f"its MTU is raised to {LEAST_IPV6_MTU}, which IPv6 needs")
    lacking = {
        "dhcp6=True": not has_dhcp6,
        r"dhcp4-overrides\.route-metric": is_busybox,
        r"bridges\.parameters": _is_busybox(host, "ip"),
    }
    return "".join(f"|{pattern}" for pattern, is_lacking in lacking.items() if is_lacking)


def _is_busybox(host: Host, program: str) -> bool:
    return host.resolve(host.which(program) or "/").endswith("/busybox")


def _name(network: Network, id_: str, present: list[links.Link]) -> None:
    device = network.devices[id_]
    mac = device["match"].get("macaddress")
    taken = {model.fixed_name(*pair) for pair in network.devices.items()}
    found = {k.name: k.mac for k in present if k.fits(device["match"]) and k.name not in taken}
    if mac and not found:  # when it comes, it is given this name
        name = network.names_by_mac.get(mac) or re.sub(r"[^\w.-]", "_", id_, flags=re.ASCII)[:15]
        found = {name: mac}
    if id_ == model.FALLBACK_ID and not found:
        found = {"eth0": ""}
    if not found:
        del network.devices[id_]
        at = network.places[id_]["match"]
        tell = at.problems.notice if network.devices else at.problems.error
        tell(at, "fits no device that is here now, and ifupdown needs a name; add set-name")
        mistakes.settle(network)
    for index, (name, own_mac) in enumerate(found.items()):
        copy = f"{id_}/{name}" if index else id_
        match = {"macaddress": own_mac} if own_mac else {"name": name}
        network.devices[copy] = {**device, "match": match, "set-name": name}
        network.places[copy] = network.places[id_]
        if index and (master := model.master_of(network, id_)[1]):
            master["interfaces"].append(copy)


def _files_of_the_image(host: Host) -> dict[str, str]:
    """The image's own files, as they were before we commented out any stanza."""
    ours = generated.present(host)
    paths = [MAIN, *(f"{FOLDER}/{name}" for name in host.names(FOLDER))]
    theirs = (path for path in paths if path not in ours and host.is_file(path))
    return {path: re.sub(f"(?m)^{SET_ASIDE}", "", host.text(path)) for path in theirs}


def _stanzas_by_name(text: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for stanza in STANZA.finditer(text):
        found[stanza[1]] = f"{found.get(stanza[1], '')}{stanza[0]}\n"
    return found


def set_aside(host: Host) -> Changed:
    """Comment out the image's stanzas for our devices, or both would apply. Others come back."""
    ours = set(_stanzas_by_name(host.text(FILE))) - {"lo"}

    def stanza(found: re.Match[str]) -> str:
        return re.sub("(?m)^", SET_ASIDE, found[0]) if found[1] in ours else found[0]

    def auto(found: re.Match[str]) -> str:  # BusyBox refuses a name that is `auto` twice
        names = found[1].split()
        lines = (f"{SET_ASIDE if name in ours else ''}auto {name}" for name in names)
        return "\n".join(lines) if ours.intersection(names) else found[0]

    changed: Changed = {}
    for path, text in _files_of_the_image(host).items():
        text = re.sub(r"(?m)^[ \t]*auto[ \t]+([^#\\\n]*)$", auto, STANZA.sub(stanza, text))
        if text != host.text(path):
            changed[path] = host.read(path)
            host.write(path, text)
    return changed


def include_our_folder(host: Host) -> None:
    """BusyBox takes no pattern after `source`, and refuses a file that names a missing one."""
    text = host.text(MAIN)
    if not re.search(r"(?m)^\s*source\S*\s+\S*interfaces\.d(/\*?)?\s*$", text):
        host.mkdir(FOLDER)
        host.write(MAIN, "\n".join([*text.splitlines(), f"source-directory {FOLDER}", ""]))


def render(network: Network) -> dict[str, File]:
    if not network.devices:
        return {}
    text = generated.HEADER
    gateways: set[int] = set()
    for id_ in model.in_order(network):
        device, name = network.devices[id_], model.name_of(network, id_)
        text += "\n" if "activation-mode" in device else f"\nauto {name}\n"
        stanzas = _addressing(name, device, gateways)
        stanzas[0][1].extend(f"pre-up {command}" for command in _link(network, name, device))
        if device["kind"] in TYPES:
            stanzas[-1][1].append(f"post-down ip link del dev {name} || true")
        for method, options in stanzas:
            text += f"iface {name} {method}\n" + "".join(f"    {line}\n" for line in options)
    if model.is_fallback(network):
        return {FALLBACK_FILE: File(text)}
    link_files = networkd.link_files(network, networkd.MAC_POLICIES)
    return {FILE: File(text), **link_files, **wifi.supplicant_files(network)}


def _words(settings: dict[str, Any], names: dict[str, str]) -> str:
    return "".join(
        f" {theirs} {settings[ours]}" for ours, theirs in names.items() if ours in settings
    )


def _link(network: Network, name: str, device: Device) -> list[str]:
    """The commands that make the device ready for addresses."""
    kind, given, commands = device["kind"], device.get("parameters", {}), []
    if kind in TYPES:
        parent = f"link {model.name_of(network, device['link'])} " if kind == VLAN else ""
        add = f"ip link add {parent}name {name} type {TYPES[kind]}{_words(device, {'id': 'id'})}"
        commands.append(f"test -e /sys/class/net/{name} || {add}{_bridge(kind, given)}")
    if kind == BOND:
        options = parameters.kernel_options(given, model.name_of(network, given.get("primary", "")))
        targets = [("arp_ip_target", f"+{one}") for one in given.get("arp-ip-targets", ())]
        pairs = [pair for pair in options.items() if pair[0] != "arp_ip_target"] + targets
        folder = f"/sys/class/net/{name}/bonding"
        commands += [f"echo {shlex.quote(v)} > {folder}/{key} || true" for key, v in pairs]
    for id_ in device.get("interfaces", ()):
        member = f"ip link set dev {model.name_of(network, id_)}"
        steps = [f"{member} down"] if kind == BOND else []
        steps += [f"{member} master {name}", f"{member} up"]
        ports = {key: v[id_] for key, v in given.items() if isinstance(v, dict) and id_ in v}
        if words := _words(ports, {"path-cost": "cost", "port-priority": "priority"}):
            steps.append(f"{member} type bridge_slave{words}")
        commands.append(f"{' && '.join(steps)} || true")
    ipv6 = {
        "accept_ra": device.get("accept-ra"),
        "use_tempaddr": 2 if device.get("ipv6-privacy") else None,
        "addr_gen_mode": None if "ipv6" in device.get("link-local", ["ipv6"]) else 1,
        "mtu": device.get("ipv6-mtu"),
    }
    own = {
        "mtu": device.get("mtu"),
        "address": ":" in device.get("macaddress", "") and device["macaddress"],
    }
    if mode := device.get("infiniband-mode"):
        commands.append(f"echo {mode} > /sys/class/net/{name}/mode || true")
    commands += [f"ip link set dev {name} {key} {v} || true" for key, v in own.items() if v]
    conf = f"/proc/sys/net/ipv6/conf/{name}"
    commands += [
        f"echo {int(v)} > {conf}/{key} || true" for key, v in ipv6.items() if v is not None
    ]
    return [*commands, f"ip link set dev {name} up"]


def _bridge(kind: str, given: dict[str, Any]) -> str:
    own = {key.replace("-", "_"): round(given[key] * 100) for key in BRIDGE_TIMERS if key in given}
    own.update(model.renamed(given, {"stp": "stp_state", "priority": "priority"}))
    return "".join(f" {k} {int(v)}" for k, v in own.items() if v is not None and kind == BRIDGE)


def _addressing(name: str, device: Device, gateways: set[int]) -> list[Stanza]:
    """`gateways` has the families that have a `gateway` option already: a second would fail."""
    by_family: dict[int, list[Stanza]] = {4: [], 6: []}
    hooks: dict[int, list[str]] = {4: [], 6: []}
    routes = list(device.get("routes", ()))
    for text in device.get("addresses", ()):
        if own := device.get("address-options", {}).get(text):
            words = _words(own, {"label": "label", "lifetime": "preferred_lft"})
            hooks[model.family(text)].append(f"up ip addr add {text} dev {name}{words}")
            continue
        address, family = ip_interface(text), model.family(text)
        mask = address.netmask if family == 4 else address.network.prefixlen
        options = [f"address {address.ip}", f"netmask {mask}"]
        for route in routes if family not in gateways else ():
            via = route.get("via", "")
            is_near = via and ip_interface(via).ip in address.network
            if is_near and route == model.default_route(via):
                options.append(f"gateway {via}")
                routes.remove(route)
                gateways.add(family)
                break
        if family == 6:  # without a carrier yet, the wait for a duplicate would fail the device
            listens = int(device.get("accept-ra", True))
            options += ["dad-attempts 0", f"accept_ra {listens}", f"autoconf {listens}"]
        by_family[family].append(("inet static" if family == 4 else "inet6 static", options))
    if device.get("dhcp4"):
        overrides = device.get("dhcp4-overrides", {})
        options = [f"{to} {overrides[key]}" for key, to in DHCP.items() if key in overrides]
        by_family[4].append(("inet dhcp", options))
    for route in sorted(routes, key=lambda r: "via" in r):  # another may lead to its gateway
        hooks[model.family(route.get("via", route["to"]))].append(f"up {_route(name, route)}")
    for rule in device.get("routing-policy", ()):
        hooks[4] += [f"up {_rule(rule).format('add')}", f"down {_rule(rule).format('del')}"]
    # A stanza that fails ends the device's setup, so IPv4 is complete before IPv6 starts.
    stanzas = by_family[4] or ([("inet manual", [])] if hooks[4] or not by_family[6] else [])
    for last in stanzas[-1:]:
        last[1].extend(f"{hook} || true" for hook in hooks[4])
    stanzas += by_family[6]
    stanzas[-1][1].extend(f"{hook} || true" for hook in hooks[6])
    dns = device.get("nameservers", {})
    stanzas[0][1].extend(f"{to} {' '.join(dns[key])}" for key, to in DNS.items() if dns.get(key))
    return [*stanzas, ("inet6 dhcp", [])] if device.get("dhcp6") else stanzas


def _route(name: str, route: dict[str, Any]) -> str:
    family, via, type_ = model.family(route["to"]), route.get("via"), route.get("type", "unicast")
    command = f"ip -{family} route add {type_} {route['to']}"
    if via:
        command += f" via {via}" if model.family(via) == family else f" via inet6 {via}"
    if type_ not in ("blackhole", "unreachable", "prohibit", "throw"):
        command += f" dev {name}"
    return command + _words(route, ROUTE) + (" onlink" if route.get("on-link") and via else "")


def _rule(rule: dict[str, Any]) -> str:
    rule = {"table": 254, **rule}
    if "type-of-service" in rule:
        rule["type-of-service"] = hex(rule["type-of-service"])
    return f"ip -{model.family(rule.get('from') or rule['to'])} rule {{}}{_words(rule, RULE)}"


def activate(host: Host, network: Network, changed: Changed) -> None:
    """Once ifupdown has run, take down what differs, as its old stanza says, and bring it up."""
    if not host.running or not any(map(host.exists, STATE_FILES)):
        return
    paths = [path for path in changed if path.startswith(MAIN)]
    before = "\n".join((changed[path] or b"").decode(errors="replace") for path in paths)
    after = "\n".join(host.text(path) for path in paths)
    old, new = _stanzas_by_name(before), _stanzas_by_name(after)
    differing = {name for name in (*old, *new) if old.get(name) != new.get(name)}
    for id_ in model.in_order(network):  # a device goes down with those that it is built on
        lower = model.lower_devices(network.devices[id_])
        if any(model.name_of(network, other) in differing for other in lower):
            differing.add(model.name_of(network, id_))
    if host.live:
        host.write_volatile(OLD_COPY, "".join(old.values()))
    for name in [name for name in reversed(old) if name in differing]:  # BusyBox takes only one
        host.run(["ifdown", "-f", "-i", OLD_COPY, name], ok=ANY_EXIT, timeout=60)
    lines = re.findall(r"(?m)^[ \t]*(?:auto|allow-hotplug)[ \t](.*)", host.text(FILE) + after)
    started = " ".join(lines).split()
    for name in new:
        if name in differing and name in started:  # it fails if the device is absent
            host.run(["ifup", "-f", name], ok=ANY_EXIT, timeout=90)
