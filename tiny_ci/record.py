"""Plain records: a datasource's answer, and the user-data that was parsed from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

NONE_ID = "iid-datasource-none"  # the instance id where there is no datasource


class Record:
    """Plain data, stored as it is: a field may be added, but never renamed."""

    def __init__(self, source: str, instance_id: str) -> None:
        self.source = source  # its name in `datasource_list`
        self.instance_id = instance_id
        self.description = f"DataSource{source}"
        self.platform = source.lower()
        self.subplatform = "unknown"
        self.cloud_name = "unknown"
        self.hostname = ""
        self.region = ""
        self.zone = ""
        self.launch_index: int | None = None
        self.public_keys: list[str] = []
        # Where the platform manages users: each key's user ("" for the default), line and expiry.
        self.user_keys: list[list[Any]] | None = None
        self.user_data: bytes | None = b""  # None: it could not be read
        self.vendor_data: list[bytes] = []
        self.vendor_data2: list[bytes] = []
        self.network_config = ""  # version 1 or 2, OpenStack's, or ifupdown's
        self.network_events = ["boot-new-instance"]  # when it is applied, unless `updates` says
        self.config: dict[str, Any] = {}  # a layer between the image's config and vendor-data
        self.devices: dict[str, str] = {}  # `ephemeral0` and the like
        self.metadata: dict[str, Any] = {}  # `ds.meta_data` in templates
        self.extra: dict[str, Any] = {}  # the other keys of `ds`
        self.private: list[str] = []  # the keys of `ds` that only root may read
        self.proof: dict[str, Any] = {}  # whatever the source needs to confirm the id offline
        self.files: dict[str, bytes] = {}  # put in place for a new instance
        self.seed_paths: list[str] = []  # the folders and devices that it was read from
        self.remote = False  # reading it again needs the network
        self.announces = False  # the platform waits to hear from a new instance
        self.missing: list[str] = []  # the fields that could not be read yet, because of an outage
        self.whole = True  # False: the stored record is lost, and only its id is known

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Record:
        record = cls(stored["source"], stored["instance_id"])
        vars(record).update(stored)
        return record

    def but(self, **changes: Any) -> Record:
        """A shallow copy with these fields changed."""
        return self.restore({**vars(self), **changes})

    @property
    def default_user(self) -> dict[str, Any]:
        """A copy of what the platform says of the default user."""
        return dict(self.config.get("system_info", {}).get("default_user", {}))

    @property
    def content(self) -> tuple[object, ...]:
        """What a user can edit in a seed."""
        vendor = self.vendor_data, self.vendor_data2
        keys = self.public_keys + (self.user_keys or [])
        return self.user_data, vendor, self.network_config, self.hostname, keys

    @property
    def is_cloud(self) -> bool:
        """Whether a platform's metadata service gave it. Such a one is asked on every boot."""
        return self.remote and self.source != "NoCloud"

    @property
    def heading(self) -> str:
        return f"{self.description.partition(' ')[0]}: {self.description}"

    @property
    def cloud_id(self) -> str:
        if self.cloud_name == "aws" and self.region.startswith(("cn-", "us-gov-")):
            return "aws-china" if self.region.startswith("cn-") else "aws-gov"
        if self.cloud_name == "azure" and self.region.startswith("china"):
            return "azure-china"
        return self.platform if self.cloud_name == "unknown" else self.cloud_name


class Script(NamedTuple):
    name: str
    raw: bytes
    is_vendors: bool = False


class UserData(NamedTuple):
    """Parsed user-data and vendor-data, or one file. Its fields are stored by name."""

    layers: list[dict[str, Any]]  # of cloud-config, the most important first
    problems: list[tuple[str, str]]  # each with its level
    documents: list[tuple[str, str]] | None = None  # names and texts; None: in a file of their own
    scripts: Sequence[Script] = ()  # those that were not saved
    complete: bool = True  # False: a later boot may get more
    boothooks: Sequence[str] = ()  # their paths
    handled: Sequence[str] = ()  # the sources with a part handler that runs on every boot
    paths: dict[str, str] | None = None  # where each script was saved, by `Part.trail`
    joins: Sequence[dict[str, Any]] = ()  # for each layer, its lists that join those below it
    has_templates: bool = True  # so it may read otherwise when the meta-data changes
