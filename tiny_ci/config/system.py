"""The image's own config, cached with the identity of the files that it came from."""

from __future__ import annotations

from typing import Any, NamedTuple

from tiny_ci import __version__
from tiny_ci.host import Host, kernel

MAIN_FILE = "/etc/cloud/cloud.cfg"
CONF_D = "/etc/cloud/cloud.cfg.d"
KERNEL_URL_FILE = "91_kernel_cmdline_url.cfg"  # in that folder: what `cloud-config-url` gave
CACHE = "system-config.json"
# The defaults, which that config can change.
CLOUD_DIR = "/var/lib/cloud"
OUTPUT_LOG = "/var/log/cloud-init-output.log"


class SystemConfig(NamedTuple):
    config: dict[str, Any]
    problems: list[tuple[str, str]]  # each with its level
    cloud_dir: str
    conf_d: str
    identity: list[Any]
    templates: bool  # some of its files depend on the instance
    is_cached: bool = False


def files(host: Host, conf_d: str) -> list[str]:
    """The config files, the most important first. A folder that cannot be listed counts as one."""
    try:
        names = [name for name in reversed(host.names(conf_d)) if name.endswith(".cfg")]
    except OSError:
        return [conf_d, MAIN_FILE]
    return [*(f"{conf_d}/{name}" for name in names), MAIN_FILE]


def identity(host: Host, conf_d: str) -> list[Any]:
    """Changes whenever the config could. It compares times, and so trusts no clock."""
    found: list[Any] = [__version__, kernel.command_line(host)]
    for path in (*files(host, conf_d), "/etc/os-release"):
        try:
            if info := host.stat(path):
                found.append([path, info.st_size, info.st_mtime_ns, info.st_ctime_ns])
        except OSError:
            found.append([path])
    return found
