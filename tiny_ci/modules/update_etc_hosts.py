"""update_etc_hosts: make the machine's own name resolve."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Skip
from tiny_ci.host import kernel
from tiny_ci.support import host_names

FILE = "/etc/hosts"
HEADER = """\
# tiny-ci rewrites this file at every boot, because manage_etc_hosts is true.
# To keep an edit, set that key to false or localhost, or write {template}.
"""
USUAL = """\
127.0.1.1 {own}
127.0.0.1 localhost

::1 localhost ip6-localhost ip6-loopback
ff02::1 ip6-allnodes
ff02::2 ip6-allrouters
"""
LAYOUTS = {
    "redhat": """\
127.0.0.1 {own}
127.0.0.1 localhost.localdomain localhost
127.0.0.1 localhost4.localdomain4 localhost4

::1 {own}
::1 localhost.localdomain localhost
::1 localhost6.localdomain6 localhost6
""",
    "suse": USUAL.replace("::1 localhost", "::1 {own}\n::1 localhost"),
}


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
    if not whole_file:
        address = "127.0.0.1" if context.family == "redhat" else "127.0.1.1"
        host.write(FILE, with_entry(host.text(FILE), address, fqdn, short))
        return
    paths = context.config["system_info"]["paths"]
    folder = paths["templates_dir"].line("/etc/cloud/templates").rstrip("/")
    path = f"{folder}/hosts.{context.family}.tmpl"
    if own_template := host.text(path):
        from tiny_ci.config import template

        host.write(FILE, template.fill(own_template, {"hostname": short, "fqdn": fqdn}, path))
    else:
        layout = HEADER + LAYOUTS.get(context.family, USUAL)
        host.write(FILE, layout.format(template=path, own=f"{fqdn} {short}"))


def with_entry(text: str, address: str, fqdn: str, short: str) -> str:
    for line in text.split("\n"):
        words = line.partition("#")[0].split()
        if words[:2] == [address, fqdn] and short in words[1:]:
            return text
    gap = "\n" if text and not text.endswith("\n") else ""
    return f"{text}{gap}{address}\t{fqdn}\t{short}\n"
