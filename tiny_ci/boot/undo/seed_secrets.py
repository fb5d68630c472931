"""For `clean --all`: the seeds outside /var/lib/cloud that hold a login or a secret."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tiny_ci.config.problems import Problems
from tiny_ci.config.text import decode
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Kind
from tiny_ci.host import Host, kernel
from tiny_ci.host.sparing import Sparing
from tiny_ci.host.storage import seed_disks
from tiny_ci.sources.nocloud_seeds import NAMES
from tiny_ci.state import instances
from tiny_ci.support import file_entries, secret_files
from tiny_ci.userdata.reading import Reader

BOOT_SEEDS = ("/boot", "/boot/firmware")  # where imaging tools put one
CONFIG_DRIVE = ("user_data", "meta_data.json", "vendor_data.json", "vendor_data2.json")


def places(host: Host, folder: str) -> list[str]:
    """Where an instance's seed lay. A cloud's config drive and a CD are no part of the image."""
    record = instances.load_record(host, folder)
    described = instances.text(host, f"{folder}/datasource")
    found = (
        record.seed_paths if record else re.findall(r"(?:seed=|,)(?:file://)?(/[^],]+)", described)
    )
    outside = "/dev/" if "ConfigDrive" in described else ("/dev/sr", "/dev/cdrom")
    return [place.rstrip("/") for place in found if not place.startswith(outside)]


def _holds_secret(host: Host, path: str) -> bool:
    if not (raw := host.read(path)):
        return False
    read = Reader(host, dict).read_file(path, raw)  # which unpacks it
    texts = [decode(raw), *(text for _, text in read.documents or ())]
    texts += [decode(script.raw) for script in read.scripts]
    for layer in read.layers:  # as a boot sees it, however it is folded, escaped or encoded
        files = file_entries.read_all(Config(layer, Problems()))
        texts += [repr(layer), *(decode(p.content or b"") for f in files for p in f.pieces)]
    return any(map(secret_files.looks_secret, texts))


def _secret_files(host: Host, place: str) -> Iterator[str]:
    pattern = place if "%s" in place else f"{place}/%s"
    paths = [pattern.replace("%s", name) for name in NAMES]
    for version in host.names(f"{place}/openstack"):
        paths += [f"{place}/openstack/{version}/{name}" for name in CONFIG_DRIVE]
    for path in paths:  # the list grows by the seed's own files that these include
        text = host.text(path) if host.is_file(path) else ""
        named = re.findall(rf"(?m)^\s*(?:file://)?({re.escape(place)}/\S+)", text)
        paths += sorted({*named} - {*paths}) if "#include" in text else []
    return (path for path in paths if host.is_file(path) and _holds_secret(host, path))


def _empty(host: Host, place: str, _: str) -> None:
    device = place if place.startswith("/dev/") else ""
    is_spared = host.spares if isinstance(host, Sparing) else lambda _: False
    if is_spared(place) or (device and not (host.running and host.exists(device))):
        return
    with seed_disks.Mounted(host, device, writable=not host.dry) as top:
        if device and any(
            m.point == top and m.type in ("iso9660", "udf") for m in kernel.mounts(host)
        ):
            return
        for path in _secret_files(host, top if device else place):
            if not is_spared(path):
                if not host.dry:
                    seed_disks.empty(host, path)
                host.changed("file", f"{device}{path.removeprefix(top)}", "emptied")


def _out_of_reach(host: Host, place: str, _: str) -> list[tuple[str, str]]:
    is_hidden = place.startswith("/dev/") and not host.running
    return [(place, f"seed on {place}, which cannot be read under --root")] if is_hidden else []


def _unused(host: Host, place: str, _: str) -> list[tuple[str, str]]:
    return [(path, f"secret in {path}") for path in _secret_files(host, place)]


KINDS = SEED, UNUSED_SEED = (
    Kind("seed", _empty, _out_of_reach),
    Kind("unused seed", remains=_unused),
)
