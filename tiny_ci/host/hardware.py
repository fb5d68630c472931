"""What the firmware and the network cards say of the hardware."""

from __future__ import annotations

from tiny_ci.host import Host, kernel, links

DMI, DEVICE_TREE = "/sys/class/dmi/id", "/sys/firmware/devicetree/base"
SERIALS = (f"{DMI}/product_serial", f"{DEVICE_TREE}/serial-number", f"{DMI}/board_serial")
MODELS = (f"{DEVICE_TREE}/model", f"{DMI}/product_name", f"{DMI}/board_name")
# What vendors leave in these fields, as lower-case letters and digits.
PLACEHOLDERS = (
    "", "none", "null", "na", "unknown", "invalid", "empty", "default", "standard", "oem", "tbd",
    "serial", "sn", "undefined", "unspecified", "unavailable", "123456789abcdef",
)  # fmt: skip
PLACEHOLDER_PARTS = (
    "tobefilled", "filledbyoem", "defaultstring", "serialn", "productname", "boardname",
    "notspecified", "notapplicable", "notavailable", "notpresent", "notsettable", "notdefined",
    "type1", "type2", "dsnocloud",
)  # fmt: skip
COUNTING = "01234567890123456789", "0123456789abcdef"
SHARED_MACS = ("00:00:00:00:00:00", "ff:ff:ff:ff:ff:ff", "52:54:00:12:34:56")  # the last is QEMU's
RANDOM = "1"  # as an addr_assign_type


def serial(host: Host) -> str:
    """Only root can read a serial number in DMI; others get a PermissionError."""
    return _first_real(host, SERIALS)


def model(host: Host) -> str:
    return _first_real(host, MODELS)


def _first_real(host: Host, paths: tuple[str, ...]) -> str:
    if kernel.in_container(host) or host.sees_builder:
        return ""
    for path in paths:
        try:
            text = (host.read(path) or b"").partition(b"\0")[0].decode(errors="ignore")
        except PermissionError:
            raise
        except OSError:
            continue
        text = "".join(c if c.isprintable() else " " for c in text).strip()
        if not _is_placeholder(text):
            return text
    return ""


def _is_placeholder(text: str) -> bool:
    plain = "".join(filter(str.isalnum, text.lower())).removeprefix("0x")
    is_counting = len(plain) > 4 and any(plain in run for run in COUNTING)
    is_counting = is_counting and plain[0] in "01"
    is_blank = (len(plain) > 3 and len(set(plain)) == 1) or {*plain} in ({"0"}, {"f"})
    is_wording = plain in PLACEHOLDERS or any(part in plain for part in PLACEHOLDER_PARTS)
    return is_counting or is_blank or is_wording


def macs(host: Host) -> list[str]:
    """The addresses that last, the best first: built-in before USB, and wired before radio."""
    ranked = []
    for link in () if host.sees_builder else links.physical(host):
        place = host.resolve(f"{links.FOLDER}/{link.name}/device")
        address = _lasting_address(link)
        if len(address) == len(SHARED_MACS[0]) and address not in SHARED_MACS:
            is_radio = link.has("wireless") or link.has("phy80211")
            ranked.append((not link.has("device"), "/usb" in place, is_radio, place, address))
    return list(dict.fromkeys(rank[-1] for rank in sorted(ranked)))


def _lasting_address(link: links.Link) -> str:
    """udev gives a virtual device one that follows the machine id, and so may not last."""
    host, kind = link.host, link.read("addr_assign_type")
    if kernel.in_container(host):  # there it is the manager's choice
        return link.mac if kind != RANDOM else ""
    if not link.has("device") or kind == RANDOM:
        return ""
    if link.permanent or not kind:
        return link.mac
    if not host.running:
        return ""
    from tiny_ci.host import addresses

    # A driver that made an address up may report that one, which is marked as local.
    burnt_in = addresses.permanent().get(int(link.read("ifindex") or 0), b"\2")
    return "" if burnt_in[0] & 2 else burnt_in.hex(":")
