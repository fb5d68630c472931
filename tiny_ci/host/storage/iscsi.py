"""Whether the system runs from an iSCSI disk, whose network must never be taken down."""

from __future__ import annotations

from tiny_ci.host import Host
from tiny_ci.host.storage import usb


def holds_root(host: Host) -> bool:
    return bool(host.names("/sys/class/iscsi_session") and usb.disks_under(host, "/", "session"))
