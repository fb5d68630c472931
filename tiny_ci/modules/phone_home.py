"""phone_home: tell a URL that the machine is up, and what its host keys are."""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import quote, urlencode

from tiny_ci.config import template
from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure
from tiny_ci.host import Host, sshd_config
from tiny_ci.support import host_names
from tiny_ci.support.ssh import host_keys, public_keys

FIELDS = ("pub_key_rsa", "pub_key_ecdsa", "pub_key_ed25519", "instance_id", "hostname", "fqdn")
KEY_FIELDS = {f"pub_key_{kind}": kind for kind in ("rsa", "ecdsa", "ed25519", "dsa")}
SECONDS_BETWEEN_TRIES = 3


class Settings(NamedTuple):
    url: str
    fields: list[str]
    tries: int


def parse(config: Config, problems: Problems) -> Settings | None:
    given = config["phone_home"].only("url", "post", "tries")
    if not given.is_mapping:
        return None
    url, fields = given["url"].required().line(), given["post"].words()
    if url and not url.lower().startswith(("http://", "https://")):
        problems.error(given["url"], "must start with http:// or https://")
    if "all" in fields or not given["post"].given:
        fields = list(FIELDS)
    if {*fields} - {*FIELDS, *KEY_FIELDS}:
        problems.warn(given["post"], f"has a field that is sent as N/A; use {', '.join(FIELDS)}")
    settings = Settings(url, fields, max(given["tries"].integer(10), 1))
    return settings if given.ok else None


def run(settings: Settings, context: Context) -> None:
    context.host.require_running()
    context.once("url", post, settings)


def post(settings: Settings, context: Context) -> None:
    from tiny_ci.fetch import Fetcher

    if context.host.dry:
        context.host.changed("command", "phone_home", "would post")
        return
    values = _values(context)
    url = template.fill(settings.url, {"INSTANCE_ID": quote(values["instance_id"])}, "url")
    form = urlencode({field: values.get(field) or "N/A" for field in settings.fields})
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    fetcher = Fetcher(context.host, tries=settings.tries, pause=SECONDS_BETWEEN_TRIES)
    status = fetcher.request("POST", url, headers, form.encode()).status
    if status >= 300:
        raise Failure(f"the server answered {status}", "check the URL")
    context.host.changed("command", "phone_home", "posted")


def _values(context: Context) -> dict[str, str]:
    host = context.host
    short, fqdn = host_names.names(host_names.Given(), context.record)
    stored = host_names.stored_name(host)
    return {
        **{field: _host_key(host, kind) for field, kind in KEY_FIELDS.items()},
        "instance_id": context.record.instance_id,
        "hostname": short or stored.partition(".")[0],
        "fqdn": fqdn or stored,
    }


def _host_key(host: Host, kind: str) -> str:
    """As in OpenSSH's .pub file, which Dropbear does not keep."""
    if host_keys.for_openssh(host):
        return sshd_config.public_keys(host).get(kind, "")
    for name, blob, _ in public_keys.of_host(host):
        if kind in name.split("-"):
            return f"{name} {public_keys.base64(blob)}\n"
    return ""
