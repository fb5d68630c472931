"""The four stages as systemd and the state files know them."""

from __future__ import annotations

from tiny_ci.host import Host, kernel
from tiny_ci.state.layout import DISABLING_FILE, RUN


class Stage:
    """`key` names it in status.json, `event` in the log, and `group` in the module table."""

    def __init__(self, name: str, key: str, banner: str, event: str, group: str, *names: str):
        self.name, self.key, self.banner, self.event, self.group = name, key, banner, event, group
        # cloud-init's name is the real one: an alias is not `enabled`, and has no journal.
        self.unit, *self.aliases = (f"{each}.service" for each in (*names, f"tiny-ci-{name}"))
        self.done_marker = f"{RUN}/done-{name}"  # for its unit, from an earlier stage's process
        self.failed_marker = f"{RUN}/failed-{name}"  # from its unit, with systemd's word for why


# fmt: off
STAGES = LOCAL, NETWORK, CONFIG, FINAL = (
    Stage("local", "init-local", "init-local", "init-local", "init",
          "cloud-init-local", "cloud-init-main"),
    Stage("network", "init", "init", "init-network", "init", "cloud-init-network", "cloud-init"),
    Stage("config", "modules-config", "modules:config", "modules-config", "config", "cloud-config"),
    Stage("final", "modules-final", "modules:final", "modules-final", "final", "cloud-final"),
)
# fmt: on
# `modules --mode init`, which is no part of a boot and has no place in its status.
INIT_MODULES = Stage("init", "", "modules:init", "modules-init", "init")
NO_DATASOURCE, ENABLED = f"{RUN}/disabled", f"{RUN}/enabled"
# Ordinary services need not wait for us any longer. If that came too soon, the file says why.
RELEASED = f"{RUN}/services-released"
WANTS_SEED = f"{RUN}/wants-seed"  # udev is to tell us of each disk that comes
USB_SEEDS = f"{RUN}/usb-seeds"  # the places that are to get a receipt
REBOOT = f"{RUN}/reboot-at-end"  # a module's work needs one, after the final stage
REBOOT_UNIT = "tiny-ci-reboot.service"
MARKERS = tuple(path for each in STAGES for path in (each.done_marker, each.failed_marker))
DISABLING_WORD = "cloud-init=disabled"


def switched_off(host: Host) -> str:
    """How the owner has disabled the boot, if a file or the kernel's line does."""
    if host.exists(DISABLING_FILE):
        return "marker-file"
    return "kernel-command-line" if DISABLING_WORD in kernel.words(host) else ""
