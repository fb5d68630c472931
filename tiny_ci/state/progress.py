"""How this boot stands, as `status` and `cloud-id` tell it."""

from __future__ import annotations

from typing import Any

from tiny_ci.host import Host, jobs, services
from tiny_ci.state import lock, status, units
from tiny_ci.state.layout import RUN
from tiny_ci.state.report import timestamp

NOT_STARTED, RUNNING, DONE, ERROR, DISABLED = "not started", "running", "done", "error", "disabled"
REBOOTING = "About to reboot, for the new settings"


def summary(host: Host, waiting: bool = False, is_strict: bool = False) -> dict[str, Any]:
    """For one who is `waiting`, a boot that has not started and never will is an error.

    Only a strict summary is degraded by a failed item of a command list, which cloud-init ignores.
    """
    # systemd is asked first: a unit that has ended by then has also written its status.
    ended = status.read(host, status.RESULT) is not None
    dead = "" if ended else _why_nothing_will_run(host)
    v1 = status.read(host) or {}
    ended = status.read(host, status.RESULT) is not None
    stages = {key: v1[key] for key in status.STAGE_KEYS if key in v1}
    for stage in stages.values():
        stage.pop(status.OWNERS, None)
    failed = [text for stage in stages.values() for text in stage.get("failed_commands", ())]
    code = _boot_code(host, bool(stages))
    errors = [text for stage in stages.values() for text in stage["errors"]]
    warnings = [
        text for stage in stages.values() for text in stage["recoverable_errors"].get("WARNING", ())
    ]
    reboot = _awaited_reboot(host) if ended else ""
    phase = DONE if ended and not reboot else RUNNING if stages else NOT_STARTED
    if code.startswith("disabled"):
        phase = DISABLED
    elif dead and not ended and (stages or waiting or dead.endswith("failed")):
        phase, errors = DONE, [*errors, dead]
    errors += status.outside_errors(host)
    saved = host.stat(f"{RUN}/{status.STATUS}") if stages else None
    is_degraded = warnings or (failed and is_strict)
    extended = f"error - {phase}" if errors else f"degraded {phase}" if is_degraded else phase
    return {
        **stages,
        "status": ERROR if errors else phase,
        "extended_status": extended,
        "boot_status_code": code,
        "last_update": timestamp(saved.st_mtime) if saved else "",
        "detail": reboot or _detail(v1, code),
        "datasource": (v1.get("datasource") or "").partition(" ")[0][len("DataSource") :].lower(),
        "stage": v1.get("stage"),
        "errors": errors,
        "recoverable_errors": {"WARNING": warnings} if warnings else {},
        "failed_commands": failed,
        "notices": [text for stage in stages.values() for text in stage.get("notices", ())],
    }


def is_over(found: dict[str, Any]) -> bool:
    return not found["extended_status"].endswith((NOT_STARTED, RUNNING))


def _awaited_reboot(host: Host) -> str:
    """Until systemd shows that it was called off. Late in a shutdown, systemd does not answer."""
    if not host.exists(units.REBOOT) or not services.is_booted(host):
        return ""
    if lock.is_held(host):
        return "Arranging a reboot"  # `power_state` may yet take its place
    if units.REBOOT_UNIT in jobs.running(host) or services.is_active(host, units.REBOOT_UNIT):
        return REBOOTING
    state = host.query(["systemctl", "is-system-running"]).out.strip()
    return "" if state in ("starting", "running", "degraded") else REBOOTING


def _detail(v1: dict[str, Any], code: str) -> str:
    if code.startswith("disabled"):
        how = code.removeprefix("disabled-by-").replace("generator", "the lack of a datasource")
        return f"Cloud-init disabled by {how}"
    if v1.get("stage"):
        return f"Running in stage: {v1['stage']}"
    return v1.get("datasource") or ""


def _boot_code(host: Host, has_started: bool) -> str:
    how = units.switched_off(host)
    if not how and not has_started and services.is_booted(host):
        environment = host.query(["systemctl", "show-environment"]).out.split()
        if f"KERNEL_CMDLINE={units.DISABLING_WORD}" in environment:
            how = "environment-variable"
    if not how and host.exists(units.NO_DATASOURCE):
        how = "generator"
    if how:
        return f"disabled-by-{how}"
    return "enabled-by-generator" if host.exists(units.ENABLED) else "unknown"


def _why_nothing_will_run(host: Host) -> str:
    """Empty while any stage's unit is running or queued."""
    if not services.is_booted(host) or lock.is_held(host):
        return ""
    names = [stage.unit for stage in units.STAGES]
    shown = host.query(["systemctl", "show", "--property=Id,ActiveState,Job", *names])
    blocks = [
        dict(line.partition("=")[::2] for line in block.splitlines())
        for block in shown.out.strip().split("\n\n")
    ]
    if shown.code:  # without D-Bus, only root can ask
        in_last = (status.read(host) or {}).get("stage") == units.FINAL.key
        has_died = in_last and lock.was_abandoned(host)
        return f"the boot did not finish: {units.FINAL.unit} failed" if has_died else ""
    if any(b.get("Job") or b.get("ActiveState") == "activating" for b in blocks):
        return ""
    failed = [block["Id"] for block in blocks if block.get("ActiveState") == "failed"]
    if failed:
        return f"the boot did not finish: {failed[-1]} failed"
    return "the boot did not finish: systemd has no job for its last stage; see `journalctl -b`"
