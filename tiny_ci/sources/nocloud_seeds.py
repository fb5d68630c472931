"""NoCloud: finding the seeds, and reading their files."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tiny_ci.config.text import decode, encode
from tiny_ci.errors import Failure
from tiny_ci.host import kernel
from tiny_ci.record import Record
from tiny_ci.sources import CREDENTIALS, SIGNERS, SYSTEM_CREDENTIALS, Lookup
from tiny_ci.state import codec

META, USER, VENDOR, NETWORK = NAMES = ("meta-data", "user-data", "vendor-data", "network-config")
MANIFEST, SIGNATURE = SEAL = ("seed-manifest", "seed-manifest.sig")
OPTIONAL = {VENDOR: "vendor_data", NETWORK: "network_config"}  # the record's field for each
SHORT_KEYS = {"s": "seedfrom", "i": "instance-id", "h": "local-hostname"}
WORDS = ("dmi", "cmdline")  # the kinds of seed that are a `ds=nocloud;...`
# An instance id from one of these holds, whatever the later seeds say.
NEAR = (*WORDS, "seed-dir")


class Seed:
    """One input. The meta-data is in `keys`, or else still unparsed in `files`."""

    def __init__(self, kind: str, place: str, keys: dict[str, Any] | None = None) -> None:
        self.kind, self.place, self.keys = kind, place, keys
        self.dropped_from: dict[str, Any] = {}  # all the keys, where only some count
        self.files: dict[str, bytes] = {}
        self.unread: dict[str, Exception] = {}
        self.device = self.pattern = ""  # where the files are; `%s` stands for a file's name
        self.time = ""  # of its signature, once that is verified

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
        for name in (*NAMES, *SEAL) if lookup.needs_signature else NAMES:
            try:
                if (raw := get(name)) is not None:
                    self.files[name] = raw
            except (Failure, OSError) as error:
                if name == META and not (lookup.needs_signature and self.device):
                    raise
                self.unread[name] = error
        return self

    @property
    def mark(self) -> bytes:
        """Its meta-data as bytes, by which a later boot knows it."""
        keys = self.dropped_from or self.keys
        return self.files.get(META, b"") if keys is None else encode(repr(keys))

    def is_on_usb(self, lookup: Lookup) -> bool:
        return bool(lookup.on_usb & {self.place, self.device})

    @property
    def seal(self) -> bytes:
        """Its manifest and signature, and the size of each file; empty if it is unsigned."""
        if not self.files.get(SIGNATURE):
            return b""
        sizes = encode(repr({name: len(raw) for name, raw in self.files.items()}))
        return sizes + self.files.get(MANIFEST, b"") + self.files[SIGNATURE]

    @property
    def is_erased(self) -> bool:
        return bool(self.pattern) and self.files.get(SIGNATURE) == b""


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
        found = {name: why for name, why in found.items() if name not in replaced}
        found.update(seed.unread)
    return found


def near_seeds(lookup: Lookup) -> list[Seed]:
    """The seeds in DMI, on the kernel's line and in the seed directory."""
    seeds = [
        *_from_words("dmi", lookup.dmi("product_serial").split()),
        *_from_words("cmdline", kernel.words(lookup.host)),
    ]
    for seed in seeds if lookup.needs_signature else ():
        given = seed.dropped_from = seed.keys or {}
        seed.keys = {key: value for key, value in given.items() if key == "seedfrom"}
        if dropped := ", ".join(key for key in given if key not in seed.keys):
            why = f"the image has {SIGNERS}, so only its seedfrom counts, and not {dropped}"
            lookup.refuse(seed.place, why)
    return [*seeds, *folder_seeds(lookup, needing_signature=False)]


def folder_seeds(lookup: Lookup, needing_signature: bool) -> list[Seed]:
    """The seed directory. It needs a signature where it leads out of the image."""
    for name in ("nocloud", "nocloud-net"):
        folder = f"{lookup.cloud_dir}/seed/{name}"
        if lookup.has_folder(folder) and _leads_out(lookup, folder) == needing_signature:
            seed = Seed("seed-dir", folder).load(lookup, "", f"{folder}/%s")
            if _is_whole(lookup, seed):
                return [seed]
    return []


def _leads_out(lookup: Lookup, folder: str) -> bool:
    if not lookup.needs_signature:
        return False
    from tiny_ci.sources import media

    return not all(media.is_in_image(lookup, f"{folder}/{name}") for name in NAMES)


def offered_seeds(lookup: Lookup, patient: bool, expected: bool = False) -> list[Seed]:
    """Every seed that needs a signature, other than a `seedfrom`. None is verified yet."""
    seeds = folder_seeds(lookup, needing_signature=True)
    for device in disks(lookup, patient, expected and not seeds):
        seeds.append(seed := Seed("config-disk", device))
        try:
            seed.load(lookup, device, "/%s")
        except (Failure, OSError) as error:  # it must not hide the owner's seed
            seed.unread[META] = error
    return [seed for seed in seeds if seed.files or seed.unread]


def image_seeds(lookup: Lookup) -> list[Seed]:
    return [*near_seeds(lookup), *inline_seeds(lookup), *credential_seeds(lookup)]


def credential_seeds(lookup: Lookup) -> list[Seed]:
    """The system's own, not a unit's copies, so that a stage run by hand sees them too."""
    host = lookup.host
    if not lookup.has_folder(SYSTEM_CREDENTIALS) or host.sees_builder:
        return []
    seed = Seed("credentials", CREDENTIALS)
    try:
        seed.load(lookup, "", f"{SYSTEM_CREDENTIALS}/cloud-init.%s")
        names = {name.partition(".")[2] for name in host.names(SYSTEM_CREDENTIALS, "cloud-init.")}
    except PermissionError:  # `detect`, run by a user
        return []
    for name in sorted(names - {*NAMES, *SEAL}):
        text = f"the credential cloud-init.{name} is ignored: it is none of {', '.join(NAMES)}"
        lookup.problems.warn("", text)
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
    if lookup.needs_signature:
        seeds += offered_seeds(lookup, patient=not lookup.host.exists("/dev/disk"))
    elif not pattern or len(record.proof.get("marks", ())) > len(seeds) + 1:  # a disk named it
        seeds += disk_seeds(lookup, seeds)
    return [*seeds, from_path(lookup, pattern)] if pattern else seeds


def from_path(lookup: Lookup, pattern: str) -> Seed:
    from tiny_ci.host.storage import seed_disks
    from tiny_ci.sources import media

    seed = Seed("seedfrom", pattern.removesuffix("/%s"))
    is_admitted = media.admits(lookup, seed.place, can_be_signed=True)
    if is_admitted and not seed.load(lookup, "", pattern).files:
        device, within = seed_disks.unmounted_under(lookup.host, pattern, not lookup.known)
        if device and media.admits(lookup, device, can_be_signed=True):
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

    return media.labelled(lookup, label(lookup), patient, expected, can_be_signed=True)
