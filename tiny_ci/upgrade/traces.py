"""Whether this is the root that an instance set up, where no marker says so."""

from __future__ import annotations

from tiny_ci.engine.machine import Instance, Machine
from tiny_ci.host.accounts import user_db
from tiny_ci.state import network_state, roots
from tiny_ci.state.ledger import DONE
from tiny_ci.support import host_names, logins, sudoers
from tiny_ci.support.ssh import authorized_keys, host_keys
from tiny_ci.upgrade import origins


def are_gone(machine: Machine, instance: Instance) -> bool:
    """An administrator removes an account or a key. Only a new root has lost every trace."""
    host, layout, ledger = machine.host, machine.layout, instance.ledger

    def is_on_root(path: str) -> bool:
        # A home that has no account may have been carried over.
        is_orphan = path.startswith("/home/") and not user_db.find(host, path.split("/")[2])
        return not is_orphan and not roots.has_survived(host, layout, ledger, path)

    files = network_state.stored(host, layout).get("files", ())
    ours = list(map(host.exists, files))  # no image has these
    shared = []  # an image may bring the like
    for key, detail in {**origins.given(machine, instance), **ledger.made}.items():
        kind, subject = key
        if kind == logins.ACCOUNT.name:
            shared.append(bool(user_db.find(host, subject)))
        elif kind == sudoers.RULES.name:
            ours.append(sudoers.TITLE.format(subject.split()[0]) in host.text(detail))
        elif kind == authorized_keys.KEY.name:
            path, _, blob = subject.rpartition(" ")
            ours += [blob in host.text(path)] if is_on_root(path) else []
    for (_, path), entry in ledger.entries.items():
        if entry.state == DONE and path.startswith("/") and is_on_root(path):
            shared += [] if host.exists(path) else [False]
    if name := host.text(f"{layout.data}/previous-hostname").strip():
        shared.append(host_names.stored_name(host) == name)
    has_booted = any(map(is_on_root, host_keys.present(host))) and any(shared)
    return not all(ours + shared) and not any(ours) and not has_booted
