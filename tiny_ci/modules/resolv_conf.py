"""resolv_conf: write /etc/resolv.conf."""

from __future__ import annotations

import ipaddress
from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, picked, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError
from tiny_ci.host import services

FILE = "/etc/resolv.conf"
HEADER = "# Written by tiny-ci, because manage_resolv_conf is set."
NETWORK_MANAGER_DROP_IN = "/etc/NetworkManager/conf.d/99-cloud-init-resolv-conf.conf"
RESOLVED = "systemd-resolved"
RESOLVED_DROP_IN = "/etc/systemd/resolved.conf.d/cloud-init.conf"
RESOLVED_FILES = (
    "/run/systemd/resolve/stub-resolv.conf",
    "/run/systemd/resolve/resolv.conf",
    "/usr/lib/systemd/resolv.conf",
    "/lib/systemd/resolv.conf",
)
KEPT = (
    "manage_resolv_conf resolv_conf.nameservers resolv_conf.searchdomains resolv_conf.domain "
    "resolv_conf.options resolv_conf.sortlist"
)


class Settings(NamedTuple):
    nameservers: list[str]
    others: dict[str, str]  # by their keywords in the file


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
    others = {keyword: text for keyword, text in fields.items() if text}
    settings = Settings(_addresses(given["nameservers"]), others)
    return settings if given.ok else None


def merge(given: Layer, stored: Layer) -> Layer:
    """The stored sub-keys are kept, because the whole file is written again."""
    return stack(given, picked(stored, KEPT)) if "resolv_conf" in given else given


def run(settings: Settings, context: Context) -> None:
    host = context.host
    if host.resolve(FILE) in RESOLVED_FILES:
        _tell_resolved(settings, context)
        return
    servers = [f"nameserver {address}" for address in settings.nameservers] or [
        line for line in host.text(FILE).splitlines() if line.startswith("nameserver")
    ]
    has_manager = services.is_installed(host, "NetworkManager")
    if not servers and (has_manager or host.link(FILE)):
        raise ConfigError(f"{FILE} would never name a server, so it is kept", "add nameservers")
    if not servers:
        context.notice(f"{FILE} names no server, so only 127.0.0.1 is asked; add nameservers")
    if has_manager and host.write(NETWORK_MANAGER_DROP_IN, "[main]\nrc-manager=unmanaged\n"):
        services.reload(host, "NetworkManager")
    others = [f"{keyword} {text}" for keyword, text in settings.others.items()]
    # A link leads to a file that a resolver will soon rewrite.
    host.write(FILE, "\n".join([HEADER, *servers, *others, ""]), 0o644, follow=False)


def _tell_resolved(settings: Settings, context: Context) -> None:
    host, others = context.host, settings.others
    lines, domains = [HEADER, "[Resolve]"], others.get("search", others.get("domain", "")).split()
    if settings.nameservers:
        lines += ["DNS=", f"DNS={' '.join(settings.nameservers)}"]  # the first empties the list
        domains.append("~.")  # or else the servers from DHCP would be asked as well
    if domains:
        lines.append(f"Domains={' '.join(domains)}")
    for keyword in sorted(others.keys() & {"options", "sortlist"}):
        context.notice(f"{RESOLVED} keeps {FILE}, and has no use for {keyword}")
    changed = host.write(RESOLVED_DROP_IN, "\n".join([*lines, ""]))
    if not services.is_installed(host, RESOLVED):
        context.notice(f"{FILE} is a link to a file of {RESOLVED}; install that")
    elif changed and services.is_booted(host):  # it starts early, and may be running already
        restart = ["systemctl", "try-restart", "--no-block", RESOLVED]
        host.run(restart, change=("service", RESOLVED, "restart"))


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
