"""Where the state lives."""

from __future__ import annotations

import os

from tiny_ci.config.system import CACHE, CLOUD_DIR

RUN = "/run/cloud-init"
STAND_IN = f"{RUN}/state"  # for an image whose CLOUD_DIR cannot be written
CONFIG_CACHE = f"{CLOUD_DIR}/data/{CACHE}"  # a link, where the state is moved
LOG = "/var/log/cloud-init.log"
DISABLING_FILE = "/etc/cloud/cloud-init.disabled"

OWN_FOLDERS = "data instances sem"
BUILDERS_FOLDERS = (
    "handlers seed scripts scripts/per-boot scripts/per-instance scripts/per-once scripts/vendor"
)
INSTANCE_FOLDERS = "handlers scripts sem"
LONGEST_NAME = 255


class Layout:
    """`cloud` holds what the image's builder put there; `state`, usually the same, what we do."""

    def __init__(self, cloud_dir: str = CLOUD_DIR, state_dir: str = "") -> None:
        self.cloud = cloud_dir.rstrip("/")
        self.state = state_dir or self.cloud
        self.data = f"{self.state}/data"
        self.memory = f"{self.state}/made"  # what `clean` keeps of forgotten instances
        self.stale_host_keys = f"{self.memory}/stale-host-keys"  # a marker that `clean` leaves
        self.link = f"{self.state}/instance"
        self.no_instance = f"{self.data}/no-instance"  # for `apply` before any boot

    def instance(self, instance_id: str) -> str:
        name = os.fsencode(instance_id.replace("/", "_").replace("\0", "_"))[:LONGEST_NAME]
        return f"{self.state}/instances/{os.fsdecode(name) if name.strip(b'.') else '_'}"

    def own_folders(self, instance_id: str) -> list[str]:
        """Those that only a boot fills, each after its parent."""
        instance = self.instance(instance_id)
        shared = [f"{self.state}/{name}" for name in OWN_FOLDERS.split()]
        return [*shared, instance, *(f"{instance}/{name}" for name in INSTANCE_FOLDERS.split())]

    def builders_folders(self) -> list[str]:
        """Those that an image may bring filled."""
        return [f"{self.state}/{name}" for name in BUILDERS_FOLDERS.split()]
