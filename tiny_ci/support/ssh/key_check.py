"""The check at every boot that the SSH server has its host keys."""

from __future__ import annotations

from tiny_ci import table
from tiny_ci.engine.context import Context
from tiny_ci.support.ssh import host_keys
from tiny_ci.support.ssh.host_keys import DROPBEAR_KEYS, OPENSSH_KEYS


def make_missing_keys(context: Context) -> None:
    """Before the SSH server starts, make again any key that is missing or empty."""
    config = context.config
    listed = config[table.LIST_KEYS[table.INIT]]
    items = (i["name"] if i.is_mapping else [*i.items(), i][0] for i in listed.items())
    if listed.given and "ssh" not in [table.canonical(str(item.value)) for item in items]:
        return
    host, wanted = context.host, host_keys.read(config)
    if host_keys.incomplete(host, wanted) and (
        host.which("sshd") or (host_keys.for_openssh(host) and host.has_tool("ssh-keygen"))
    ):
        from tiny_ci.support.ssh import keygen

        context.attempt(OPENSSH_KEYS, keygen.make_missing, wanted)
    if host_keys.for_dropbear(host):
        from tiny_ci.support.ssh import dropbear

        if dropbear.incomplete(host, wanted.kinds):
            from tiny_ci.support.ssh import dropbear_setup

            context.attempt(DROPBEAR_KEYS, dropbear_setup.make_missing, wanted)
