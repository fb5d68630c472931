"""A network config of any format becomes the model, less its mistakes."""

from __future__ import annotations

from collections.abc import Mapping

from tiny_ci.config import locate
from tiny_ci.config.problems import ERROR, Problems
from tiny_ci.config.values import Config
from tiny_ci.errors import ConfigError
from tiny_ci.host import Host
from tiny_ci.network import fields, interfaces, mistakes, model, openstack, renderers, v1, v2, wifi
from tiny_ci.network.model import BOND, BRIDGE, VETH, VRF, Network

Told = list[tuple[str, str]]


class Target:
    """What the config is read for. With no renderer, it is only checked."""

    def __init__(
        self, renderer: str = "", host: Host | None = None, names: Mapping[str, str] | None = None
    ) -> None:
        self.renderer, self.host, self.names_by_mac = renderer, host, names or {}


def from_text(text: str, name: str, target: Target | None = None) -> tuple[Network | None, Told]:
    """The network, as `read` gives it, and the level and text of each problem."""
    from tiny_ci.config import document

    problems, target = Problems(), target or Target()
    if interfaces.is_interfaces(text):
        network = read(Config(interfaces.convert(text, name, problems), problems), target)
        problems.found = [
            (level, (interfaces.place(at) or name) if isinstance(at, Config) else at, message, True)
            for level, at, message, _ in problems.found
        ]
        return network, locate.lines(problems)
    try:
        data = document.load(text, name, problems)
    except ConfigError as error:
        return Network(), [(ERROR, str(error))]
    if data is not None and not isinstance(data, dict):
        rule = "a network config must be 'key: value' lines, starting with `version: 2`"
        return Network(), [(ERROR, f"{name}:1: {rule}")]
    network = read(Config(data, problems), target, text)
    told = locate.lines(problems, lambda: [(name, text)])
    return network, [(level, t if t.startswith(name) else f"{name}:1: {t}") for level, t in told]


def read(config: Config, target: Target, text: str = "") -> Network | None:
    """None if the config disables networking. An empty config has no devices."""
    if "network" in config:
        for key, value in config.pairs():
            if key != "network":
                config.problems.warn(value, "is ignored here; indent it under `network`")
        config = config["network"]
    if not config.pairs():
        return Network()
    if config["config"].value == "disabled":
        return None
    for_netplan, start = target.renderer == renderers.NETPLAN, len(config.problems.found)
    version = _version(config)
    if version == "2":
        network = v2.read(config, for_netplan)
        wifi.add_raw_names(network, text)
    else:
        network = v1.read(config) if version else openstack.read(config, target.names_by_mac)
    network.places[""], network.names_by_mac = config, target.names_by_mac
    # netplan may find a device in another file, and Open vSwitch makes ports of its own.
    others = for_netplan and target.host and renderers.load("netplan").other_files(target.host)
    if not others and not (for_netplan and "openvswitch" in network.extra):
        _add_implied_devices(network, is_told=version == "2")
    _connect(network)
    if target.host and target.renderer:
        renderer = renderers.load(target.renderer)
        if for_netplan and version == "2" and renderer.hand_on(network, target.host, text, start):
            return network
        renderer.adapt(network, target.host)
    return network


def _version(config: Config) -> str:
    """As given, or else as the keys show. OpenStack's format has none."""
    if "links" in config or "networks" in config:
        return ""
    given = fields.optional(fields.one_of("1 2"), config["version"])
    return given or ("1" if "config" in config else "2")


def _add_implied_devices(network: Network, is_told: bool) -> None:
    """As in cloud-init, a member or parent that is not defined is the card of that name."""
    for id_, device in list(network.devices.items()):
        for key, other in _references(device):
            if other in network.places:
                continue
            at = network.places[other] = mistakes.place(network, id_, (device["kind"], key))
            if key == "peer":
                at.problems.error(at, f"{other!r} is not defined; add it to {VETH}")
            elif fields.whole(fields.card, fields.part(other, at)):
                network.devices[other] = {"kind": model.ETHERNET}
                if is_told:
                    at.problems.notice(at, f"{other!r} is not defined; add it to ethernets")


def _connect(network: Network) -> None:
    """Check what concerns more than one device."""
    for id_ in [id_ for id_, d in network.devices.items() if ":" in id_ and "match" not in d]:
        _merge_alias(network, id_)
    masters: dict[str, str] = {}
    for id_, device in list(network.devices.items()):
        model.mark_distant_gateways(network, id_, device)
        for key, other in _references(device):
            problem = ""
            if key == "peer" and network.devices.get(other, {key: id_}).get(key) != id_:
                problem = f"{other!r} must be a virtual ethernet that names this one as its peer"
            elif key == "interfaces" and masters.setdefault(other, id_) != id_:
                problem = f"{other!r} belongs to {masters[other]} already"
            if problem and id_ in network.devices:
                _cut(network, id_, key, other, problem)
    for id_ in sorted(set(network.devices) - set(model.in_order(network))):
        at = network.places[id_]
        at.problems.error(at, "is built on itself, or on a device that is")
        del network.devices[id_]
    mistakes.settle(network)


def _references(device: model.Device) -> list[tuple[str, str]]:
    members = device.get("interfaces", ()) if device["kind"] in (BOND, BRIDGE, VRF) else ()
    key = "peer" if device["kind"] == VETH else "link"
    found = [("interfaces", member) for member in members]
    return [*found, (key, device[key])] if key in device else found


def _cut(network: Network, id_: str, key: str, other: str, problem: str) -> None:
    device = network.devices[id_]
    at = mistakes.place(network, id_, (device["kind"], key))
    at.problems.error(at, problem)
    if key == "interfaces" and len(device[key]) > 1:
        device[key].remove(other)
    else:
        del network.devices[id_]


def _merge_alias(network: Network, alias: str) -> None:
    """`eth0:1` is no device: it is a label on addresses of eth0."""
    own, name = network.devices.pop(alias), alias.partition(":")[0]
    if name not in network.places:
        network.places[name], network.devices[name] = network.places[alias], {"kind": own["kind"]}
    if name not in network.devices or "activation-mode" in own:
        at = network.places[alias]
        at.problems.notice(at, "is not set up: it is manual, or its device is left out")
        return
    device = network.devices[name]
    for address in own.get("addresses", ()):
        if model.family(address) == 4 and len(alias) <= 15:
            device.setdefault("address-options", {})[address] = {"label": alias}
    for key in ("addresses", "routes"):
        model.extend(device, key, own.get(key, ()))
    dns = own.get("nameservers", {})
    model.add_dns(device, dns.get("addresses", ()), dns.get("search", ()))
    device.update({key: True for key in ("dhcp4", "dhcp6") if own.get(key)})
