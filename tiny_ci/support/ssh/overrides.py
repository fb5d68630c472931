"""The check at every boot that `ssh_pwauth` silently overrides no later edit."""

from __future__ import annotations

from tiny_ci.engine.context import Context
from tiny_ci.host import Host, sshd_config

RIVALS = "sshd rivals"  # this note lists the lines that `ssh_pwauth` was meant to override


def overridden(host: Host) -> list[str]:
    """The password settings that lose to a different one in a drop-in of ours."""
    found = sshd_config.values(host, "PasswordAuthentication")
    if not found or found[0][1] not in (sshd_config.DROP_IN, sshd_config.FIRST_DROP_IN):
        return []
    return [
        f"PasswordAuthentication {value} in {path} has no effect: {found[0][1]} comes first"
        for value, path in found
        if value.lower() != found[0][0].lower()
    ]


def name_lost_edits(context: Context) -> None:
    known = context.recall(RIVALS)
    for text in overridden(context.host) if known or "ssh_pwauth" in context.config else ():
        if text not in known:  # without the note, the line may be the image's
            (context.warn if known else context.notice)(f"{text}; change it there")
