"""The seeds that a boot had no need to look at, so that its status can name them."""

from __future__ import annotations

from collections.abc import Iterator

from tiny_ci.record import Record
from tiny_ci.sources import CONFIG_DRIVE_LABEL, CREDENTIALS, SYSTEM_CREDENTIALS, Lookup


def note(lookup: Lookup, record: Record, is_trusted: bool) -> None:
    why = "manual_cache_clean is set" if is_trusted else "the instance has another seed"
    try:
        for place in _places(lookup, record, is_trusted):
            lookup.passed_over.setdefault(place, why)
    except OSError:
        return  # a source that needs the place reports its fault


def _places(lookup: Lookup, record: Record, is_trusted: bool) -> Iterator[str]:
    host, top = lookup.host, f"{lookup.cloud_dir}/seed"
    used = record.description.replace("=", ",").replace("]", ",").split(",")
    if host.names("/dev/disk/by-label"):  # udev's links alone, so that no program starts
        from tiny_ci.host.storage import seed_disks
        from tiny_ci.sources import media, nocloud_seeds

        for label in (nocloud_seeds.label(lookup), CONFIG_DRIVE_LABEL):
            for device in seed_disks.labelled(host, label, patient=False):
                is_admitted = media.admits(lookup, device, label != CONFIG_DRIVE_LABEL)
                if is_admitted and (is_trusted or device not in used):
                    yield device
    if CREDENTIALS not in used and host.names(SYSTEM_CREDENTIALS, "cloud-init."):
        yield CREDENTIALS
    for name in host.names(top, ("nocloud", "config_drive", "ovf")):
        folder = f"{top}/{name}"
        if folder not in used and host.names(folder):
            # An older record describes only its last seed, but holds the meta-data of each.
            mark = host.read(f"{folder}/meta-data") if "marks" in record.proof else None
            if mark not in record.proof.get("marks", ()):
                yield folder
