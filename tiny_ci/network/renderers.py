"""Which renderer the image uses, and putting a network's files in place with it."""

from __future__ import annotations

import importlib
from typing import Any

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.errors import Failure
from tiny_ci.host import Host, services
from tiny_ci.host.accounts import user_db
from tiny_ci.network import generated, wifi
from tiny_ci.network.model import Changed, File, Network

NETPLAN, MANAGER, NETWORKD, ENI = "netplan", "network-manager", "networkd", "eni"
FILES = {NETPLAN: "netplan", MANAGER: "keyfiles", NETWORKD: "networkd", ENI: "ifupdown"}
# Buildroot's name for ifupdown's service is Red Hat's for another manager.
SERVICES = {
    MANAGER: ("NetworkManager.service",),
    NETWORKD: ("systemd-networkd.service",),
    ENI: ("networking.service", "network.service"),
}
MANAGERS = ("dhcpcd", "connman", "wicked", *(unit for own in SERVICES.values() for unit in own))
WITH_OUR_SUPPLICANT = (NETWORKD, ENI)


def load(name: str) -> Any:
    return importlib.import_module(f"tiny_ci.network.{FILES[name]}")


def choose(host: Host, config: Config) -> tuple[str, bool]:
    """The renderer, if there is one, and whether the image has put it to use."""
    listed = config["system_info"]["network"]["renderers"].words()
    names = [name for name in listed if name in FILES] or list(FILES)
    for name in names:
        if host.which("netplan") if name == NETPLAN else is_on(host, name):
            return name, True
    if any(services.is_enabled(host, other) for other in MANAGERS):
        return "", False  # a second manager would fight it for the devices
    idle = (name for name in (NETWORKD, MANAGER, ENI) if name in names)
    return next((name for name in idle if _unit(host, name)), ""), False


def ignored_settings(image: dict[str, Any]) -> Problems:
    problems = Problems()
    for key, value in Config(image, problems)["system_info"]["network"].pairs():
        if key != "renderers":
            problems.notice(value, "is ignored: the renderer's own manager brings the network up")
        elif others := [name for name in value.words() if name not in FILES]:
            problems.notice(value, f"tiny-ci has no renderer for {', '.join(others)}")
    return problems


def is_started(host: Host, unit: str) -> bool:
    """Whether this boot starts it, be that by the vendor's choice or the administrator's."""
    wanters = (f"/usr/lib/systemd/system/{name}.target.wants" for name in ("multi-user", "sysinit"))
    links = (*(f"{folder}/{unit}" for folder in wanters), f"/run/systemd/units/invocation:{unit}")
    return any(map(host.link, links)) or services.is_enabled(host, unit)


def _unit(host: Host, name: str) -> str:
    """The manager's service, if the image can run it."""
    if name == ENI and not (host.which("ifup") and host.is_dir("/etc/network")):
        return ""
    return next((unit for unit in SERVICES[name] if services.is_usable(host, unit)), "")


def is_on(host: Host, name: str) -> bool:
    unit = _unit(host, name)
    return bool(unit) and is_started(host, unit)


def turn_on(host: Host, name: str) -> None:
    unit = _unit(host, name)
    link = f"{generated.UNITS}/multi-user.target.wants/{unit}"
    host.symlink(link, f"/usr/lib/systemd/system/{unit}")
    if services.is_booted(host):
        services.start(host, unit)


def render(name: str, network: Network) -> dict[str, File]:
    return {**load(name).render(network), **wifi.country_file(network)}


def stale(host: Host, name: str, network: Network, files: dict[str, File]) -> list[str]:
    links = wifi.supplicant_links(network) if name in WITH_OUR_SUPPLICANT else {}
    return [path for path in generated.present(host) if path not in files and path not in links]


def write(host: Host, path: str, file: File) -> bool:
    group = None if file.group == "root" else user_db.group_id(host, file.group)
    return host.write(path, file.text, file.mode, (-1, -1 if group is None else group))


def install(host: Host, name: str, files: dict[str, File], old: list[str]) -> Changed:
    """Write `files`, remove the `old`, and return what changed. If that fails, go back."""
    before = {path: host.read(path) for path in (*files, *old)}
    infos = {path: info for path in before if (info := host.stat(path))}
    set_aside: Changed = {}
    try:
        changed = [path for path, file in files.items() if write(host, path, file)]
        changed += [path for path in old if host.remove(path)]
        if name == NETPLAN and changed:
            load(name).generate(host)
        elif name == ENI:
            load(name).include_our_folder(host)
            set_aside = load(name).set_aside(host)
    except (Failure, OSError):
        for path, content in before.items():
            if content is None:
                host.remove(path)
            elif not path.startswith(generated.UNITS):
                host.write(path, content, infos[path].st_mode & 0o777, (-1, infos[path].st_gid))
        if name == NETPLAN:  # a refusal has removed what it had made of the old files
            load(name).generate(host)
        raise
    return {**set_aside, **{path: before[path] for path in changed}}
