"""resolv_conf: write /etc/resolv.conf."""

from __future__ import annotations

import ipaddress
from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, picked, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.host import services

FILE = "/etc/resolv.conf"
HEADER = "# Written by tiny-ci, because manage_resolv_conf is set."
NETWORK_MANAGER_DROP_IN = "/etc/NetworkManager/conf.d/99-cloud-init-resolv-conf.conf"
KEPT = (
    "manage_resolv_conf resolv_conf.nameservers resolv_conf.searchdomains resolv_conf.domain "
    "resolv_conf.options resolv_conf.sortlist"
)


class Settings(NamedTuple):
    nameservers: list[str]
    other_lines: list[str]


def parse(config: Config, problems: Problems) -> Settings | None:
    given, manage = config["resolv_conf"], config["manage_resolv_conf"]
    if not manage.flag():
        if given.given and not manage.given:
            problems.notice(given, "has no effect without 'manage_resolv_conf: true'")
        return None
    if not given.given:
        problems.warn(manage, "has no effect; add resolv_conf")
        return None
    given.only("nameservers", "searchdomains", "domain", "sortlist", "options")
    fields = {
        "domain": given["domain"].word(),
        "search": " ".join(given["searchdomains"].words()),  # of these two, the last one counts
        "sortlist": " ".join(given["sortlist"].words()),
        "options": " ".join(_options(given["options"])),
    }
    lines = [f"{keyword} {text}" for keyword, text in fields.items() if text]
    settings = Settings(_addresses(given["nameservers"]), lines)
    return settings if given.ok else None


def merge(given: Layer, stored: Layer) -> Layer:
    """The stored sub-keys are kept, because the whole file is written again."""
    return stack(given, picked(stored, KEPT))


def run(settings: Settings, context: Context) -> None:
    host = context.host
    servers = [f"nameserver {address}" for address in settings.nameservers] or [
        line for line in host.text(FILE).splitlines() if line.startswith("nameserver")
    ]
    if not servers:
        context.notice(f"{FILE} names no server, so only 127.0.0.1 is asked; add nameservers")
    if services.is_installed(host, "NetworkManager") and host.write(
        NETWORK_MANAGER_DROP_IN, "[main]\nrc-manager=unmanaged\n"
    ):
        services.reload(host, "NetworkManager")
    # A link leads to a file that a resolver will soon rewrite.
    host.write(FILE, "\n".join([HEADER, *servers, *settings.other_lines, ""]), 0o644, follow=False)


def _addresses(given: Config) -> list[str]:
    addresses = given.words()
    try:
        for address in addresses:
            ipaddress.ip_address(address)
    except ValueError:
        given.problems.error(given, "must be IP addresses")
    return addresses


def _options(given: Config) -> list[str]:
    if not given.is_mapping:
        return given.words()
    options = []
    for key, value in given.pairs():
        name, meaning = Config(key, given.problems, given, key).word(), value.plain()
        if meaning is not False:
            options.append(name if meaning is True or meaning is None else f"{name}:{value.word()}")
    return sorted(options)
