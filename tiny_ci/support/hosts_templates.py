"""The templates of /etc/hosts that `install` ships, and filling one in."""

from __future__ import annotations

FOLDER = "/etc/cloud/templates"
FAMILIES = ("debian", "redhat", "suse", "arch", "other")
MARKER = "## template:jinja\n"
HEADER = """\
# tiny-ci rewrites /etc/hosts at every boot, because manage_etc_hosts is true.
# To keep an edit, set that key to false or localhost, or make it in {template}.
"""
USUAL = """\
127.0.1.1 {{fqdn}} {{hostname}}
127.0.0.1 localhost

::1 localhost ip6-localhost ip6-loopback
ff02::1 ip6-allnodes
ff02::2 ip6-allrouters
"""
LAYOUTS = {
    "redhat": """\
127.0.0.1 {{fqdn}} {{hostname}}
127.0.0.1 localhost.localdomain localhost
127.0.0.1 localhost4.localdomain4 localhost4

::1 {{fqdn}} {{hostname}}
::1 localhost.localdomain localhost
::1 localhost6.localdomain6 localhost6
""",
    "suse": USUAL.replace("::1 localhost", "::1 {{fqdn}} {{hostname}}\n::1 localhost"),
}


def path(family: str, folder: str = FOLDER) -> str:
    return f"{folder}/hosts.{family}.tmpl"


def shipped(family: str, folder: str = FOLDER) -> str:
    return MARKER + HEADER.format(template=path(family, folder)) + LAYOUTS.get(family, USUAL)


def fill(text: str, short: str, fqdn: str, name: str) -> str:
    """This runs on every boot, so a template as plain as ours is filled in without an import."""
    filled = text.replace("{{hostname}}", short).replace("{{fqdn}}", fqdn)
    if text.startswith(MARKER) and "{" not in filled:
        return filled.removeprefix(MARKER)
    from tiny_ci.config import template

    return template.fill(text, {"hostname": short, "fqdn": fqdn}, name)
