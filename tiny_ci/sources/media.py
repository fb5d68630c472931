"""Which disks may give a seed. Anyone can plug in a USB disk, so it sets up only a new machine.

Where the image has allowed signers, the signature decides instead, on every bus.
"""

from __future__ import annotations

from tiny_ci.host import kernel
from tiny_ci.host.storage import seed_disks, usb
from tiny_ci.sources import SIGNERS, Lookup


def admits(lookup: Lookup, place: str, can_be_signed: bool = False) -> bool:
    """Whether a seed may be read from this device or folder."""
    if on_usb := is_plugged_in(lookup, place):
        lookup.on_usb.add(place)
    if lookup.needs_signature:
        if can_be_signed or is_in_image(lookup, place):
            return True
        why = f"the image has {SIGNERS}, and only a NoCloud seed can be signed"
        lookup.refuse(place, why)
        return False
    if not on_usb:
        return True
    if lookup.usb_refusal:
        lookup.passed_over[place] = lookup.usb_refusal
    return not lookup.usb_refusal


def is_in_image(lookup: Lookup, path: str) -> bool:
    """Whether it is in the image's seed directory, with no link or mount that leads elsewhere."""
    (top, own), (real, info) = lookup.host.find(lookup.cloud_dir), lookup.host.find(path)
    if not (own and real.startswith(f"{top}/seed/")):
        return False
    mount = kernel.holding(lookup.host, real) if info else None
    return not (mount and mount.point.startswith(f"{top}/"))


def labelled(
    lookup: Lookup, label: str, patient: bool, expected: bool = False, can_be_signed: bool = False
) -> list[str]:
    """The admitted devices with this label, the machine's own first."""
    found = seed_disks.labelled(lookup.host, label, patient, expected)
    if any(is_plugged_in(lookup, device) for device in found):
        # udev has one link for a label, which the USB disk may have taken from another.
        found = list(dict.fromkeys(found + seed_disks.ask_blkid(lookup.host, label)))
    if lookup.has_seedfrom:  # a later source must not let a USB disk take that seed's place
        lookup.usb_refusal = lookup.usb_refusal or "the image names a seedfrom"
    admitted = [device for device in found if admits(lookup, device, can_be_signed)]
    return sorted(admitted, key=lambda device: device in lookup.on_usb)


def is_plugged_in(lookup: Lookup, place: str) -> bool:
    """Whether it is on a USB disk that holds neither the system nor its state."""
    host = lookup.host
    disks = usb.disks_under(host, place) if seed_disks.has_disks(host) else set()
    for folder in ("/", "/usr", lookup.cloud_dir) if disks else ():
        disks -= usb.disks_under(host, folder)
    return bool(disks)
