"""Network devices: what /sys says of them, and giving them their names."""

from __future__ import annotations

import errno
import os
import sys
from typing import Any

from tiny_ci.host import Host

FOLDER = "/sys/class/net"
STACKED = ("DEVTYPE=bond", "DEVTYPE=bridge", "DEVTYPE=vlan", "DEVTYPE=dsa")
GET_FLAGS, SET_FLAGS, SET_NAME = 0x8913, 0x8914, 0x8923
UP = 1
SYNTHETIC = "hv_netvsc"  # the driver of a Hyper-V card, which may have an accelerated twin


class Link:
    def __init__(self, host: Host, name: str) -> None:
        self.host, self.name = host, name

    def read(self, attribute: str) -> str:
        try:
            return self.host.text(f"{FOLDER}/{self.name}/{attribute}").strip()
        except OSError:
            return ""  # some cannot be read while the device is down, and it may have gone

    @property
    def mac(self) -> str:
        return self.read("bonding_slave/perm_hwaddr") or self.read("address")

    @property
    def permanent(self) -> bool:
        is_bonded_card = self.has("bonding_slave") and self.has("device")
        return self.read("addr_assign_type") == "0" or is_bonded_card

    @property
    def driver(self) -> str:
        return os.path.basename(self.host.link(f"{FOLDER}/{self.name}/device/driver") or "")

    @property
    def is_card(self) -> bool:
        return bool(self.host.link(f"{FOLDER}/{self.name}/device"))

    @property
    def is_up(self) -> bool:
        return bool(int(self.read("flags") or "0", 16) & UP)

    def has(self, entry: str) -> bool:
        return self.host.exists(f"{FOLDER}/{self.name}/{entry}")

    def fits(self, match: dict[str, Any]) -> bool:
        """Whether netplan's `match` picks this device."""
        if match.get("macaddress", self.mac) != self.mac:
            return False
        if "name" not in match and "driver" not in match:
            return True
        from fnmatch import fnmatchcase

        driver, drivers = self.driver, match.get("driver", "*")
        return fnmatchcase(self.name, match.get("name", "*")) and any(
            fnmatchcase(driver, one) for one in ([drivers] if isinstance(drivers, str) else drivers)
        )


def every(host: Host) -> list[Link]:
    return [Link(host, name) for name in host.names(FOLDER) if name != "bonding_masters"]


def physical(host: Host) -> list[Link]:
    """Every device but loopback and those that borrow another's address."""
    return [
        link
        for link in every(host)
        if link.name != "lo" and not any(word in STACKED for word in link.read("uevent").split())
    ]


def give_name(host: Host, name: str, match: dict[str, Any]) -> None:
    holder = Link(host, name)
    is_taken = holder.has("address")
    if not host.running or (is_taken and match.get("macaddress", holder.mac) == holder.mac):
        return
    # Of two devices with one address, the one with a master is the other's accelerator.
    found = sorted((k for k in physical(host) if k.fits(match)), key=lambda k: k.has("master"))
    if found:
        if is_taken:
            _rename(host, name, f"cirename{holder.read('ifindex')}")
        _rename(host, found[0].name, name)


def _rename(host: Host, old: str, new: str) -> None:
    if host.live:
        import _socket
        from fcntl import ioctl

        channel = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)

        def ask(request: int, argument: bytes = b"", name: str = old) -> bytes:
            return ioctl(
                channel, request, name.encode().ljust(16, b"\0") + argument.ljust(24, b"\0")
            )

        try:
            ask(SET_NAME, new.encode())
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            flags = ask(GET_FLAGS)[16:18]  # before Linux 6.2, it has to be down
            ask(SET_FLAGS, (int.from_bytes(flags, sys.byteorder) & ~UP).to_bytes(2, sys.byteorder))
            try:
                ask(SET_NAME, new.encode())
                old = new
            finally:
                ask(SET_FLAGS, flags, old)
        finally:
            channel.close()
    host.changed("setting", "device name", new)
