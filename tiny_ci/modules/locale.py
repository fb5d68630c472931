"""locale: set the system's language, and generate it where the distro ships only sources."""

from __future__ import annotations

import re
from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, picked, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError, Failure
from tiny_ci.host import Host
from tiny_ci.support import variables

NAME = re.compile(r"\w[\w.@-]*", re.ASCII)
BUILT_IN = ("C", "POSIX", "C.utf8")
SUPPORTED, CHOSEN = "/usr/share/i18n/SUPPORTED", "/etc/locale.gen"
GENERATORS = {"debian": ["locale-gen", "--keep-existing"], "arch": ["locale-gen"]}


class Settings(NamedTuple):
    name: str
    file: str


def parse(config: Config, problems: Problems) -> Settings | None:
    given, file = config["locale"], config["locale_configfile"].line()
    name = given.line() if given.as_flag is None else ""
    if name and not NAME.fullmatch(name):
        problems.error(given, "must be a locale's name, such as en_US.UTF-8")
    return Settings(name, file) if name and given.ok else None


def merge(given: Layer, stored: Layer) -> Layer:
    return stack(given, picked(stored, "locale_configfile"))


def waits(settings: Settings, context: Context) -> bool:
    """Only to install Debian's locale sources."""
    lacks_sources = context.family == "debian" and not context.host.exists(SUPPORTED)
    return lacks_sources and not _is_available(context.host, settings.name)


def run(settings: Settings, context: Context) -> None:
    host, name = context.host, settings.name
    if not _is_available(host, name):
        if context.family in GENERATORS:
            _generate(name, context)
        elif host.running and host.which("locale"):
            context.notice(f"{name} is not in this image; install its language pack")
    usual = "/etc/default/locale" if context.family == "debian" else "/etc/locale.conf"
    variables.assign(host, settings.file or usual, {"LANG": name})


def _normal(name: str) -> str:
    """As glibc has it: en_US.UTF-8 is en_US.utf8."""
    return re.sub(r"(?<=\.)[^@]+", lambda charset: re.sub(r"\W", "", charset[0]).lower(), name)


def _is_available(host: Host, name: str) -> bool:
    if _normal(name) in BUILT_IN:
        return True
    can_ask = host.running and host.which("locale")
    return bool(can_ask) and _normal(name) in map(_normal, host.query(["locale", "-a"]).out.split())


def _generate(name: str, context: Context) -> None:
    host = context.host
    if context.family == "debian" and not host.exists(SUPPORTED):
        from tiny_ci.support import provision

        provision.manager(context).install(["locales"])
        if not host.live:
            return
    entry, lines = _entry(host, name), host.text(CHOSEN).splitlines()
    if entry not in map(str.split, lines):
        offered = [at for at, line in enumerate(lines) if line.lstrip("#").split() == entry]
        at = offered[-1] if offered else len(lines)
        lines[at : at + 1] = [" ".join(entry)]
        host.write(CHOSEN, "\n".join([*lines, ""]))
    # locale-gen exits with 0 even when localedef fails.
    if host.run(GENERATORS[context.family]) and not _is_available(host, name):
        raise Failure(f"locale-gen did not make {name}", "check that the image keeps its sources")


def _entry(host: Host, name: str) -> list[str]:
    """The locale's name and character set, as locale.gen wants them."""
    rows = [row for line in host.text(SUPPORTED).splitlines() if len(row := line.split()) == 2]
    for row in rows:
        language, at, modifier = row[0].partition("@")
        if _normal(name) in (_normal(row[0]), _normal(f"{language}.{row[1]}{at}{modifier}")):
            return row
    raise ConfigError(f"{name!r} is not a locale", f"choose one from {SUPPORTED}")
