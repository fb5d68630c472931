"""Which disks may give a seed. Anyone can plug in a USB disk, so it sets up only a new machine."""

from __future__ import annotations

from tiny_ci.host.storage import seed_disks, usb
from tiny_ci.sources import Lookup


def admits(lookup: Lookup, place: str) -> bool:
    """Whether a seed may be read from this device or folder. A refused one is never mounted."""
    if not _is_plugged_in(lookup, place):
        return True
    lookup.on_usb.add(place)
    if lookup.usb_refusal:
        lookup.passed_over[place] = lookup.usb_refusal
    return not lookup.usb_refusal


def labelled(lookup: Lookup, label: str, patient: bool, expected: bool = False) -> list[str]:
    """The admitted devices with this label, the machine's own first."""
    found = seed_disks.labelled(lookup.host, label, patient, expected)
    if any(_is_plugged_in(lookup, device) for device in found):
        # udev has one link for a label, which the USB disk may have taken from another.
        found = list(dict.fromkeys(found + seed_disks.ask_blkid(lookup.host, label)))
    if lookup.has_seedfrom:  # a later source must not let a USB disk take that seed's place
        lookup.usb_refusal = lookup.usb_refusal or "the image names a seedfrom"
    admitted = [device for device in found if admits(lookup, device)]
    return sorted(admitted, key=lambda device: device in lookup.on_usb)


def _is_plugged_in(lookup: Lookup, place: str) -> bool:
    """Whether it is on a USB disk that holds neither the system nor its state."""
    host = lookup.host
    disks = usb.disks_under(host, place) if seed_disks.has_disks(host) else set()
    for folder in ("/", "/usr", lookup.cloud_dir) if disks else ():
        disks -= usb.disks_under(host, folder)
    return bool(disks)
