"""The check at every boot that the SSH server has its host keys."""

from __future__ import annotations

from tiny_ci import table
from tiny_ci.engine.context import Context
from tiny_ci.state import instances
from tiny_ci.support.ssh import host_keys
from tiny_ci.support.ssh.host_keys import DROPBEAR_KEYS, OPENSSH_KEYS


def make_missing_keys(context: Context, has_instance: bool) -> None:
    """Before the SSH server starts, make again any key that is missing or empty.

    After `clean` the keys are another machine's. An instance replaces them in its ssh module.
    """
    host, marker = context.host, context.layout.stale_host_keys
    is_stale = instances.is_marked(host, marker)
    renew = is_stale and not has_instance and context.config["ssh_deletekeys"].flag(True)
    _make_keys(context, renew)
    if is_stale and not context.has_failed:
        host.flush()
        host.discard(marker)


def _make_keys(context: Context, renew: bool) -> None:
    config = context.config
    listed = config[table.LIST_KEYS[table.INIT]]
    items = (i["name"] if i.is_mapping else [*i.items(), i][0] for i in listed.items())
    if listed.given and "ssh" not in [table.canonical(str(item.value)) for item in items]:
        return
    host, wanted = context.host, host_keys.read(config)
    if renew and not wanted.kinds:  # there would be no new key in place of the old ones
        return
    if (renew or host_keys.incomplete(host, wanted)) and (
        host.which("sshd") or (host_keys.for_openssh(host) and host.has_tool("ssh-keygen"))
    ):
        from tiny_ci.support.ssh import keygen

        context.attempt(OPENSSH_KEYS, keygen.replace if renew else keygen.make_missing, wanted)
    if host_keys.for_dropbear(host):
        from tiny_ci.support.ssh import dropbear

        if renew or dropbear.incomplete(host, wanted.kinds):
            from tiny_ci.support.ssh import dropbear_setup

            make = dropbear_setup.replace if renew else dropbear_setup.make_missing
            context.attempt(DROPBEAR_KEYS, make, wanted)
