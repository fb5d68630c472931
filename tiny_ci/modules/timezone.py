"""timezone: set the system time zone."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError
from tiny_ci.host import Host

ZONES = "/usr/share/zoneinfo"


def parse(config: Config, problems: Problems) -> str | None:
    zone = config["timezone"].word()
    if zone.startswith("/") or ".." in zone:
        problems.error(config["timezone"], "must be a zone's name, such as Europe/Paris")
        return None
    return zone or None


def run(zone: str, context: Context) -> None:
    host = context.host
    if not host.is_file(f"{ZONES}/{zone}"):
        zone = _present_name(host, zone)
    zone_file = f"{ZONES}/{zone}"
    if not host.is_file(zone_file):
        has_tzdata = context.family == "debian" and host.is_dir(f"{ZONES}/Europe")
        package = "tzdata-legacy for an old name" if has_tzdata else "tzdata"
        raise ConfigError(
            f"{zone!r} is not a time zone in this image",
            f"check the spelling, or install {package}",
        )
    if context.family == "debian" or host.exists("/etc/timezone"):
        host.write("/etc/timezone", f"{zone}\n")
    if host.link("/etc/localtime") is None and host.is_file("/etc/localtime"):
        host.write("/etc/localtime", host.read(zone_file) or b"")  # it may be a bind mount
    elif host.resolve("/etc/localtime") != zone_file:
        host.symlink("/etc/localtime", zone_file)


def _present_name(host: Host, zone: str) -> str:
    """Debian's tzdata has no files for old names such as US/Eastern, but lists their links."""
    rows = map(str.split, host.text(f"{ZONES}/tzdata.zi").splitlines())
    return next((row[1] for row in rows if row[::2] == ["L", zone]), zone)
