"""Whether this boot owes a factory reset. Every boot asks, so the work itself is in `undo/`."""

from __future__ import annotations

from tiny_ci.boot import identity
from tiny_ci.boot.steps import Boot
from tiny_ci.config.problems import NOTICE
from tiny_ci.engine.machine import Machine
from tiny_ci.errors import Failure, describe
from tiny_ci.host import Host, kernel
from tiny_ci.host.fs.disk import Recorder
from tiny_ci.state import instances, originals, resets, roots
from tiny_ci.state.originals import DROPPED, ON_ROOT

WORD, FILE = "tiny-ci.reset", "tiny-ci-reset"
WORDS = {WORD, *(f"{WORD}={value}" for value in ("1", "yes", "true", "on"))}
FILES = (FILE, f"{FILE}.txt", f"{FILE}.txt.txt", f"{FILE}.rtf")  # editors add these unseen


def finish_earlier(boot: Boot) -> Boot:
    """One that was cut short, or that was done while another root was in use."""
    host = boot.machine.host
    progress = resets.read(host, boot.machine.layout)
    if progress.phase:
        from tiny_ci.boot.undo import at_boot

        boot = at_boot.finish(boot, progress)
    if (boot.machine.known or progress.inherited) and _is_first_seen(boot.machine):
        from tiny_ci.boot.undo import old_roots

        old_roots.note(boot.machine, progress)
    if progress.number and (
        originals.has_missed(host, progress.number) or instances.is_marked(host, ON_ROOT + DROPPED)
    ):
        from tiny_ci.boot.undo import at_boot

        boot = at_boot.catch_up_root(boot, progress)
    return boot


def _is_first_seen(machine: Machine) -> bool:
    """Whether this is one of several roots, and no boot of this release has marked it."""
    host = machine.host
    is_unmarked = not roots.token(host) and roots.can_be_replaced(host, machine.layout)
    return is_unmarked and not kernel.is_read_only(host, "/etc")


def obey(boot: Boot) -> Boot:
    """Each request counts once, until a boot has seen it gone."""
    machine, host = boot.machine, boot.machine.host
    records = (each.record for each in (machine.known, boot.instance) if each)
    places = {p for r in records for p in (*r.seed_paths, *r.proof.get("outranked", ()))}
    seen = {place: _look(machine, place) for place in places}
    asked = [FILE] if any(seen.values()) else []
    if WORD in kernel.command_line(host) and WORDS.intersection(kernel.words(host)):
        asked.append(WORD)
    progress = resets.read(host, machine.layout)
    if not (asked or progress.spent) or machine.forgets:
        return boot
    is_out_of_sight = not seen or None in seen.values()
    spent = sorted({*asked, *({FILE} & {*progress.spent} if is_out_of_sight else ())})
    if new := [request for request in asked if request not in progress.spent]:
        from tiny_ci.boot.undo import at_boot

        if not (after := at_boot.obey(boot, progress._replace(spent=spent), new[0])):
            return boot
        boot = after
    try:
        if {_look(machine, p, remove=True) is None for p in seen if seen[p]} == {False}:
            spent.remove(FILE)
    except (OSError, Failure) as error:
        text = f"{FILE} has had its turn, and cannot be removed: {describe(error)}"
        machine.report.problem(NOTICE, text)
    if spent != [*(progress := resets.read(host, machine.layout)).spent]:
        resets.store(host, machine.layout, progress._replace(spent=spent))
    return boot


def _look(machine: Machine, place: str, remove: bool = False) -> list[str] | None:
    """The request's files beside this seed; None if the place cannot be looked at."""
    host, device, folder = machine.host, "", place.rpartition("/")[0] if "%s" in place else place
    try:
        if place.startswith("/dev/"):
            device, folder = place, "/"
            if not host.exists(f"/sys/class/block/{place.rpartition('/')[2]}/partition"):
                return []  # a CD or a VM's seed disk is no boot partition
        elif names := host.names(folder):
            found = [name for name in names if name.lower() in FILES]
            if not found or _is_plugged_in(machine, folder):
                return []
            return _remove(host, folder, found) if remove else found
        return _look_on_disk(machine, device, folder, remove)
    except (OSError, Failure):
        if remove:
            raise
        return None


def _look_on_disk(machine: Machine, device: str, folder: str, remove: bool) -> list[str] | None:
    from tiny_ci.host.storage import seed_disks

    host = machine.host
    if not device:
        device, folder = seed_disks.unmounted_under(host, f"{folder}/", expected=False)
    if not device or _is_plugged_in(machine, device):
        return None
    with seed_disks.Mounted(host, device, writable=remove) as top:
        found = [name for name in host.names(top + folder) if name.lower() in FILES]
        return _remove(host, top + folder, found) if remove else found


def _remove(host: Host, folder: str, names: list[str]) -> list[str]:
    recorder, host.disk.recorder = host.disk.recorder, Recorder()  # it is not the image's
    try:
        for name in names:
            host.remove(f"{folder}/{name}")
        host.flush_names(folder)
    finally:
        host.disk.recorder = recorder
    return []


def _is_plugged_in(machine: Machine, place: str) -> bool:
    from tiny_ci.sources import media

    return media.is_plugged_in(identity.lookup(machine, machine.known, online=False), place)
