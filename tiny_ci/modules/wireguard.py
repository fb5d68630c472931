"""wireguard: bring up WireGuard tunnels with wg-quick."""

from __future__ import annotations

import re
from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError
from tiny_ci.host import services
from tiny_ci.support import provision, secret_files

FOLDER = "/etc/wireguard"
NAME = re.compile(r"[A-Za-z0-9_=+.-]{1,15}")


class Interface(NamedTuple):
    name: str
    path: str
    content: str


class Settings(NamedTuple):
    interfaces: list[Interface]
    probes: list[str]


def parse(config: Config, problems: Problems) -> Settings | None:
    given = config["wireguard"].only("interfaces", "readinessprobe")
    interfaces = []
    for item in given["interfaces"].items():
        name = item.only("name", "config_path", "content")["name"].required().word()
        if name and not NAME.fullmatch(name):
            problems.error(item["name"], "is no interface name; use up to 15 letters and digits")
        path = "/" + item["config_path"].line(f"{FOLDER}/{name}.conf").lstrip("/")
        content = item["content"].required().text()
        if item.ok:
            interfaces.append(Interface(name, path, content))
    probes = [text for item in given["readinessprobe"].items() if (text := item.text())]
    return Settings(interfaces, probes) if interfaces else None


def run(settings: Settings, context: Context) -> None:
    if not context.host.which("wg"):
        provision.manager(context).install(["wireguard-tools"])
    up = [context.attempt(one.name, _bring_up, one) for one in settings.interfaces]
    for index, probe in enumerate(settings.probes if all(up) else ()):
        context.run_script(f"readinessprobe[{index}]", probe)


def _bring_up(interface: Interface, context: Context) -> None:
    host, unit = context.host, f"wg-quick@{interface.name}.service"
    usual = f"{FOLDER}/{interface.name}.conf"  # the only place where the unit looks
    is_elsewhere = host.resolve(interface.path, follow=False) != host.resolve(usual, follow=False)
    if is_elsewhere and host.is_file(usual) and not host.link(usual):
        raise ConfigError(f"wg-quick would read {usual}", "remove it, or make it the config_path")
    host.mkdir(FOLDER, 0o700)
    changed = secret_files.write(context, interface.path, interface.content)
    if is_elsewhere:
        changed |= host.symlink(usual, interface.path)
    services.enable(host, unit)
    if changed or not services.is_active(host, unit):
        services.restart(host, unit, wait=True)
    host.require_running()  # an image's own boot has yet to bring it up
