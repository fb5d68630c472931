"""The machine's name, as the config and the datasource give it."""

from __future__ import annotations

from typing import NamedTuple

from tiny_ci.config.text import first_fqdn
from tiny_ci.config.values import Config
from tiny_ci.errors import ConfigError
from tiny_ci.host import Host
from tiny_ci.record import Record

FILE = "/etc/hostname"
RULE = "use letters, digits, dots and dashes, and start with a letter or digit"


class Given(NamedTuple):
    hostname: str = ""
    fqdn: str = ""


def read(config: Config) -> Given:
    given = Given(_name(config["hostname"]), _name(config["fqdn"]))
    is_complete = not given.fqdn and config["hostname"].text().strip().endswith(".")
    return Given(fqdn=given.hostname) if is_complete else given


def names(given: Given, record: Record) -> tuple[str, str]:
    """The short name and the FQDN; both empty if nothing names the machine."""
    if given.fqdn:
        return given.hostname or given.fqdn.partition(".")[0], given.fqdn
    if "." in given.hostname:
        return given.hostname.partition(".")[0], given.hostname
    offered = record.hostname.rstrip(".").removesuffix(".localdomain")
    if offered.count(".") == 3 and offered.replace(".", "").isdigit():
        offered = "ip-" + offered.replace(".", "-")
    if offered and not is_name(offered):
        if not given.hostname:
            raise ConfigError("the datasource's local-hostname is no host name", RULE)
        offered = ""
    return given.hostname or offered.partition(".")[0], offered or given.hostname


def stored_name(host: Host) -> str:
    lines = (line.strip() for line in host.text(FILE).splitlines())
    return next((line for line in lines if line and not line.startswith("#")), "")


def is_name(name: str) -> bool:
    return name[:1].isalnum() and name.isascii() and all(c.isalnum() or c in "._-" for c in name)


def _name(value: Config) -> str:
    name = first_fqdn(value.text().strip()).rstrip(".")
    if name and not is_name(name):
        value.problems.error(value, f"is no host name; {RULE}")
        return ""
    return name
