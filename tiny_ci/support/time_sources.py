"""The time sources that an image brings, which give way to those in `ntp`."""

from __future__ import annotations

import os
import re
from fnmatch import fnmatch

from tiny_ci.engine.context import Context
from tiny_ci.host import Host

# ntpd's local clocks stay. Its `tos minsane` goes, since one or two servers could never meet it.
SOURCE = re.compile(r"(?im)^(?=[ \t]*(?:(?:pool|servers?)\s+(?!127\.127\.)\S|tos\s.*minsane))")
# A folder outside /etc is filled at each boot, by DHCP or a cloud's agent.
OFFERED = re.compile(r"(?im)^(?=[ \t]*sourcedir[ \t]+(?!/etc/)\S)")
# Each directive that reads other files, and what its argument needs to become their pattern.
INCLUDES = {"sourcedir": "/*.sources", "confdir": "/*.conf", "include": "", "includefile": ""}


def without_offered(text: str) -> str:
    return OFFERED.sub("# ", text)


def silenced(text: str) -> str:
    return SOURCE.sub("# ", without_offered(text))


def silence_included(context: Context, text: str) -> bool:
    """Comment out the sources in the files that `text` includes, but for the config's own."""
    host, changed = context.host, False
    own = {item["path"].line() for item in context.config["write_files"].items()}
    for directive, *arguments in filter(None, map(str.split, text.splitlines())):
        ending = INCLUDES.get(directive.lower())
        for argument in () if ending is None else arguments:
            folder, pattern = os.path.split(f"{argument.rstrip('/')}{ending}")
            for name in host.names(folder) if folder.startswith("/etc") else ():
                path = f"{folder}/{name}"
                is_read = fnmatch(name, pattern) and not name.endswith(".dist")
                old = host.text(path) if is_read and path not in own and host.is_file(path) else ""
                if silenced(old) != old:
                    if not fnmatch(f"{name}.dist", pattern):
                        keep_original(host, path)
                    changed |= host.write(path, silenced(old), follow=False)
    return changed


def timesyncd_has_others(host: Host, ours: str) -> bool:
    """Whether another file names servers: systemd-timesyncd would ask those first."""
    paths = []
    for main in ("/etc/systemd/timesyncd.conf", "/usr/lib/systemd/timesyncd.conf"):
        paths += [main, *(f"{main}.d/{name}" for name in host.names(f"{main}.d"))]
    others = (host.text(path) for path in paths if path != ours and host.is_file(path))
    return any(re.search(r"(?m)^[ \t]*NTP[ \t]*=[ \t]*\S", text) for text in others)


def keep_original(host: Host, path: str) -> None:
    info = host.stat(path)
    if info and not host.exists(f"{path}.dist"):
        host.write(f"{path}.dist", host.text(path), info.st_mode & 0o777)
