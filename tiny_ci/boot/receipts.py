"""A receipt on each USB seed, for a technician who has no screen."""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Callable, Iterator
from typing import Any

from tiny_ci.boot import identity
from tiny_ci.config.text import encode
from tiny_ci.engine.machine import Instance, Machine
from tiny_ci.errors import Failure, describe
from tiny_ci.host import Host, addresses, kernel, programs
from tiny_ci.host.storage import seed_disks
from tiny_ci.sources import Lookup, nocloud_seeds, nocloud_signed
from tiny_ci.sources.nocloud_seeds import USER, Seed
from tiny_ci.state import device as devices
from tiny_ci.state import status, units
from tiny_ci.support.ssh import public_keys

FOLDER = "tiny-ci-receipts"
NO_SEED = "its top folder has no file named meta-data or user-data"
# A message can quote user-data, so only these parts of it go on a stick.
CAUSES = (*programs.PASSING_SIGNS, *map(os.strerror, errno.errorcode), "is not installed")
SAFE_PARTS = "|".join(
    (
        r"\b(?:user-data|vendor-data2?|meta-data|network-config):\d{1,5}(?=:)",
        r"\b(?:exited with|killed by signal) \d{1,3}\b",
        *map(re.escape, CAUSES),
    )
)


def leave(
    machine: Machine,
    instance: Instance | None,
    v1: dict[str, Any],
    wait_for_network: Callable[[], object] = lambda: None,
) -> None:
    """`v1` is the boot's status, which no trouble with a stick changes."""
    host, lookup = machine.host, identity.lookup(machine, instance, online=False)
    noted = host.text(units.USB_SEEDS).splitlines()
    nocloud_seeds.disks(lookup, patient=False)
    labelled = seed_disks.labelled(host, nocloud_seeds.label(lookup), patient=False)
    for place in sorted({*noted, *lookup.on_usb}):
        device, folder = (place, "") if place.startswith("/dev/") else ("", place)
        try:
            seed = Seed("config-disk", place)
            with seed_disks.Mounted(host, device) as top:
                seed.load(lookup, "", f"{top}{folder}/%s")
                is_seed = seed.files or seed.unread or host.is_dir(f"{top}{folder}/openstack")
                if not is_seed and place not in labelled:
                    continue
                path = f"{folder}/{FOLDER}/{_device_id(machine)}.txt"
                before = _stored(host, top + path)
            if why := _refusal(lookup, instance, seed, v1) if is_seed else NO_SEED:
                lines = ["result: refused", f"reason: {why}"]
            else:
                wait_for_network()
                lines = [*_outcome(v1), *_facts(host, instance)]
            if (text := encode("".join(f"{line}\r\n" for line in lines))) != before:
                _write(host, device, path, text)
        except Exception as error:
            machine.report.log(f"no receipt is left in {place}: {describe(error)}", "INFO")


def _stored(host: Host, path: str) -> bytes | None:
    """A link on a stranger's stick could lead anywhere."""
    for each, is_right_kind in ((os.path.dirname(path), stat.S_ISDIR), (path, stat.S_ISREG)):
        if not (info := host.stat(each, follow=False)):
            return None
        if not is_right_kind(info.st_mode):
            raise Failure(f"{os.path.basename(each)} is another kind of file")
    with host.open(path) as file:
        return file.read(1 << 16)


def _device_id(machine: Machine) -> str:
    return devices.facts(machine.host, machine.layout.data).get("id", "device")


def _write(host: Host, device: str, path: str, text: bytes) -> None:
    host.flush()  # what is left to flush after this is the stick's
    with seed_disks.Mounted(host, device, writable=True) as top, host.unreported():
        try:
            _stored(host, top + path)  # it may be another stick by now
            host.write(top + path, text, follow=False)
            host.disk.flush_filesystem(host.resolve(top + path))
        finally:
            host.unflushed.clear()


def _refusal(lookup: Lookup, instance: Instance | None, seed: Seed, v1: dict[str, Any]) -> str:
    """Empty for a stick that may know more. Its files decide, since it may have been swapped."""
    if instance and _is_own(instance, seed):
        return ""
    if lookup.needs_signature:
        try:
            nocloud_signed.check(lookup, seed)
        except (Failure, OSError) as error:
            return re.split("[:;]", describe(error))[0]  # the rest is about the device
        if instance and seed.seal in instance.record.proof.get("seals", ()):
            return ""
    if lookup.has_owner:
        return "the device has been set up from another seed"
    return "" if instance or v1[units.LOCAL.key]["finished"] else "the device could not boot"


def _is_own(instance: Instance, seed: Seed) -> bool:
    """Whether it set the machine up, where no signature can tell."""
    record, was_erased = instance.record, identity.ERASED in instance.ledger.notes
    if record.source == "ConfigDrive":
        return seed.place in record.seed_paths and not seed.files
    marks, user_data = record.proof.get("marks", []), seed.files.get(USER, b"")
    if seed.mark not in marks:
        return False
    if "signed" in record.proof:
        return was_erased and seed.is_erased and not user_data
    names_another = bool(seed.mark) and seed.mark != marks[-1]
    is_same = user_data == record.user_data or names_another or (was_erased and not user_data)
    return "usb" in record.proof and is_same


def _outcome(v1: dict[str, Any]) -> list[str]:
    lines = []
    for key in status.STAGE_KEYS:
        stage = v1[key]
        warnings = [*stage["recoverable_errors"].get("WARNING", ()), *stage["failed_commands"]]
        for level, texts in (("error", stage["errors"]), ("warning", warnings)):
            for text in texts:
                parts = [stage[status.OWNERS].get(text, key), *re.findall(SAFE_PARTS, text)]
                lines.append(f"{level}: {', '.join(parts)}")
    has_error = any(line.startswith("error") for line in lines)
    result = "error" if has_error else "degraded" if lines else "done"
    return [f"result: {result}", *sorted(set(lines))[:20]]


def _facts(host: Host, instance: Instance | None) -> Iterator[str]:
    if instance:
        yield f"instance: {instance.record.instance_id}"
    yield f"hostname: {kernel.host_name(host) or host.text('/etc/hostname').strip()}"
    found = addresses.addresses() if host.running else []
    yield from sorted({f"address: {text}" for _, text, _, scope in found if scope != "host"})
    for key in public_keys.of_host(host):
        yield f"host key: {public_keys.describe(key[0], key[1], key[0])}"
