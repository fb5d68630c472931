"""Every kind of thing that modules record, and undoing many of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from tiny_ci.engine.context import Context, Kind
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.support import logins, placeholder, secret_files, sudoers, wizard
from tiny_ci.support.ssh import authorized_keys, dropbear_setup, sshd

Made = dict[tuple[str, str], str]  # details, by kind and subject

WRITERS = (
    logins,
    secret_files,
    sudoers,
    authorized_keys,
    dropbear_setup,
    sshd,
    placeholder,
    wizard,
)
KINDS = {kind.name: kind for writer in WRITERS for kind in writer.KINDS}


def undoing(host: Host, things: Made, kinds: Mapping[str, Kind]) -> Iterator[Callable[[], object]]:
    """The steps that undo these things, each of which may fail alone."""
    joined: dict[tuple[str, str], list[str]] = {}
    single = {}
    for (name, subject), detail in things.items():
        if kinds[name].joins:
            path, _, item = subject.rpartition(" ")
            joined.setdefault((name, path), []).append(item)
        else:
            single[name, subject] = detail
    for (name, path), items in joined.items():
        single[name, f"{path} " + "\n".join(items)] = ""
    for (name, subject), detail in sorted(single.items()):
        if undo := kinds[name].undo:
            yield partial(undo, host, subject, detail)


def withdraw(context: Context, things: Made, whose: str) -> None:
    """Undo these logins at boot, and name the places that changed."""
    with context.host.watching() as changes:
        for step in undoing(context.host, things, KINDS):
            try:
                step()
            except (OSError, Failure) as error:
                context.fail("", error)
    if changes:
        places = ", ".join(dict.fromkeys(change.subject for change in changes))
        context.notice(f"{whose} are withdrawn: {places}")
