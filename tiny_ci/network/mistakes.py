"""Leaving out a mistake: its field, or else the smallest part round it that can safely go."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import Any, Union

from tiny_ci.config.values import Config
from tiny_ci.network import model, parameters
from tiny_ci.network.model import VETH, Network

# A device's kind, then the keys and list positions that lead to a field.
Path = tuple[Union[str, int], ...]
# Without one of these, whatever holds it would mean something else: it would match more devices,
# join a network with less security, or send traffic elsewhere.
VITAL = re.compile(
    r"""[\w-]+\.(
        kind | id | link | table | mode | peer | local | remote | access-points
        | (match|auth|keys)(\..*)?
        | access-points\.\*\.(?!(hidden|band|channel)$).*
        | routes\.\*\.(to|via|table|type)
        | routing-policy\.\*\.(?!priority$).*
        | peers\.\*\.keys(\..*)?
    ) | (bonds|bridges|vlans)\.openvswitch""",
    re.VERBOSE | re.DOTALL,
)

# Blamed last: the device itself, what gives it an address, and a bond's mode.
LAST_BLAMED = re.compile(r"[\w-]+(\.(dhcp[46]|addresses(\.\*)?|parameters(\.mode)?))?")

# What only netplan can set up.
NETPLANS_OWN = {
    r"modems\.kind": "a modem",
    r"nm-devices\.kind": "nm-devices",
    "openvswitch": "Open vSwitch",
    r"ethernets\.link|renderer=sriov": "SR-IOV",
    "virtual-function-count|embedded-switch-mode|delay-virtual-functions-rebind": "SR-IOV",
}


def shape(path: Path) -> str:
    """Such as `ethernets.routes.*.via`: a star stands for a position, an address or an SSID."""
    is_named = path[1:2] in (("access-points",), ("address-options",))
    steps = (
        "*" if isinstance(step, int) or (is_named and index == 2) else step
        for index, step in enumerate(path)
    )
    return ".".join(steps)


def is_vital(path: Path) -> bool:
    return bool(VITAL.fullmatch(shape(path)))


def cost(path: Path) -> Path:
    """The path of the part that must be left out if this field is."""
    while is_vital(path):
        path = path[:-1]
    return path


def walk(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Every field under `value`, each before those that it holds."""
    if isinstance(value, (dict, list)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key), item
            yield from walk(item, (*path, key))


def place(network: Network, id_: str, path: Path) -> Config:
    """As near to the field as the typed config shows. A list may have lost items by now."""
    at = network.places[id_]
    for step in path[1:]:
        if not isinstance(step, str) or step not in at:
            break
        at = at[step]
    return at


def remove(network: Network, id_: str, path: Path) -> None:
    holder: Any = network.devices
    *steps, last = id_, *cost(path)[1:]
    for step in steps:
        holder = holder[step]
    del holder[last]
    if id_ in network.devices and network.devices[id_].get("access-points") == {}:
        del network.devices[id_]


def refuse(network: Network, id_: str, path: Path, message: str) -> None:
    at = place(network, id_, path)
    at.problems.error(at, message)
    remove(network, id_, path)
    settle(network)


def culprit(
    network: Network, ids: Iterable[str], cause: str, judge: Callable[[Network], str]
) -> tuple[str, Path] | None:
    """Take parts away, the least first, until `judge` no longer refuses for this `cause`."""

    def rank(suspect: tuple[str, Path]) -> tuple[bool, int, int]:
        keys = (key for key in suspect[1][1:] if isinstance(key, str))
        words = (parameters.BOND[key].version1 if key in parameters.BOND else key for key in keys)
        named_at = min((cause.index(word) for word in words if word in cause), default=len(cause))
        return bool(LAST_BLAMED.fullmatch(shape(suspect[1]))), named_at, -len(suspect[1])

    trial = Network(deepcopy(network.devices))
    trial.extra = network.extra
    suspects = {
        (id_, cost(path)): None
        for id_ in ids
        # From the end, so that the list positions of the rest hold.
        for path, _ in reversed([*walk(trial.devices[id_], (trial.devices[id_]["kind"],))])
    }
    for id_, path in sorted(suspects, key=rank):
        if id_ in trial.devices:
            remove(trial, id_, path)
            if judge(trial) != cause:
                return id_, path
    return None


def settle(network: Network) -> None:
    """Leave out what is built on a device that is left out. A bond goes on with what it has."""
    devices = network.devices
    for id_, device in list(devices.items()):
        needed = [device["peer"]] if device["kind"] == VETH else model.lower_devices(device)
        lost = [other for other in needed if other in network.places and other not in devices]
        if lost and len(lost) < len(device.get("interfaces", ())):
            device["interfaces"] = [other for other in device["interfaces"] if other not in lost]
        elif lost and id_ in devices:
            refuse(network, id_, (device["kind"],), f"is left out, because {lost[0]} is")


def screen(network: Network, manager: str, refused: dict[str, str], ignored: str) -> None:
    """Report and remove what a renderer other than netplan cannot write.

    The patterns are for `SHAPE` or `SHAPE=VALUE`. Each refused one has the name of its feature.
    """
    if network.extra.pop("openvswitch", None) is not None:
        at = network.places[""]["openvswitch"]
        at.problems.error(at, f"tiny-ci cannot set up Open vSwitch with {manager}")
    rules = [*NETPLANS_OWN.items(), *refused.items(), (ignored, "")]
    for id_ in list(network.devices):
        while id_ in network.devices and (found := _first(network.devices[id_], rules)):
            path, feature = found
            if feature:
                path = path[:1] if path[1:] == ("renderer",) else path
                refuse(network, id_, path, f"tiny-ci cannot set up {feature} with {manager}")
            else:
                at = place(network, id_, path)
                subject = "" if at.key == path[-1] else f"its {_last_key(path)} "
                at.problems.notice(at, f"{subject}has no effect with {manager}")
                remove(network, id_, path)


def _first(device: model.Device, rules: list[tuple[str, str]]) -> tuple[Path, str] | None:
    for path, value in walk(device, (device["kind"],)):
        text = f"{shape(path)}={'' if isinstance(value, (dict, list)) else value}"
        for pattern, feature in rules:
            if re.fullmatch(rf"([\w-]+\.)?({pattern})(=.*)?", text):
                return path, feature
    return None


def _last_key(path: Path) -> str:
    return shape(path).removesuffix(".*").rpartition(".")[2]
