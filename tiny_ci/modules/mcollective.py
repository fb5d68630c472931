"""mcollective: install, set up and start MCollective."""

from __future__ import annotations

from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.support import ini, provision, secret_files

FILE = "/etc/mcollective/server.cfg"
SECRET_KEYS = ("password", "psk")
CERTIFICATES = {"public-cert": "public", "private-cert": "private"}


class Settings(NamedTuple):
    conf: dict[str, dict[str, str]]
    certificates: list[tuple[str, str, str]]  # kind, path and text


def parse(config: Config, problems: Problems) -> Settings | None:
    given = config["mcollective"].only("conf")
    top: dict[str, str] = {}
    settings = Settings({"": top}, [])
    for key, value in given["conf"].pairs():
        if kind := CERTIFICATES.get(key.replace("_", "-")):
            path = f"/etc/mcollective/ssl/server-{kind}.pem"
            settings.certificates.append((kind, path, value.text()))
            top.update({f"plugin.ssl_server_{kind}": path, "securityprovider": "ssl"})
        elif value.is_mapping:
            settings.conf[ini.read_name(key, value)] = ini.read_section(value)
        else:
            top[ini.read_name(key, value)] = ini.read_value(value)
    return settings if "mcollective" in config and given.ok else None


def run(settings: Settings, context: Context) -> None:
    host = context.host
    provision.manager(context).install(["mcollective"])
    changed = False
    for kind, path, text in settings.certificates:
        if kind == "private":
            changed |= secret_files.write(context, path, text)
        else:
            changed |= host.write(path, text, 0o644)
    if pairs := [pair for values in settings.conf.values() for pair in values.items()]:
        text = ini.edit(host.text(FILE), settings.conf)
        if logins := [f"{key} = {value}" for key, value in pairs if key.endswith(SECRET_KEYS)]:
            is_ours = text == ini.edit("", settings.conf)
            with secret_files.holding_lines(context, FILE, logins):
                changed |= secret_files.write(context, FILE, text, is_ours)
        else:
            changed |= host.write(FILE, text, 0o600)
    provision.keep_running(host, "mcollective", changed)
