"""rsyslog: write rsyslog's rules, and where it forwards to."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from tiny_ci import table
from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, picked, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.host import services

KEYS = (
    "configs", "remotes", "config_dir", "config_filename", "service_reload_command",
    "install_rsyslog", "check_exe", "packages",
)  # fmt: skip
REMOTE = re.compile(
    r"(?:(?P<selector>[^@#\s][^#]*?)\s+)?(?P<protocol>@{0,2})"
    r"(?P<target>(?:\([\w,]+\))?(?:\[[\w:.%]+\]|[\w.-]+)(?::(?P<port>\d{1,5}))?(?:;\w+)?)"
    r"\s*(?:#.*)?"
)
KEPT = "rsyslog_dir rsyslog_filename rsyslog.remotes rsyslog.config_dir rsyslog.config_filename"


class Settings(NamedTuple):
    files: dict[str, str]
    reload_command: list[str]
    program: str
    packages: list[str]  # to install if the program is missing


def parse(config: Config, problems: Problems) -> Settings | None:
    given = config["rsyslog"]
    configs = given
    if given.is_list:
        problems.notice(given, "as a list is an old spelling; put the list under 'configs'")
        given = Config({}, problems, config, "rsyslog")
    else:
        configs = given.only(*KEYS)["configs"]
    folder = given["config_dir"].line() or config["rsyslog_dir"].line("/etc/rsyslog.d")
    default = given["config_filename"].line() or config["rsyslog_filename"].line()
    files: dict[str, str] = {}
    for name, text in (*_configs(configs), *_remotes(given["remotes"])):
        path = os.path.join("/", folder, name or default or "20-cloud-config.conf")
        files[path] = files.get(path, "") + text.removesuffix("\n") + "\n"
    command, packages = given["service_reload_command"], given["packages"].words() or ["rsyslog"]
    settings = Settings(
        files,
        [] if command.value == "auto" else command.argv(),
        given["check_exe"].word("rsyslogd"),
        packages if given["install_rsyslog"].flag() else [],
    )
    return settings if files or settings.packages else None


def merge(given: Layer, stored: Layer) -> Layer:
    """The stored sub-keys are kept, because the whole file is written again."""
    return stack(given, picked(stored, KEPT)) if "rsyslog" in given else given


def waits(settings: Settings, context: Context) -> bool:
    return bool(settings.reload_command) or _must_install(settings, context)


def run(settings: Settings, context: Context) -> None:
    host = context.host
    with host.watching() as changes:
        for wanted in settings.files.items():
            context.attempt(wanted[0], lambda file, _: host.write(*file), wanted)
    if _must_install(settings, context):
        from tiny_ci.support import provision

        context.require(table.SERVICES)
        provision.manager(context).install(settings.packages)
        services.enable(host, "rsyslog")
        services.start(host, "rsyslog")
    elif not host.which(settings.program):
        context.notice(f"{settings.program} is not installed; set install_rsyslog to install it")
    if changes and settings.reload_command:
        context.run_command("service_reload_command", settings.reload_command)
    elif changes and services.is_active(host, "rsyslog"):
        services.restart(host, "rsyslog")  # a reload only makes it reopen its logs


def _must_install(settings: Settings, context: Context) -> bool:
    return bool(settings.packages) and not context.host.which(settings.program)


def _configs(configs: Config) -> list[tuple[str, str]]:
    found = []
    for item in configs.items():
        if item.is_mapping:
            item.only("filename", "content")
            entry = item["filename"].line(), item["content"].required().text()
        else:
            entry = "", item.text()
        if item.ok and item.given:
            found.append(entry)
    return found


def _remotes(remotes: Config) -> list[tuple[str, str]]:
    lines = []
    for name, item in remotes.pairs():
        spec = item.line()
        found = REMOTE.fullmatch(spec)
        if found and int(found["port"] or 0) < 1 << 16:
            rule = f"{found['selector'] or '*.*'} {found['protocol'] or '@'}{found['target']}"
            label = re.sub(r"[^\w .-]", "_", name)
            lines.append(("", f"{rule} # {label}"))
        elif spec:
            hint = "write '[selector] [@|@@]host[:port]', with an IPv6 address in brackets"
            remotes.problems.warn(item, f"is no remote, so it is ignored; {hint}")
    return lines
