"""Datasources: which ones this machine has, and what they say.

A source is a file with `read` and some of these other functions. Only `read` and the last two may
use the network.

- `read(lookup) -> Record | None` raises MustWait if it needs a network and has none yet.
- `detect(lookup) -> (found, why)`, unless `detection.SIGNS` says it all.
- `confirm(lookup, record) -> bool` says that the stored record holds, where DMI cannot.
- `edited(lookup, record) -> bool` says that the seed differs from the stored record.
- `announce(lookup, config)` tells the platform that a new instance is up.
- `announce_failure(lookup, reason)` tells it instead that the instance could not be set up.

A cloud's `read` runs on every boot. It fetches the user-data inside `Service.downloading`, and each
thing that an instance can do without inside `Service.part`, so that a fault costs only that.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from tiny_ci import limits
from tiny_ci.config.problems import NOTICE, WARNING, Problems
from tiny_ci.config.values import Config
from tiny_ci.errors import Failure, MustWait, Skip, Transient, describe
from tiny_ci.host import Host, kernel, links
from tiny_ci.record import NONE_ID, Record

if TYPE_CHECKING:
    Found = TypeVar("Found")

# In the order in which they are tried.
FILES = {
    "NoCloud": "nocloud",
    "ConfigDrive": "config_drive",
    "LXD": "lxd",
    "Azure": "azure",
    "VMware": "vmware",
    "OVF": "ovf",
    "GCE": "gce",
    "OpenStack": "openstack",
    "Ec2": "ec2",
    "Hetzner": "hetzner",
    "Oracle": "oracle",
    "Akamai": "akamai",
    "None": "none",
}
DMI = "/sys/class/dmi/id"
CONFIG_DRIVE_LABEL = "config-2"
CREDENTIALS, SYSTEM_CREDENTIALS = "systemd-credentials", "/run/credentials/@system"
DETECTION_FILE = "/etc/cloud/ds-identify.cfg"
SIGNERS = "/etc/cloud/allowed_signers"
HAS_OWNER = "a USB disk changes no machine that has an instance, until `tiny-ci clean`"


class Lookup:
    """What a source may look at."""

    def __init__(
        self, host: Host, config: dict[str, Any], cloud_dir: str, known: Record | None, online: bool
    ) -> None:
        self.host, self.cloud_dir, self.known, self.online = host, cloud_dir, known, online
        self.may_ask = host.running  # for an image tree, the metadata would be the builder's
        self.is_first_boot = False  # of the known instance; set for `announce`
        self.problems = Problems()
        self.config = Config(config, self.problems)
        self.failed_download = ""  # why a record's user-data is None
        self.obstacle = ""  # why a place for a seed could not be looked at
        self.has_owner = bool(known and known.instance_id != NONE_ID)  # a datasource set it up
        self.needs_signature = has_signers(host)
        self.refused: dict[str, str] = {}  # each seed with no valid signature, and its level
        self.usb_refusal = HAS_OWNER if self.has_owner else ""  # why no USB disk may give a seed
        self.has_seedfrom = False  # the image names a seedfrom
        self.on_usb: set[str] = set()  # the devices and folders that are on a USB disk
        self.passed_over: dict[str, str] = {}  # each unused seed's place, and why
        self._has_dmi: bool | None = None
        self._dmi: dict[str, str] = {}
        self._line: str | None = None  # the kernel's command line
        self._detection_file = self.optional(lambda: host.text(DETECTION_FILE), "")

    def settings(self, name: str) -> Config:
        return self.config["datasource"][name]

    def read(self, path: str) -> bytes | None:
        """Read a seed's file, unless it is too large."""
        info = self.host.stat(path)
        if info and info.st_size > limits.BYTES:
            raise Failure(f"{path}: over the limit of {limits.SIZE}")
        return self.host.read(path)

    def optional(self, read: Callable[[], Found], otherwise: Found) -> Found:
        """Read what an instance can do without. A lasting fault there must not cost the keys."""
        try:
            return read()
        except Transient:
            raise
        except (Failure, OSError) as error:
            self.ignore(error)
            return otherwise

    def ignore(self, error: Exception) -> None:
        self.problems.warn("", f"{describe(error)}; it is ignored")

    def refuse(self, place: str, why: str, is_harmless: bool = True) -> None:
        """Pass over a seed that has no valid signature."""
        level = NOTICE if is_harmless and self.has_owner else WARNING
        self.passed_over[place], self.refused[place] = why, level

    def name_passed_over(self) -> list[str]:
        # User-data that an earlier boot failed to get will not come from such a disk either.
        lacks_data = self.known and self.known.whole and self.known.user_data is None
        usual = WARNING if lacks_data else NOTICE
        texts = [f"the seed in {at} is passed over: {why}" for at, why in self.passed_over.items()]
        levels = [self.refused.get(place, usual) for place in self.passed_over]
        self.problems.add_lines(zip(levels, texts))
        return texts

    def has_folder(self, path: str) -> bool:
        """Whether a seed's folder is there. One that cannot be looked at hides no other seed."""
        top = f"{self.cloud_dir}/seed"
        try:  # from the top, so that a fault there is named once for all the sources
            return (not path.startswith(top) or self.host.is_dir(top)) and self.host.is_dir(path)
        except OSError as error:
            self.obstacle = self.obstacle or f"{describe(error)}; it is ignored"
            return False

    def dmi(self, field: str) -> str:
        """A DMI field. It is empty in a container, and for a user who may not read it."""
        host = self.host
        if self._has_dmi is None:
            self._has_dmi = not (host.sees_builder or kernel.in_container(host))
        if not self._has_dmi:
            return ""
        if field not in self._dmi:
            self._dmi[field] = self._read_dmi(field)
        return self._dmi[field]

    def _read_dmi(self, field: str) -> str:
        try:
            return self.host.text(field if field.startswith("/") else f"{DMI}/{field}").strip()
        except OSError:
            return ""

    def option(self, *names: str, key: str = "") -> str:
        """The last of these options on the kernel's line, or else `key` of ds-identify.cfg."""
        if self._line is None:
            self._line = kernel.command_line(self.host)
        is_there = any(f"{name}=" in self._line for name in names)
        if is_there and (value := kernel.option(self.host, *names)):
            return value
        for line in reversed(self._detection_file.splitlines() if key else []):
            name, _, value = line.partition("#")[0].partition(":")
            if name.strip("\ufeff \t") == key:
                return value.strip("\"' \t")
        return ""

    @property
    def policy(self) -> list[str]:
        return self.option("ci.di.policy", key="policy").replace(" ", "").split(",")

    @property
    def named(self) -> list[str]:
        """The sources that the kernel's line or ds-identify.cfg forces: one, or none."""
        forced = self.option("ds", "ci.ds", "ci.datasource", key="datasource")
        return [forced.partition(";")[0].strip("\\")] if forced else []

    @property
    def listed(self) -> list[str]:
        items = self.config["datasource_list"].items()
        return [name for item in items for name in item.text("None").replace(",", " ").split()]

    def interfaces(self) -> dict[str, str]:
        """The name of each Ethernet interface, by its MAC address."""
        found = [link for link in links.every(self.host) if link.read("type") == "1"]
        # A bridge has its card's address, and so has an accelerated twin. The card comes last.
        found.sort(key=lambda link: (link.is_card, not link.has("master")))
        return {link.read("address"): link.name for link in found}

    def cards(self) -> list[str]:
        """The MAC addresses of the Ethernet interfaces that are hardware."""
        named = self.interfaces().items()
        return sorted(mac for mac, name in named if links.Link(self.host, name).is_card)

    def require_network(self) -> None:
        if not self.may_ask:
            raise Skip("no metadata service is asked for an image tree")
        if not self.online:
            raise MustWait

    def stored(self, record: Record) -> Record | None:
        """What an earlier boot stored of the same instance."""
        known = self.known
        return known if known and known.instance_id == record.instance_id else None

    def vouch(self, record: Record, field: str) -> None:
        """Let later boots know the machine offline, if this DMI field holds the record's id."""
        value = self.dmi(field)
        if record.instance_id.lower() in (value.lower(), byte_swapped(value.lower())):
            record.proof.update(dmi=[field, value], cards=self.cards())

    def is_same_machine(self) -> bool | None:
        """Whether DMI is as it was for the known instance; None if it cannot tell."""
        field, value = self.known.proof.get("dmi", ("", "")) if self.known else ("", "")
        return self.dmi(field) == value if field else None

    def is_another_machines(self, record: Record) -> bool:
        """Whether DMI still holds the known instance's id, and its service has given another."""
        known = self.known
        if not known or known.source != record.source or self.stored(record):
            return False
        value = known.proof["dmi"][1].lower() if self.is_same_machine() else ""
        return known.instance_id.lower() in (value, byte_swapped(value))

    def can_do_without(self, name: str) -> bool:
        """Whether the machine has this cloud's data already, so that an outage costs it little."""
        known = self.known
        if not known or known.source != name or not known.is_cloud or known.user_data is None:
            return False
        return self.is_same_machine() is not False


def has_signers(host: Host) -> bool:
    """A file that cannot be looked at counts, and so does a broken link."""
    try:
        return host.stat(SIGNERS, follow=False) is not None
    except OSError:
        return True


def byte_swapped(uuid: str) -> str:
    """Firmware and kernels disagree on the byte order of a UUID's first three fields."""
    fields = uuid.split("-")
    if len(fields) != 5:
        return uuid
    turned = ["".join(f[at - 2 : at] for at in range(len(f), 0, -2)) for f in fields[:3]]
    return "-".join([*turned, *fields[3:]])


def source(name: str) -> Any:
    module = f"tiny_ci.sources.{FILES[name]}"
    __import__(module)
    return sys.modules[module]


def confirm(lookup: Lookup, record: Record) -> bool:
    """Whether the stored record holds. If not, a search meets any trouble again, and reports it."""
    try:
        return _holds(lookup, record)
    except Exception:
        return False


def _holds(lookup: Lookup, record: Record) -> bool:
    # An image that was built from a seed may since have been told to use its cloud.
    wanted = lookup.named or lookup.listed
    if wanted and not any(name.lower().startswith(record.source.lower()) for name in wanted):
        return False
    if record.is_cloud:
        return False
    if "dmi" in record.proof:
        field, value = record.proof["dmi"]
        # A new card needs a new network config. One that is missing may only be late.
        return lookup.dmi(field) == value and set(lookup.cards()) <= set(record.proof["cards"])
    return record.source == "NoCloud" and bool(source(record.source).confirm(lookup, record))


def edited(lookup: Lookup, record: Record) -> bool:
    """Whether a local seed differs from the record. One that is gone or unreadable does not."""
    if record.source not in FILES or not record.whole or record.remote:
        return False
    module = source(record.source)
    try:
        if hasattr(module, "edited"):
            return bool(module.edited(lookup, record))
        fresh = module.read(lookup)
    except Exception:
        return False
    if not fresh:
        return False
    return bool(fresh.instance_id != record.instance_id or fresh.content != record.content)
