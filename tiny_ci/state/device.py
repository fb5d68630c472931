"""`device.*`: the facts that tell one device from another, and an id that stays with it."""

from __future__ import annotations

from typing import Any

from tiny_ci.host import Host, fingerprint, hardware, kernel
from tiny_ci.state import cache, codec, instances, roots

FILE = "device.json"  # public, so it has no serial number
FIELDS = {"id", "serial", "macs", "model", "machine", "root"}


def facts(host: Host, data_folder: str, waits: bool = True, hidden: str = "") -> dict[str, str]:
    """This device's facts. `hidden` stands for a serial number that only root can read."""
    if waits and host.live and host.exists("/run/udev/queue"):  # a card's driver may be loading
        host.query(["udevadm", "settle", "--timeout=10"], timeout=15)
    path, macs = f"{data_folder}/{FILE}", hardware.macs(host)
    stored = cache.load(host, path) or {}
    stored = stored if stored.keys() >= FIELDS else {}
    try:
        serial, is_hidden = hardware.serial(host), False
    except PermissionError:
        serial, is_hidden = hidden, True
    by_serial = _short_hash(serial) if serial and not is_hidden else ""
    machine_id, model = _machine_id(host), hardware.model(host)
    by_machine = machine_id and _short_hash(machine_id)
    now: dict[str, Any] = {"serial": by_serial, "macs": macs, "model": model}
    now.update(machine=by_machine, root=roots.token(host))
    if stored and _is_same(host, {**stored, "serial": ""} if is_hidden else stored, now):
        now["id"] = stored["id"]
        # A card that was added does not take the first place, and one may be late.
        macs.sort(key=lambda mac: mac not in stored["macs"][:1])
        now.update(serial=by_serial or stored["serial"], macs=macs or stored["macs"])
    elif not is_hidden:
        now["id"] = by_serial or (_short_hash(macs[0]) if macs else by_machine)
    if now.get("id") and now != stored and not host.dry and host.is_dir(data_folder):
        try:
            with host.unreported():
                host.write(path, codec.dumps({"format": cache.FORMAT, **now}) + "\n", 0o644)
        except OSError:
            pass  # the same hardware gives the same id again
    found = {"id": now.get("id"), "serial": serial, "model": model, "machine_id": machine_id}
    return {name: value for name, value in {**found, "mac": "".join(macs[:1])}.items() if value}


def _is_same(host: Host, stored: dict[str, Any], now: dict[str, Any]) -> bool:
    """The most lasting fact that both have decides."""
    if stored["serial"] and now["serial"]:
        return bool(stored["serial"] == now["serial"])
    if stored["macs"] and now["macs"]:
        return not set(stored["macs"]).isdisjoint(now["macs"])
    if (stored["serial"], stored["model"]) != (now["serial"], now["model"]):
        return False
    # A new root has a new machine id, and a read-only one has another at each boot.
    is_comparable = stored["root"] == now["root"] and not kernel.is_read_only(host, "/etc")
    return not is_comparable or now["machine"] in ("", stored["machine"])


def _machine_id(host: Host) -> str:
    text = instances.text(host, "/etc/machine-id")
    is_id = len(text) == 32 and not text.strip("0123456789abcdef")
    return text if is_id and text.strip("0") else ""


def _short_hash(text: str) -> str:
    return fingerprint.of(text.encode()).hex()[:8]
