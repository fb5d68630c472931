"""One file for netplan, which hands it on to systemd-networkd or NetworkManager."""

from __future__ import annotations

import os
import re
import tempfile
from copy import deepcopy
from typing import Any

from tiny_ci.config import document
from tiny_ci.config.problems import ERROR, WARNING, Problems
from tiny_ci.config.values import Config
from tiny_ci.errors import ConfigError
from tiny_ci.host import Host, services
from tiny_ci.network import generated, mistakes, model, networkd, parameters, v2, wifi
from tiny_ci.network.model import Changed, File, Network

FILE = "/etc/netplan/50-cloud-init.yaml"
FALLBACK_FILE = "/etc/netplan/51-cloud-init-fallback.yaml"
FOLDERS = ("/lib/netplan", "/etc/netplan", "/run/netplan")
GENERATORS = ("/usr/libexec/netplan/generate", "/lib/netplan/generate")
Verdict = tuple[int, str]  # the line that netplan names, or 0, and its cause


def hand_on(network: Network, host: Host, text: str, first_problem: int) -> bool:
    """Whether a version 2 document goes to netplan as typed. If so, netplan's checks count."""
    config = network.places[""]
    data, problems = v2.as_typed(config), config.problems
    for id_, device in _with_present_names(host, network).items():
        data[device["kind"]][id_]["match"], text = {"name": device["present-name"]}, ""
    for id_, place in network.places.items():
        if id_ and (trap := _trap(network, id_)):
            problems.notice(place, f"is rewritten for netplan, since {trap}")
            return False
    typed = generated.HEADER + _wrapped(text, config.value, data)
    if not _generator():
        ours = problems.found[first_problem:]
        problems.found[first_problem:] = [(WARNING, *p[1:]) for p in ours if p[0] == ERROR]
    elif verdict := _judge(host, typed):
        problems.notice(config, f"is rewritten, since netplan refuses it as typed: {verdict[1]}")
        return False
    else:
        del problems.found[first_problem:]
    network.typed = typed
    return True


def _trap(network: Network, id_: str) -> str:
    """What netplan takes without a word, though it leaves the machine unreachable or exposed."""
    ours = network.devices.get(id_, {}).get("access-points", {})
    typed = Config(network.places[id_].value, Problems())["access-points"]
    if any(ssid not in typed for ssid in ours):
        return "a Wi-Fi network's name is typed as escaped bytes"
    for ssid, point in typed.pairs():
        is_secured = point["password"].text() or point["auth"]["key-management"].text()
        is_empty = "" in (point["password"].value, point["auth"]["password"].value)
        if ssid not in ours and (is_empty or not is_secured or not _generator()):
            return "a Wi-Fi network has a mistake that could weaken its security"
        if not is_secured and {"auth", "password"} & set(ours[ssid]):
            return "netplan would leave a Wi-Fi network open in spite of its `auth`"
    if id_ in network.distant:
        return "its gateway is outside its subnets, and so needs on-link"
    return ""


def _wrapped(text: str, value: Any, data: Any) -> str:
    """The text under `network:`. If its layout does not allow that, the same values."""
    # Other YAML readers take a MAC address that has no letters for a number.
    text = re.sub(r"(?<=: )\d\d(:\d\d){5}(?=[\s,}])", r'"\g<0>"', text)
    indented = re.sub(r"(?m)^(?=.)", "  ", re.sub(r"(?m)^---\s*$", "", text))
    for candidate in (text, f"network:\n{indented}"):
        try:
            if document.load(candidate, "") == {"network": value}:
                return candidate
        except ConfigError:
            continue
    return document.dump({"network": data})


def _with_present_names(host: Host, network: Network) -> dict[str, model.Device]:
    networkd.note_present_names(host, network, network.devices)
    return {id_: device for id_, device in network.devices.items() if "present-name" in device}


def adapt(network: Network, host: Host) -> None:
    """Leave out what netplan refuses, one thing at a time, until it takes the rest."""
    _with_present_names(host, network)
    for id_ in wifi.devices(network):
        _pass_on_raw_names(network, id_, host)
    for id_, device in network.devices.items():
        for key in sorted(set(device.get("parameters", ())) & set(parameters.NOT_NETPLANS)):
            network.places[id_].problems.notice(network.places[id_], f"netplan has no {key}")
            del device["parameters"][key]
    while _generator() and (verdict := _judge(host, _text(network))):
        line, cause = verdict
        message = f"netplan refuses it: {cause}"
        id_, path = _at_line(network, line) or _by_trial(network, host, cause) or ("", ())
        if id_:
            mistakes.refuse(network, id_, path, message)
            continue
        config, key = network.places[""], str(path[0]) if path else ""
        config.problems.error(config[key] if key else config, message)
        if key:
            del network.extra[key]
        else:
            network.devices, network.extra = {}, {}
            return


def _pass_on_raw_names(network: Network, id_: str, host: Host) -> None:
    """netplan takes a Wi-Fi name only as UTF-8, but hands any setting on to NetworkManager."""
    device, at = network.devices[id_], network.places[id_]
    for ssid in list(filter(wifi.is_raw, device["access-points"])):
        point = device["access-points"].pop(ssid)
        chosen = re.findall(r"(?m)^\s*renderer:\W*(\w+)", "\n".join(other_files(host).values()))
        own = device.get("renderer") or network.extra.get("renderer")
        if (own or "".join(chosen[-1:])) == "NetworkManager":
            settings = point.setdefault("networkmanager", {}).setdefault("passthrough", {})
            settings["wifi.ssid"] = wifi.byte_list(ssid)
            device["access-points"][re.sub(r"\W", "_", ssid, flags=re.ASCII)] = point
        else:
            at.problems.notice(at, "netplan can seek a Wi-Fi network only by a name in UTF-8")


def _at_line(network: Network, line: int) -> tuple[str, mistakes.Path] | None:
    """The device and field that are on a line of our file; with no device, a top-level key."""
    lines = document.load_with_lines(_text(network), "")[1]
    on_line = (path for path, number in lines.items() if number == line and None not in path)
    found: Any = max(on_line, key=len, default=())
    if len(found) > 1 and found[1] in network.extra:
        return "", found[1:2]
    if len(found) < 3 or found[2] not in network.devices:
        return None
    path = (found[1], *found[3:])
    known = {one for one, _ in mistakes.walk(network.devices[found[2]], path[:1])}
    while len(path) > 1 and path not in known:
        path = path[:-1]
    return found[2], path


def _by_trial(network: Network, host: Host, cause: str) -> tuple[str, mistakes.Path] | None:
    """Some refusals name no line."""
    ids = [id_ for id_ in network.devices if id_ in re.split(r":? ", cause)] or network.devices
    return mistakes.culprit(network, ids, cause, lambda n: (_judge(host, _text(n)) or (0, ""))[1])


def _generator() -> str:
    return next((path for path in GENERATORS if os.access(path, os.X_OK)), "")


def other_files(host: Host) -> dict[str, str]:
    paths = (f"{folder}/{name}" for folder in FOLDERS for name in host.names(folder))
    theirs = (path for path in paths if path not in (FILE, FALLBACK_FILE))
    return {path: host.text(path) for path in theirs if path.endswith(".yaml")}


def _judge(host: Host, text: str) -> Verdict | None:
    """What netplan's generator has against our file, beside the image's own, in a scratch root."""
    others = other_files(host)
    with tempfile.TemporaryDirectory(dir="/run" if host.live else None) as root:
        scratch = Host(root)
        for path, content in {**others, FILE: text}.items():
            scratch.write(path, content, 0o600)
        # Unless systemd seems to be offline, the generator starts services during a boot.
        argv = [_generator(), "--root-dir", root]
        result = host.tool(argv, env={"SYSTEMD_OFFLINE": "1"}, timeout=60)
    if not result.code or any(re.search(rf"{re.escape(p)}:\d", result.err) for p in others):
        return None
    line = re.search(rf"{FILE}:(\d+):", result.err)
    return int(line[1]) if line else 0, _cause(result.err)


def _cause(said: str) -> str:
    """netplan's message, without the values that it quotes, which could be secrets."""
    found = re.search(r"(?:Error in network definition|Invalid YAML|ERROR): (.*)", said)
    return re.sub(" '.*'", "", found[1]) if found else "it gives no cause"


def _text(network: Network) -> str:
    top: dict[str, Any] = {**network.extra, "version": 2}
    for id_, device in deepcopy(network.devices).items():
        if device.get("dhcp4") and device.get("dhcp6"):  # netplan refuses two sets that differ
            both = {**device.get("dhcp6-overrides", {}), **device.get("dhcp4-overrides", {})}
            if both:
                device.update({"dhcp4-overrides": both, "dhcp6-overrides": dict(both)})
        if options := device.get("address-options"):
            given = device.get("addresses", ())
            device["addresses"] = [{a: options[a]} if options.get(a) else a for a in given]
        if "present-name" in device:
            device["match"] = {"name": device["present-name"]}
        own = {key: value for key, value in device.items() if key not in model.OWN_KEYS}
        top.setdefault(device["kind"], {})[id_] = own
    return generated.HEADER + document.dump({"network": top})


def render(network: Network) -> dict[str, File]:
    path = FALLBACK_FILE if model.FALLBACK_ID in network.devices else FILE
    return {path: File(network.typed or _text(network), 0o600)}


def generate(host: Host) -> None:
    """netplan's generator ran before our file was there. This also starts what it needs."""
    if not services.is_booted(host):
        return
    result = host.run(["netplan", "generate"], ok=range(256), timeout=60)
    if result and result.code:
        raise ConfigError(f"netplan refuses the config: {_cause(result.err)}")


def activate(host: Host, network: Network, changed: Changed) -> None:
    if host.early or not services.is_booted(host):
        return
    if host.exists("/run/udev/control"):
        host.run(["netplan", "apply"], timeout=60)
    else:  # in a container without udev, `netplan apply` fails
        networkd.activate(host, network, changed)
        services.reload(host, "NetworkManager.service")
