"""timezone: set the system time zone."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError


def parse(config: Config, problems: Problems) -> str | None:
    zone = config["timezone"].word()
    if zone.startswith("/") or ".." in zone:
        problems.error(config["timezone"], "must be a zone's name, such as Europe/Paris")
        return None
    return zone or None


def run(zone: str, context: Context) -> None:
    host = context.host
    zone_file = f"/usr/share/zoneinfo/{zone}"
    if not host.is_file(zone_file):
        raise ConfigError(
            f"{zone!r} is not a time zone in this image", "check the spelling, or install tzdata"
        )
    if context.family == "debian" or host.exists("/etc/timezone"):
        host.write("/etc/timezone", f"{zone}\n")
    if host.link("/etc/localtime") is None and host.is_file("/etc/localtime"):
        host.write("/etc/localtime", host.read(zone_file) or b"")  # it may be a bind mount
    elif host.resolve("/etc/localtime") != zone_file:
        host.symlink("/etc/localtime", zone_file)
