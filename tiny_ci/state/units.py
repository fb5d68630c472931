"""The four stages as systemd and the state files know them."""

from __future__ import annotations

from tiny_ci.host import Host, kernel
from tiny_ci.host.services import UNIT_FOLDERS
from tiny_ci.state.layout import DISABLING_FILE, RUN


class Stage:
    """`key` names it in status.json, `event` in the log, and `group` in the module table."""

    def __init__(self, name: str, key: str, banner: str, event: str, group: str, *aliases: str):
        self.name, self.key, self.banner, self.event, self.group = name, key, banner, event, group
        self.unit = f"tiny-ci-{name}.service"
        self.aliases = [f"{alias}.service" for alias in aliases]
        self.marker = f"{RUN}/skip-{name}"  # its unit has nothing left to do


# fmt: off
STAGES = (
    Stage("local", "init-local", "init-local", "init-local", "init", "cloud-init-local"),
    Stage("network", "init", "init", "init-network", "init", "cloud-init", "cloud-init-network"),
    Stage("config", "modules-config", "modules:config", "modules-config", "config", "cloud-config"),
    Stage("final", "modules-final", "modules:final", "modules-final", "final", "cloud-final"),
)
# fmt: on
LOCAL, NETWORK, CONFIG, FINAL = STAGES
NO_DATASOURCE, ENABLED = f"{RUN}/disabled", f"{RUN}/enabled"
DISABLING_WORD = "cloud-init=disabled"


def customised(host: Host) -> tuple[set[Stage], set[Stage]]:
    """The stages that are masked, and those with a drop-in, under any of their names."""
    by_name = {name: stage for stage in STAGES for name in (stage.unit, *stage.aliases)}
    masked, with_drop_in = set(), set()
    for folder in {host.resolve(folder) for folder in UNIT_FOLDERS}:
        for name in host.names(folder, starting=("cloud-", "tiny-ci-")):
            path = f"{folder}/{name}"
            if (
                name in by_name
                and folder.startswith(("/etc", "/run"))
                and host.link(path) == "/dev/null"
            ):
                masked.add(by_name[name])
            elif name[:-2] in by_name and any(n.endswith(".conf") for n in host.names(path)):
                with_drop_in.add(by_name[name[:-2]])
    return masked, with_drop_in


def switched_off(host: Host) -> str:
    """How the owner has disabled the boot, if a file or the kernel's line does."""
    if host.exists(DISABLING_FILE):
        return "marker-file"
    return "kernel-command-line" if DISABLING_WORD in kernel.words(host) else ""
