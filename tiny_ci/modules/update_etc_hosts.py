"""update_etc_hosts: make the machine's own name resolve."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Skip
from tiny_ci.host import kernel
from tiny_ci.support import host_names, hosts_templates

FILE = "/etc/hosts"


def parse(config: Config, problems: Problems) -> tuple[bool, host_names.Given] | None:
    """Whether the whole file is ours, and the names."""
    value = config["manage_etc_hosts"]
    if value.as_flag is False or not value.given:
        return None
    how = "true" if value.as_flag else value.choice(("true", "false", "localhost", "template"))
    names = host_names.read(Config(config.value, Problems()))  # set_hostname reports mistakes
    return (how != "localhost", names) if how else None


def run(settings: tuple[bool, host_names.Given], context: Context) -> None:
    (whole_file, named), host = settings, context.host
    if not context.record.whole:
        raise Skip("the instance's stored names are lost")
    short, fqdn = host_names.names(named, context.record)
    if not short:
        fqdn = host_names.stored_name(host) or kernel.host_name(host) or "localhost"
        short = fqdn.partition(".")[0]
    address = "127.0.0.1" if context.family == "redhat" else "127.0.1.1"
    if whole_file:
        text = _from_template(context, short, fqdn)
    else:
        text = with_entry(host.text(FILE), address, fqdn, short)
    own = host_names.stored_name(host)  # an administrator may have renamed the machine
    listed = (word for line in text.split("\n") for word in line.partition("#")[0].split())
    if host_names.is_name(own) and own not in (short, fqdn, "localhost", *listed):
        text = with_entry(text, address, own, own.partition(".")[0])
    host.write(FILE, text)


def _from_template(context: Context, short: str, fqdn: str) -> str:
    paths = context.config["system_info"]["paths"]
    folder = paths["templates_dir"].line(hosts_templates.FOLDER).rstrip("/")
    path = hosts_templates.path(context.family, folder)
    text = context.host.text(path)
    # Lines that were appended where no template was yet are no whole file.
    if not any(word in text for word in ("template:", "localhost", "hostname", "fqdn")):
        text = hosts_templates.shipped(context.family, folder) + text
    return hosts_templates.fill(text, short, fqdn, path)


def with_entry(text: str, address: str, fqdn: str, short: str) -> str:
    for line in text.split("\n"):
        words = line.partition("#")[0].split()
        if words[:2] == [address, fqdn] and short in words[1:]:
            return text
    gap = "\n" if text and not text.endswith("\n") else ""
    return f"{text}{gap}{address}\t{fqdn}\t{short}\n"
