"""NoCloud: whether there is a seed, and whether it has changed. `nocloud_record` parses it."""

from __future__ import annotations

from tiny_ci.errors import Failure
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, nocloud_seeds


def detect(lookup: Lookup) -> tuple[bool, str]:
    if seeds := nocloud_seeds.image_seeds(lookup):
        return True, f"there is a seed in {seeds[0].place}"
    if lookup.settings("NoCloud")["seedfrom"].given:
        return True, "datasource.NoCloud.seedfrom is set"
    if lookup.needs_signature and (seeds := nocloud_seeds.folder_seeds(lookup, True)):
        return True, f"there is a seed in {seeds[0].place}"
    if devices := nocloud_seeds.disks(lookup, patient=True):
        return True, f"{devices[0]} is labelled {nocloud_seeds.label(lookup)}"
    nothing = "there is no seed directory, labelled disk, ds=nocloud or seedfrom"
    return False, lookup.obstacle or nothing


def read(lookup: Lookup) -> Record | None:
    from tiny_ci.sources import nocloud_record

    return nocloud_record.read(lookup)


def confirm(lookup: Lookup, record: Record) -> bool:
    may_be_outranked = lookup.needs_signature and "seedfrom" in record.proof
    if "near" in record.proof and not may_be_outranked:
        if lookup.needs_signature and nocloud_seeds.offered_seeds(lookup, patient=False):
            return False
        near = nocloud_seeds.near_seeds(lookup)
        is_same = bool(nocloud_seeds.marks(near) == record.proof["near"])
        if is_same and "seedfrom" in record.proof:
            _name_outranked_edit(lookup, record, near)
        return is_same
    if record.remote:
        return False
    seeds = nocloud_seeds.stored_seeds(lookup, record)
    same_place = lookup.settings("NoCloud")["seedfrom"].text() == record.proof.get("setting")
    if "usb" in record.proof and same_place and nocloud_seeds.lacks_its_disk(lookup, seeds, record):
        return True
    if seeds and same_place and nocloud_seeds.lacks_its_credentials(seeds, record):
        return True
    is_by_uuid = record.instance_id == record.proof.get("machine")
    is_clone = is_by_uuid and record.instance_id != lookup.dmi("product_uuid").lower()
    return not is_clone and is_as_stored(seeds, lookup, record)


def _name_outranked_edit(lookup: Lookup, record: Record, near: list[nocloud_seeds.Seed]) -> None:
    """Raspberry Pi Imager puts the id in cmdline.txt too, where its user would not look."""
    if any(seed.kind == "cmdline" and "instance-id" in (seed.keys or ()) for seed in near):
        path = record.proof["seedfrom"].replace("%s", nocloud_seeds.META)
        try:
            now = lookup.read(path)
        except (Failure, OSError):
            return  # the instance does not depend on it
        if now and now not in record.proof.get("marks", [now]):
            hint = "for a new instance, change `i=` on the kernel's line"
            lookup.problems.notice("", f"{path} has been edited, but its id does not count; {hint}")


def edited(lookup: Lookup, record: Record) -> bool:
    seeds = nocloud_seeds.stored_seeds(lookup, record)
    if nocloud_seeds.lacks_its_credentials(seeds, record):
        return False
    return any(seed.files for seed in seeds) and not is_as_stored(seeds, lookup, record)


def is_as_stored(seeds: list[nocloud_seeds.Seed], lookup: Lookup, record: Record) -> bool:
    same_place = lookup.settings("NoCloud")["seedfrom"].text() == record.proof.get("setting")
    stored = record.user_data, record.vendor_data, record.network_config
    same_data = nocloud_seeds.payload(seeds, record) == stored
    same_marks = nocloud_seeds.marks(seeds) == record.proof.get("marks")
    is_same = same_place and same_data and same_marks and not nocloud_seeds.unread(seeds)
    return is_same and (not lookup.needs_signature or _same_seals(seeds, record))


def _same_seals(seeds: list[nocloud_seeds.Seed], record: Record) -> bool:
    """The record holds bytes that were verified, so the same bytes need no second check."""
    seals = record.proof.get("seals", [b""] * len(seeds))
    return all(seed.seal == seal or seed.is_erased for seed, seal in zip(seeds, seals))
