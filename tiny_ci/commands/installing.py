"""What `install` puts into an image, and `uninstall` takes out."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping

from tiny_ci.boot import ordering
from tiny_ci.bundle import archive
from tiny_ci.bundle.archive import ARCHIVE, LIBRARY
from tiny_ci.commands import compiling
from tiny_ci.commands.compiling import PYTHON
from tiny_ci.engine.machine import open_machine
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.host.storage import fstab
from tiny_ci.state import roots, units
from tiny_ci.support import hosts_templates, hotplug

COMMAND = "/usr/bin/tiny-ci"
OTHER_NAMES = ("/usr/bin/cloud-init", "/usr/bin/cloud-id", "/usr/bin/cloud-init-per")
CLOUD_CFG = "/etc/cloud/cloud.cfg"
# Other files of units/, and where they go beside the folder of systemd.
PLACES = {
    "units/sshd-keygen.conf": "systemd/system/sshd-keygen@.service.d/50-tiny-ci.conf",
    "units/tiny-ci-generator": "systemd/system-generators/tiny-ci-generator",
    "units/90-tiny-ci-late-seed.rules": "udev/rules.d/90-tiny-ci-late-seed.rules",
}
# A boot without a machine id applies presets, and so do image builders. The first match wins, and
# a unit with none is enabled. So `enable` precedes a distro's `disable *`, and `disable` is last.
PRESETS = {"enable": "50-tiny-ci.preset", "disable": "99-tiny-ci.preset"}
UNIT_KINDS = (".service", ".socket", ".target", ".path")
# Python's usual start-up and shutdown, and its cycle collector, are a fifth of a quiet reboot.
LAUNCHER = f"""\
#!{PYTHON} -IS
import gc, os, site, sys
gc.set_threshold(200_000)
sys.path += ["{LIBRARY}/" + sys.implementation.cache_tag, *site.getsitepackages()]
try:
    import {archive.LOADER}
except Exception:  # another Python than at the install: slower until the next one
    sys.path.insert(0, "{ARCHIVE}")
from tiny_ci.cli import main
status = main()
sys.stdout and sys.stdout.flush()
os._exit(status)
"""


def install(
    host: Host, manuals: Mapping[str, bytes], python: str | None, enable: bool
) -> list[str]:
    """Returns warnings."""
    if host.stat(OTHER_NAMES[0], follow=False) and host.link(OTHER_NAMES[0]) != "tiny-ci":
        raise Failure("cloud-init is installed here", "remove it first; its /etc/cloud can stay")
    minor = compiling.target_minor(host, python)
    sources = archive.sources()
    packed = archive.pack(sources)
    presets = _presets(host, sources)
    preset = f"{_systemd_folder(host)}/system-preset/{PRESETS['enable' if enable else 'disable']}"
    files, links = {**_files(host, sources), preset: presets[preset]}, _links(host, sources)
    before = _installed_sources(host) or sources
    # Older releases enabled the units under what are now their aliases. `before` may not show
    # that, since a package manager has replaced the earlier sources by now.
    enabled = (f"{ordering.WANTS}/{alias}" for stage in units.STAGES for alias in stage.aliases)
    earlier = {*_files(host, before), *_links(host, before), *enabled, *presets}
    for path in earlier - {*files, *links}:
        host.remove(path)
    host.write(ARCHIVE, packed, 0o644)
    # A packager's staging folder holds none of what the package depends on.
    is_staging = python and not any(map(host.exists, ("/bin/sh", "/etc/os-release", PYTHON)))
    warnings = [] if is_staging else list(_shortcomings(host))
    if not compiling.put_byte_code(host, packed, minor, python):
        text = f"no python3.{minor} can be run here, so nothing is byte-compiled and boots are slow"
        warnings.insert(0, f"{text}; give --python, or run `tiny-ci install` inside the image")
    for path, content in {**files, **manuals}.items():
        host.write(path, content, 0o755 if content.startswith(b"#!") else 0o644, follow=False)
    for path, target in links.items():
        if enable or not path.startswith("/etc/"):
            host.symlink(path, target)
    host.mkdir(f"{CLOUD_CFG}.d")
    for path, content in _editable_files(sources).items():
        if not host.exists(path):
            host.write(path, content)
    return warnings


def uninstall(host: Host, manuals: Mapping[str, bytes]) -> None:
    """The state, the logs and any config that is not ours stay."""
    if not host.exists(ARCHIVE):
        raise Failure(f"tiny-ci is not installed in {host.root}")
    sources, layout = _installed_sources(host) or archive.sources(), open_machine(host).layout
    made: dict[str, bytes | str] = {**_links(host, sources), **_files(host, sources), **manuals}
    made.update({**_editable_files(sources), **_presets(host, sources)})
    for path, content in made.items():
        # A cloud-init that was installed since has taken over the names that both use.
        if "tiny-ci" in path or content == (host.link(path) or host.read(path)):
            host.remove(path)
    host.remove(hotplug.RULE_FILE)
    host.remove(LIBRARY)
    if not roots.can_be_replaced(host, layout):  # there, a later install would see a new root
        host.remove(roots.MARKER)
    for folder in sorted({f"{CLOUD_CFG}.d", *map(os.path.dirname, made)}, reverse=True):
        is_ours = "cloud" in folder or folder.endswith(".service.d")
        if is_ours and not host.names(folder):
            host.remove(folder)


def _editable_files(sources: Mapping[str, bytes]) -> dict[str, bytes]:
    """Written only where they are missing, and removed only if they are unchanged."""
    templates = {
        hosts_templates.path(family): hosts_templates.shipped(family).encode()
        for family in hosts_templates.FAMILIES
    }
    return {**templates, CLOUD_CFG: sources["conf/cloud.cfg"]}


def _installed_sources(host: Host) -> dict[str, bytes]:
    """Empty if they are missing or damaged."""
    try:
        return archive.unpack(host.read(ARCHIVE) or b"")
    except (zipfile.BadZipFile, zlib.error):
        return {}


def _systemd_folder(host: Host) -> str:
    is_split = host.is_file("/lib/systemd/systemd") and not host.exists("/usr/lib/systemd/systemd")
    return "/lib/systemd" if is_split else "/usr/lib/systemd"


def _units(sources: Mapping[str, bytes]) -> dict[str, bytes]:
    return {os.path.basename(n): text for n, text in sources.items() if n.endswith(UNIT_KINDS)}


def _wanted_by(sources: Mapping[str, bytes]) -> dict[str, str]:
    found = {n: re.search(rb"^WantedBy=(.+)", text, re.M) for n, text in _units(sources).items()}
    return {name: line[1].decode() for name, line in sorted(found.items()) if line}


def _presets(host: Host, sources: Mapping[str, bytes]) -> dict[str, bytes]:
    folder, names = f"{_systemd_folder(host)}/system-preset", _wanted_by(sources)
    return {
        f"{folder}/{file}": "".join(f"{verb} {name}\n" for name in names).encode()
        for verb, file in PRESETS.items()
    }


def _files(host: Host, sources: Mapping[str, bytes]) -> dict[str, bytes]:
    systemd = _systemd_folder(host)
    top = os.path.dirname(systemd)
    return {
        COMMAND: LAUNCHER.encode(),
        **{f"{systemd}/system/{name}": text for name, text in _units(sources).items()},
        **{f"{top}/{place}": sources[name] for name, place in PLACES.items() if name in sources},
    }


def _links(host: Host, sources: Mapping[str, bytes]) -> dict[str, str]:
    folder = f"{_systemd_folder(host)}/system"
    return {
        **dict.fromkeys(OTHER_NAMES, "tiny-ci"),
        **{f"{folder}/{alias}": stage.unit for stage in units.STAGES for alias in stage.aliases},
        **{
            f"/etc/systemd/system/{target}.wants/{name}": f"{folder}/{name}"
            for name, target in _wanted_by(sources).items()
        },
    }


def _shortcomings(host: Host) -> Iterator[str]:
    libraries = [
        f"{top}/{name}/{kind}-packages"
        for top in ("/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/local/lib64")
        for name in host.names(top, "python3")
        for kind in ("site", "dist")
    ]
    if not host.which(PYTHON):
        yield f"the image has no {PYTHON}; install Python 3.9 or later, and PyYAML"
    elif (minor := compiling.minor_in_image(host)) and minor < compiling.OLDEST_MINOR:
        yield f"{PYTHON} in the image is 3.{minor}, so no boot will work; it must be 3.9 or later"
    elif not any(host.is_dir(f"{library}/yaml") for library in libraries):
        yield f"{PYTHON} in the image has no PyYAML; install it (Debian: python3-yaml)"
    if not host.is_file(f"{_systemd_folder(host)}/systemd"):
        yield "the image has no systemd, so nothing will start tiny-ci at boot; install it"
    for point in fstab.stalling_entries(host):
        yield f"/etc/fstab orders {point} after tiny-ci, which makes a cycle; add nofail to it"
