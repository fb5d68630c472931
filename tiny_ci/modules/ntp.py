"""ntp: give a time client its servers, and make it the one that runs."""

from __future__ import annotations

import re
from typing import NamedTuple

from tiny_ci.config import template
from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, picked, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError
from tiny_ci.host import Host, services
from tiny_ci.support import hosts_templates, time_sources

LISTS = ("pools", "servers", "peers", "allow")
BEGIN, END = "# Begin of tiny-ci's ntp settings\n", "# End of tiny-ci's ntp settings\n"
OURS = re.compile(f"{BEGIN}.*?{END}", re.DOTALL)
ANY_SOURCE = re.compile(r"(?im)^[ \t]*(?:pool|servers?|sourcedir|refclock)\s")
POOL_ZONES = "almalinux amazon arch centos debian fedora rhel rocky ubuntu"
TIMESYNCD = "systemd-timesyncd"
# The image's own templates, by client. `{}` stands for the distro.
TEMPLATES = {
    "chrony": "chrony.conf.{}.tmpl",
    TIMESYNCD: "timesyncd.conf.tmpl",
    "ntp": "ntp.conf.{}.tmpl",
    "ntpdate": "ntp.conf.{}.tmpl",
}
KEPT = "ntp.servers ntp.pools ntp.peers ntp.allow ntp.ntp_client ntp.config"


class Client(NamedTuple):
    """Of several files, units or packages, Debian's comes first and the other distros' last."""

    programs: list[str]
    files: list[str]
    units: list[str]
    packages: list[str]
    lines: dict[str, str]  # how it spells an item of each list
    base: str = ""  # for an image that has no file of its own


NTPD_LINES = {"pools": "pool {} iburst", "servers": "server {} iburst", "peers": "peer {}"}
# In the order of preference. OpenNTPD has an `ntpd` too, so it is looked for before ntp.
CLIENTS = {
    "chrony": Client(
        ["chronyd"],
        ["/etc/chrony/chrony.conf", "/etc/chrony.conf"],
        ["chrony", "chronyd"],
        ["chrony"],
        {**NTPD_LINES, "allow": "allow {}"},
        "driftfile /var/lib/chrony/drift\nmakestep 1 3\nrtcsync\n",
    ),
    TIMESYNCD: Client(
        [f"/usr/lib/systemd/{TIMESYNCD}", f"/lib/systemd/{TIMESYNCD}"],
        ["/etc/systemd/timesyncd.conf.d/cloud-init.conf"],
        [TIMESYNCD],
        [TIMESYNCD],
        {"pools": "", "servers": ""},
    ),
    "openntpd": Client(
        ["openntpd", "ntpctl"],
        ["/etc/openntpd/ntpd.conf", "/etc/ntpd.conf"],
        ["openntpd"],
        ["openntpd"],
        {"pools": "servers {}", "servers": "server {}"},
    ),
    "ntp": Client(
        ["ntpd"],
        ["/etc/ntpsec/ntp.conf", "/etc/ntp.conf"],
        ["ntpsec", "ntp", "ntpd"],
        ["ntpsec", "ntp"],
        NTPD_LINES,
        "restrict default kod nomodify noquery limited\nrestrict 127.0.0.1\nrestrict ::1\n",
    ),
    "ntpdate": Client(["ntpdate"], ["/etc/ntp.conf"], ["ntpdate"], ["ntpdate"], NTPD_LINES),
}


class Settings(NamedTuple):
    client: str  # empty: whichever is installed
    lists: dict[str, list[str]]
    confpath: str
    check_exe: str
    service_name: str
    packages: list[str]
    template: str


def parse(config: Config, problems: Problems) -> Settings | None:
    given = config["ntp"]
    if "ntp" not in config or given.as_flag is False:
        return None
    if given.as_flag:
        given = Config({}, problems, config, "ntp")
    given.only("enabled", "ntp_client", "config", *LISTS)
    own = given["config"].only(*Settings._fields[2:])
    names = (given["ntp_client"].word(), config["system_info"]["ntp_client"].word())
    settings = Settings(
        next((name for name in names if name not in ("", "auto")), ""),
        {key: given[key].words() for key in LISTS},
        own["confpath"].line(),
        own["check_exe"].word(),
        own["service_name"].word(),
        own["packages"].words(),
        own["template"].text(),
    )
    is_described = settings.confpath and settings.service_name and settings.template
    if settings.client not in ("", *CLIENTS) and not is_described:
        hint = "or give config a confpath, a service_name and a template"
        problems.error(given["ntp_client"], f"must be auto or one of {', '.join(CLIENTS)}, {hint}")
    return settings if given["enabled"].flag(True) and given.ok else None


def merge(given: Layer, stored: Layer) -> Layer:
    """The stored sub-keys are kept, because the whole file is written again."""
    return stack(given, picked(stored, KEPT))


def waits(settings: Settings, context: Context) -> bool:
    """Only to install the client."""
    return not _is_installed(context.host, _client(settings, context.host)[1])


def run(settings: Settings, context: Context) -> None:
    host = context.host
    name, client = _client(settings, host)
    usual = 0 if context.family == "debian" else -1
    if not _is_installed(host, client) and (settings.packages or client.packages):
        from tiny_ci.support import provision

        provision.manager(context).install(settings.packages or [client.packages[usual]])
    path = next(filter(host.is_file, client.files), client.files[usual])
    old = host.text(path)
    new = _text(settings, name, old, context)
    if old and old != new and BEGIN not in old and name != TIMESYNCD:
        time_sources.keep_original(host, path)
    changed = host.write(path, new)
    if _has_sources(settings) and not settings.template:
        changed |= time_sources.silence_included(context, new)
    installed = (unit for unit in client.units if services.is_installed(host, unit))
    unit = next(installed, client.units[usual])
    services.enable(host, unit)  # first: if this fails, the clock keeps the daemon that it has
    _retire_rivals(host, name, unit)
    (services.restart if changed else services.start)(host, unit)


def _is_installed(host: Host, client: Client) -> bool:
    return any(map(host.which, client.programs))


def _client(settings: Settings, host: Host) -> tuple[str, Client]:
    installed = (name for name, client in CLIENTS.items() if _is_installed(host, client))
    name = settings.client or next(installed, "chrony")
    client = CLIENTS.get(name) or Client([name], [], [], [], {})
    return name, client._replace(
        programs=[settings.check_exe] if settings.check_exe else client.programs,
        files=[settings.confpath] if settings.confpath else client.files,
        units=[settings.service_name] if settings.service_name else client.units,
    )


def _default_pools(context: Context) -> list[str]:
    zone = f"{context.distro}." if context.distro in POOL_ZONES.split() else ""
    zone = "opensuse." if context.family == "suse" else zone
    return [f"{number}.{zone}pool.ntp.org" for number in range(4)]


def _has_sources(settings: Settings) -> bool:
    return bool(settings.lists["pools"] or settings.lists["servers"])


def _filled(text: str, name: str, settings: Settings, context: Context) -> str:
    lists = settings.lists
    if not _has_sources(settings):
        lists = {**lists, "pools": _default_pools(context)}
    joined = {key: " ".join(items) for key, items in lists.items()}
    return template.fill(text, lists if template.is_jinja(text) else joined, name)


def _from_images_template(settings: Settings, name: str, context: Context) -> str:
    """Empty if there is none that can be used."""
    folder = context.config["system_info"]["paths"]["templates_dir"].line(hosts_templates.FOLDER)
    distros = (context.distro, context.family.replace("redhat", "rhel"))
    for distro in distros if name in TEMPLATES else ():
        path = f"{folder.rstrip('/')}/{TEMPLATES[name].format(distro)}"
        if text := context.host.text(path):
            try:
                return _filled(text, path, settings, context)
            except ConfigError as error:
                context.notice(f"the servers are set without the image's template: {error}")
                break
    return ""


def _text(settings: Settings, name: str, old: str, context: Context) -> str:
    if settings.template:
        return _filled(settings.template, "ntp.config.template", settings, context)
    if text := _from_images_template(settings, name, context):
        return time_sources.without_offered(text) if _has_sources(settings) else text
    lists, rest = settings.lists, OURS.sub("", old)
    if _has_sources(settings):
        rest = time_sources.silenced(rest)
    elif not ANY_SOURCE.search(rest):
        lists = {**lists, "pools": _default_pools(context)}
    client = CLIENTS[name]
    for key in LISTS:
        if lists[key] and key not in client.lines:
            context.notice(f"{name} has no use for {key}; set 'ntp_client: chrony'")
    if name == TIMESYNCD:
        reset = "NTP=\n" if time_sources.timesyncd_has_others(context.host, client.files[0]) else ""
        return f"[Time]\n{reset}NTP={' '.join([*lists['servers'], *lists['pools']])}\n"
    lines = [form.format(item) + "\n" for key, form in client.lines.items() for item in lists[key]]
    rest = rest.removesuffix("\n") + "\n" if rest else client.base
    return rest + "".join([BEGIN, *lines, END]) if lines else rest


def _retire_rivals(host: Host, name: str, unit: str) -> None:
    """Two daemons would fight over the clock. ntpdate is no daemon."""
    daemons = [other for other in CLIENTS if other != "ntpdate"]
    for other in daemons if name in daemons else ():
        for rival in CLIENTS[other].units if other != name else ():
            is_ours = services.full_name(rival) == services.full_name(unit)
            if not is_ours and services.disable(host, rival):
                services.cancel(host, rival)
