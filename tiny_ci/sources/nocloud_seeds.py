"""NoCloud: finding the seeds, and reading their files."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tiny_ci.config.text import decode, encode
from tiny_ci.errors import Failure
from tiny_ci.host import kernel
from tiny_ci.record import Record
from tiny_ci.sources import Lookup

META, USER, VENDOR, NETWORK = NAMES = ("meta-data", "user-data", "vendor-data", "network-config")
SHORT_KEYS = {"s": "seedfrom", "i": "instance-id", "h": "local-hostname"}
# An instance id from one of these holds, whatever the later seeds say.
NEAR = ("dmi", "cmdline", "seed-dir")
CREDENTIALS, SYSTEM_CREDENTIALS = "systemd-credentials", "/run/credentials/@system"


class Seed:
    """One input. The meta-data is in `keys`, or else still unparsed in `files`."""

    def __init__(self, kind: str, place: str, keys: dict[str, Any] | None = None) -> None:
        self.kind, self.place, self.keys = kind, place, keys
        self.files: dict[str, bytes] = {}
        self.unread: dict[str, Exception] = {}
        self.device = self.pattern = ""  # where the files are; `%s` stands for a file's name

    def load(self, lookup: Lookup, device: str, pattern: str) -> Seed:
        self.device, self.pattern = device, pattern
        if not device:
            return self._load(lookup, "")
        from tiny_ci.host.storage.seed_disks import Mounted

        with Mounted(lookup.host, device) as top:
            return self._load(lookup, top)

    def _load(self, lookup: Lookup, top: str) -> Seed:
        return self.fill(lookup, lambda name: lookup.read(top + self.pattern.replace("%s", name)))

    def fill(self, lookup: Lookup, get: Callable[[str], bytes | None]) -> Seed:
        """Only the meta-data has to be readable: the owner's keys must not depend on the rest."""
        for name in NAMES:
            try:
                if (raw := get(name)) is not None:
                    self.files[name] = raw
            except (Failure, OSError) as error:
                if name == META:
                    raise
                self.unread[name] = error
        return self

    @property
    def mark(self) -> bytes:
        return self.files.get(META, b"") if self.keys is None else encode(repr(self.keys))


def marks(seeds: list[Seed]) -> list[bytes]:
    return [seed.mark for seed in seeds]


def payload(seeds: list[Seed], stored: Record | None) -> tuple[bytes, list[bytes], str]:
    """User-data, vendor-data and network-config. What is emptied, as by erasing, stays stored."""
    files: dict[str, bytes] = {}
    for seed in seeds:
        files = dict(seed.files) if seed.kind == "seedfrom" else {**files, **seed.files}
    user, vendor = files.get(USER, b""), files.get(VENDOR, b"")
    network = decode(files.get(NETWORK, b""))
    if stored:
        user, network = user or stored.user_data or b"", network or stored.network_config
    if stored and VENDOR in unread(seeds):
        return user, stored.vendor_data, network
    return user, [vendor] if vendor else [], network


def unread(seeds: list[Seed]) -> dict[str, Exception]:
    """The files that could not be read, less those whose place a later seed takes."""
    found: dict[str, Exception] = {}
    for seed in seeds:
        replaced = NAMES if seed.kind == "seedfrom" else seed.files
        found = {
            **{name: why for name, why in found.items() if name not in replaced},
            **seed.unread,
        }
    return found


def near_seeds(lookup: Lookup) -> list[Seed]:
    seeds = [
        *_from_words("dmi", lookup.dmi("product_serial").split()),
        *_from_words("cmdline", kernel.words(lookup.host)),
    ]
    for name in ("nocloud", "nocloud-net"):
        folder = f"{lookup.cloud_dir}/seed/{name}"
        if lookup.has_folder(folder):
            seed = Seed("seed-dir", folder).load(lookup, "", f"{folder}/%s")
            if _is_whole(lookup, seed):
                return [*seeds, seed]
    return seeds


def image_seeds(lookup: Lookup) -> list[Seed]:
    return [*near_seeds(lookup), *inline_seeds(lookup), *credential_seeds(lookup)]


def credential_seeds(lookup: Lookup) -> list[Seed]:
    """The system's own, not a unit's copies, so that a stage run by hand sees them too."""
    host = lookup.host
    if not lookup.has_folder(SYSTEM_CREDENTIALS) or (
        not host.running and host.exists("/proc/self")
    ):
        return []
    try:
        seed = Seed("credentials", CREDENTIALS).load(
            lookup, "", f"{SYSTEM_CREDENTIALS}/cloud-init.%s"
        )
    except PermissionError:  # `detect`, run by a user
        return []
    if seed.files and not {META, USER} & {*seed.files, *seed.unread}:
        lookup.passed_over[CREDENTIALS] = "add cloud-init.user-data or .meta-data, even if empty"
    return [seed] if _is_whole(lookup, seed) else []


def lacks_its_credentials(seeds: list[Seed], record: Record | None) -> bool:
    """Whether `seeds` are only what is left of the record's, on a boot with no credentials."""
    return bool(record and record.proof.get("without credentials") == marks(seeds))


def disk_seeds(lookup: Lookup, seeds: list[Seed]) -> list[Seed]:
    """One or none, to follow the image's `seeds`. It is waited for only if they have no data."""
    patient = not any(USER in seed.files for seed in seeds)
    expected = not lookup.known and not any(META in seed.files for seed in seeds)
    for device in disks(lookup, patient, expected):
        seed = Seed("config-disk", device).load(lookup, device, "/%s")
        if _is_whole(lookup, seed):
            return [seed]
    return []


def lacks_its_disk(lookup: Lookup, seeds: list[Seed], record: Record | None) -> bool:
    """Whether `seeds` are only what is left of the record's, now that a disk is passed over."""
    if not record or not lookup.passed_over or any(s.kind == "config-disk" for s in seeds):
        return False
    if not record.whole:
        return "/dev/" in record.description
    before = record.proof.get("marks", [])
    return len(before) > len(seeds) and before[: len(seeds)] == marks(seeds)


def stored_seeds(lookup: Lookup, record: Record) -> list[Seed]:
    """The seeds of a local record, as they are now."""
    seeds, pattern = image_seeds(lookup), record.proof.get("seedfrom")
    if not pattern or len(record.proof.get("marks", ())) > len(seeds) + 1:  # a disk named it
        seeds += disk_seeds(lookup, seeds)
    return [*seeds, from_path(lookup, pattern)] if pattern else seeds


def from_path(lookup: Lookup, pattern: str) -> Seed:
    from tiny_ci.host.storage import seed_disks
    from tiny_ci.sources import media

    seed = Seed("seedfrom", pattern.removesuffix("/%s"))
    if media.admits(lookup, seed.place) and not seed.load(lookup, "", pattern).files:
        device, within = seed_disks.unmounted_under(lookup.host, pattern, not lookup.known)
        if device and media.admits(lookup, device):
            seed.load(lookup, device, within)
    return seed


def _is_whole(lookup: Lookup, seed: Seed) -> bool:
    """User-data alone makes a seed, but takes no machine away from another datasource."""
    if META in seed.files or USER not in seed.files:
        return META in seed.files
    if lookup.known and not lookup.known.source.startswith(("NoCloud", "None")):
        lookup.problems.warn(seed.place, "has no meta-data file, so it is no seed; add one")
        return False
    return True


def _from_words(kind: str, words: list[str]) -> list[Seed]:
    for word in reversed(words):
        # A backslash is left over where GRUB's quoting was doubled.
        name, *pairs = word.replace("\\;", ";").replace('"', "").split(";")
        if name.lower() in ("ds=nocloud", "ds=nocloud-net"):
            split = (pair.partition("=") for pair in pairs if pair)
            return [Seed(kind, kind, {SHORT_KEYS.get(key, key): v for key, _, v in split})]
    return []


def inline_seeds(lookup: Lookup) -> list[Seed]:
    settings = lookup.settings("NoCloud")
    seed = Seed("config", "datasource.NoCloud")
    for name in NAMES:
        value = settings[name.replace("-", "_")]
        if value.is_mapping and name == META:
            seed.keys = value.value
        elif value.is_mapping:
            from tiny_ci.state import codec

            marker = "" if name == NETWORK else "#cloud-config\n"
            seed.files[name] = encode(f"{marker}{codec.dumps(value.plain())}\n")
        elif value.given:
            seed.files[name] = encode(value.text())
    return [seed] if seed.files or seed.keys else []


def label(lookup: Lookup) -> str:
    settings = lookup.settings("NoCloud")
    return settings["fs_label"].line() if "fs_label" in settings else "cidata"


def disks(lookup: Lookup, patient: bool, expected: bool = False) -> list[str]:
    from tiny_ci.sources import media

    return media.labelled(lookup, label(lookup), patient, expected)
