"""selinux: set SELinux's mode, as on Amazon Linux."""

from __future__ import annotations

from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError
from tiny_ci.host import Host
from tiny_ci.host.fs.labels import RELABEL
from tiny_ci.support import variables

FILE, SWITCH = "/etc/selinux/config", "/sys/fs/selinux/enforce"
# Amazon Linux's own power_state reboots if this exists.
REBOOT_FLAG = "/run/cloud-init-selinux-reboot"
DISABLED, OFF = "disabled", "selinux=0"
# Each mode, and the kernel arguments that would overrule it.
OVERRULED_BY = {"enforcing": (OFF, "enforcing=0"), "permissive": (OFF, "enforcing=1"), DISABLED: ()}


class Settings(NamedTuple):
    mode: str
    reboot: bool


def parse(config: Config, problems: Problems) -> Settings | None:
    given = config["selinux"].only("mode", "selinux_no_reboot")
    settings = Settings(given["mode"].choice(OVERRULED_BY), not given["selinux_no_reboot"].flag())
    return settings if settings.mode and given.ok else None


def run(settings: Settings, context: Context) -> None:
    host, mode = context.host, settings.mode
    if not host.is_file(FILE):
        if mode == DISABLED:
            return
        raise ConfigError(f"this image has no {FILE}", "install a SELinux policy, or drop the key")
    # Files made while it was off have no label, and enforcing on those locks everyone out.
    if mode != DISABLED and variables.read(host, FILE).get("SELINUX", "").lower() == DISABLED:
        host.write(RELABEL, "")
    variables.assign(host, FILE, {"SELINUX": mode})
    if host.which("grubby"):
        _set_kernel_arguments(host, mode)
    now = {"1": "enforcing", "0": "permissive"}.get(host.text(SWITCH).strip(), DISABLED)
    if not host.running or now == mode:
        return
    if DISABLED in (now, mode):
        context.notice(f"SELinux is {mode} from the next boot on")
    else:
        host.run(["setenforce", str(int(mode == "enforcing"))])
    if settings.reboot:
        host.write(REBOOT_FLAG, "")


def _set_kernel_arguments(host: Host, mode: str) -> None:
    if not host.running:
        host.run(["grubby"], change=("setting", "kernel arguments", ""))
        return
    listing = host.query(["grubby", "--info=ALL"]).out.splitlines()
    kernels = [line[5:].strip('"').split() for line in listing if line.startswith("args=")]
    wrong = [word for word in OVERRULED_BY[mode] if any(word in kernel for kernel in kernels)]
    if OFF in wrong:
        host.write(RELABEL, "")
    if wrong:
        host.run(["grubby", "--update-kernel=ALL", f"--remove-args={' '.join(wrong)}"])
    if mode == DISABLED and not all(OFF in kernel for kernel in kernels):
        host.run(["grubby", "--update-kernel=ALL", f"--args={OFF}"])
