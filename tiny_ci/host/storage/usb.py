"""Which USB disks lie under a device or a folder. Only /sys is asked, so udev is not needed."""

from __future__ import annotations

from tiny_ci.host import Host, kernel
from tiny_ci.host.storage import volumes


def disks_under(host: Host, path: str, bus: str = "usb") -> set[str]:
    """Each whole disk's folder in /sys. iSCSI's `bus` is `session`."""
    names, disks = _devices(host, host.resolve(path)), set()
    for name in filter(None, names):  # the list grows by what each device is made of
        folder = host.resolve(f"{volumes.BLOCK}/{name}")
        if host.exists(f"{folder}/partition"):
            folder = folder.rpartition("/")[0]
        if any(part.startswith(bus) and part[len(bus) :].isdigit() for part in folder.split("/")):
            disks.add(folder)
        image = host.text(f"{folder}/loop/backing_file").strip()
        below = _devices(host, image) if image else host.names(f"{folder}/slaves")
        names += [each for each in below if each not in names]
    return disks


def _devices(host: Host, path: str) -> list[str]:
    if path.startswith("/dev/"):
        return [volumes.name_of(host, path) or path.rpartition("/")[2]]
    mounts = [mount := kernel.holding(host, path)]
    if mount and mount.type == "overlay":
        layers = mount.options.partition("lowerdir=")[2].partition(",")[0].split(":")
        mounts = [kernel.holding(host, kernel.unescape(layer)) for layer in layers]
    return [volumes.name_under(host, each) for each in mounts if each]
