"""systemd's services: looked at first, then acted on."""

from __future__ import annotations

from tiny_ci.host import Host

UNIT_FOLDERS = (
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
)


def full_name(name: str) -> str:
    kinds = (".service", ".socket", ".target", ".timer", ".mount", ".path")
    return name if name.endswith(kinds) else f"{name}.service"


def is_booted(host: Host) -> bool:
    return host.running and host.is_dir("/run/systemd/system")


def is_installed(host: Host, name: str) -> bool:
    unit = full_name(name)
    if "@" in unit:
        unit = f"{unit.partition('@')[0]}@.{unit.rpartition('.')[2]}"
    return any(host.is_file(f"{folder}/{unit}") for folder in UNIT_FOLDERS)


def is_masked(host: Host, name: str) -> bool:
    return host.link(f"{UNIT_FOLDERS[0]}/{full_name(name)}") == "/dev/null"


def is_usable(host: Host, name: str) -> bool:
    return is_installed(host, name) and not is_masked(host, name)


def is_enabled(host: Host, name: str) -> bool:
    top, unit = UNIT_FOLDERS[0], full_name(name)
    wanters = [entry for entry in host.names(top) if entry.endswith((".wants", ".requires"))]
    linked = any(host.link(f"{top}/{wanter}/{unit}") for wanter in wanters)
    return linked and not is_masked(host, unit)


def is_active(host: Host, name: str) -> bool:
    if host.early or not is_booted(host):
        return False
    state = host.query(["systemctl", "is-active", "--", name]).out.strip()
    return state in ("active", "activating", "reloading")


def enable(host: Host, name: str) -> bool:
    return not is_enabled(host, name) and _switch(host, "enable", name)


def disable(host: Host, name: str) -> bool:
    return is_enabled(host, name) and _switch(host, "disable", name)


def start(host: Host, name: str, wait: bool = False) -> bool:
    """Jobs are only queued unless `wait`: a service that follows our unit would deadlock it."""
    return not is_active(host, name) and _job(host, "start", name, wait)


def stop(host: Host, name: str, wait: bool = False) -> bool:
    return is_active(host, name) and _job(host, "stop", name, wait)


def cancel(host: Host, name: str) -> bool:
    """Stop it, or drop its start from the boot's queue, where disabling it leaves it."""
    return _job(host, "stop", name, wait=False)


def restart(host: Host, name: str, wait: bool = False) -> bool:
    return _job(host, "restart", name, wait)


def reload(host: Host, name: str) -> bool:
    """Make a running service read its files again; one that starts later reads them anyway."""
    return is_active(host, name) and _job(host, "reload-or-restart", name, wait=False)


def _job(host: Host, verb: str, name: str, wait: bool) -> bool:
    flags = [] if wait and not host.early else ["--no-block"]
    host.run(["systemctl", verb, *flags, "--", name], change=("service", name, verb))
    return host.running


def _switch(host: Host, verb: str, name: str) -> bool:
    if not host.running and not (is_installed(host, name) and host.has_tool("systemctl")):
        host.skipped("service", name, f"cannot {verb} it: the unit or systemctl is missing")
        return False
    if not host.dry:
        host.disk.recorder.note("service", name, verb)
        # For a SysV script systemctl would chroot, which fails under fakeroot or another processor.
        env = {} if host.running else {"SYSTEMCTL_SKIP_SYSV": "1"}
        result = host.tool(["systemctl", f"--root={host.root}", verb, "--", name], env=env)
        if result.code:
            failure = result.failure("systemctl")
            raise type(failure)(f"cannot {verb} {name}: {failure}")
        host.unflushed.add("/etc")
    host.changed("service", name, verb)
    return True
