"""The factory reset. Each part can be done again, so a boot finishes one that was cut short."""

from __future__ import annotations

import os
from typing import Any

from tiny_ci.boot import identity
from tiny_ci.boot.undo import cleaning, history, inherited, old_roots, records, traces
from tiny_ci.boot.undo.accounts import Accounts
from tiny_ci.boot.undo.files import Undoing, shares
from tiny_ci.boot.undo.inherited import Earlier
from tiny_ci.boot.undo.records import Records
from tiny_ci.config.problems import NOTICE
from tiny_ci.config.values import Config
from tiny_ci.engine.machine import Machine, read_system_config
from tiny_ci.engine.run import Mode, new_run
from tiny_ci.errors import MustWait
from tiny_ci.host import Host, services
from tiny_ci.host.fs.disk import Recorder
from tiny_ci.host.fs.tree import is_within
from tiny_ci.host.storage import fstab
from tiny_ci.record import Record
from tiny_ci.sources import SIGNERS, has_signers, search
from tiny_ci.state import device, instances, originals, resets
from tiny_ci.state.layout import LOG
from tiny_ci.state.ledger import BAKED, MADE, NOTE, Ledger, about
from tiny_ci.state.originals import ACCOUNTS, ON_ROOT, PATH, RESETS
from tiny_ci.state.resets import FORGETTING, UNDOING, Resets
from tiny_ci.support import kinds
from tiny_ci.upgrade import rehearsal
from tiny_ci.upgrade.origins import GIVEN_BY

# Topics of records that a reset adds itself, since a second try could not find these out again.
DISK, MOVED, OWN_HOME = "data disk", "moved home", "own home"
UNDONE = "undone"  # the topic that marks a folder of records as fully undone
NEXT = "next"  # in a folder of records: the folder that takes its place after the reset
# Config keys whose work a reset does not undo.
LASTING = (
    "bootcmd", "runcmd", "packages", "package_upgrade", "snap", "ansible", "chef", "puppet",
    "salt_minion", "disk_setup", "fs_setup",
)  # fmt: skip


def has_earlier_instance(machine: Machine) -> bool:
    """Whether an instance that is forgotten has left something to undo."""
    host = machine.host
    found = records.read(host, originals.folders(host, machine.layout))
    return ACCOUNTS in found or bool(records.seeds_logins(machine))


def rehearse(machine: Machine, is_anonymous: bool = False) -> tuple[Machine, list[str]]:
    """The machine as a reset would leave it, with the changes in its host; and what would stay."""
    dry = rehearsal.dry_copy(machine)
    left = carry_out(dry, resets.read(dry.host, dry.layout)._replace(is_anonymous=is_anonymous))
    return dry._replace(system=read_system_config(dry.host), known=None), left


def why_no_seed(after: Machine, known: Record | None, online: bool) -> str:
    """Why the next boot would find nothing to set the machine up with; empty if it would."""
    lookup = identity.lookup(after, None, online=False)
    if "disabled" in lookup.policy:
        return "the detection policy disables every datasource"
    try:
        record, reasons = search.read_again(lookup, after.report)
    except MustWait:
        if not online:  # before the network is up, a seed behind it cannot be looked at
            return ""
        record, reasons = search.read_again(identity.lookup(after, None, online), after.report)
    if not record:
        return reasons[-1] if reasons else "no seed is found"
    if record.user_data is None:
        return "the seed's user-data cannot be read"
    had_data = known and (known.user_data or not known.whole)
    is_same = known and record.user_data and known.user_data == record.user_data
    return _why_useless(after, record) if had_data and not (is_same or record.public_keys) else ""


def _why_useless(after: Machine, record: Record) -> str:
    reader = rehearsal.offline_reader(after, after.instance(record))
    found = reader.read_file("user-data", record.user_data or b"", needs_marker=True)
    faults = [text for level, text in found.problems if level != NOTICE]
    has_unread_part = len(faults) < len(found.problems)  # a notice names such a part
    if any(found.layers) or found.scripts or has_unread_part:
        return ""
    return faults[0] if faults else "the seed's user-data is erased or gone"


def carry_out(machine: Machine, progress: Resets) -> list[str]:
    """Begin a reset, or go on with one. Returns a line for each thing that stays."""
    host, layout, left = machine.host, machine.layout, []
    host.disk.recorder = Recorder()
    if not progress.phase:
        since = [*progress.anonymous_since, progress.number] if progress.is_anonymous else []
        progress = old_roots.remember(machine, progress)
        number = 1 + int(os.urandom(6).hex(), 16)
        progress = progress._replace(number=number, phase=UNDOING, anonymous_since=since)
        try:
            resets.store(host, layout, progress)
        except OSError:
            cleaning.logs(host)  # which makes room on a full disk
            resets.store(host, layout, progress)
    if progress.phase == UNDOING:
        left = _undo_instance(machine, progress)
        resets.store(host, layout, progress._replace(phase=FORGETTING))
    _forget(machine, progress)
    resets.store(host, layout, progress._replace(phase="", is_anonymous=False))
    return left


def catch_up_root(machine: Machine, progress: Resets) -> list[str]:
    """Reset a root that was not in use at the last reset. All else may be the next owner's."""
    host = machine.host
    host.disk.recorder = Recorder()
    undoing = Undoing(machine, [], root_only=True)
    is_anonymous = originals.last_reset(host, ON_ROOT) in progress.anonymous_since
    if is_anonymous:
        _spare_signers(undoing)
    if originals.has_missed(host, progress.number):
        _remove_logs(undoing)
        _undo(undoing, [host.resolve(ON_ROOT)], old_roots.noted(host), progress.number)
    _drop_if_undone(host, ON_ROOT, progress.number, is_anonymous)
    return undoing.lines()


def _spare_signers(undoing: Undoing) -> None:
    host = undoing.host
    if has_signers(host):
        undoing.spared[host.resolve(SIGNERS)] = "only `tiny-ci reset` changes whose seeds count"


def _remove_logs(undoing: Undoing) -> None:
    host = undoing.host
    for path, step in ((LOG, cleaning.logs), (f"{cleaning.JOURNAL}/any", cleaning.journal)):
        if not undoing.root_only or undoing.may_touch(host.resolve(path)):
            undoing.attempt(step, host)


def _undo_instance(machine: Machine, progress: Resets) -> list[str]:
    host, layout = machine.host, machine.layout
    if not machine.known:
        records.hand_over(machine, None)
    folders = originals.folders(host, layout)
    tagged = {host.resolve(line.place) for line in fstab.read(host) if line.has(fstab.TAG)}
    state = host.resolve(layout.state)
    disks = {point: "" for point in tagged | shares(host) if not is_within(state, point)}
    undoing = Undoing(machine, [*_noted(host, folders, DISK, disks)], root_only=False)
    undoing.kept.update(dict.fromkeys(undoing.data_disks, "it is a data disk"))
    if progress.is_anonymous:
        _spare_signers(undoing)
    _remove_logs(undoing)
    earlier = inherited.both(old_roots.noted(host), inherited.find(machine))
    _undo(undoing, folders, earlier, progress.number)
    undoing.attempt(_remember_what_was_baked, machine)
    return [*undoing.lines(), *inherited.losses(machine, earlier), _not_undone(machine)]


def _undo(undoing: Undoing, folders: list[str], earlier: Earlier | None, number: int) -> None:
    host, machine, attempt = undoing.host, undoing.machine, undoing.attempt
    found = records.read(host, folders)
    accounts = Accounts(undoing, found, inherited.accounts(earlier))
    moved = _noted(host, folders, MOVED, accounts.moved_homes())
    for new, old in moved.items():
        if host.disk.stat(new) and not host.disk.stat(old) and undoing.may_touch(new):
            attempt(host.move, new, old)
    homes = accounts.unshared(_noted(host, folders, OWN_HOME, accounts.own_homes()))
    accounts.remove_homes(homes)
    attempt(accounts.clear_lent_homes)
    if not undoing.root_only:
        attempt(traces.guard_data_disks, accounts)
    attempt(traces.remove_private_files, accounts)
    attempt(accounts.give_back, host.running and _settings(machine)["packages"].given)
    _switch_back(undoing, found, "enable")
    paths = _at_old_places(found, moved).items()
    undoing.give_back({p: s for p, s in paths if not any(is_within(p, home) for home in homes)})
    attempt(undoing.reach_under_mounts, dict(paths), [*homes])
    _switch_back(undoing, found, "disable")
    attempt(traces.close_logins, accounts, earlier.set_up_at if earlier else None)
    # The originals may hold logins from a seed too: the builder's, or a predecessor's.
    logins = {(s.value[0], s.value[1]): s.value[2] for s in found.get(records.LOGIN, {}).values()}
    if ACCOUNTS not in found and not undoing.root_only:
        logins.update(records.seeds_logins(machine))
    things = {**logins, **(earlier.made if earlier else {})}.items()
    due = {k: d for k, d in things if k[1][:1] != "/" or undoing.may_touch(k[1].split(" ")[0])}
    for step in kinds.undoing(host, due, history.KINDS):
        attempt(step)
    if earlier:
        inherited.remove_settings(undoing, earlier)
    for tool, saved in found.get("rebuild", {}).items():
        attempt(host.run, [tool, *saved.value])
    attempt(traces.name_what_stays, accounts)
    host.flush()
    for folder in folders:
        if undoing.has_failed:  # the records stay, for another try
            host.discard(originals.place(folder, RESETS))
            attempt(originals.add, host, folder, RESETS, "", number)
        else:
            attempt(originals.add, host, folder, UNDONE, "")


def _noted(host: Host, folders: list[str], topic: str, new: dict[str, Any]) -> dict[str, Any]:
    """Record `new`, and return it with what an earlier try recorded."""
    for name, value in new.items() if folders else ():
        originals.add(host, folders[0], topic, name, value)
    if new and folders:
        host.flush_names(folders[0])
    return {**new, **{n: s.value for n, s in records.read(host, folders).get(topic, {}).items()}}


def _at_old_places(found: Records, moved: dict[str, str]) -> dict[str, records.Saved]:
    """The records of paths, as they are once the moved homes are back."""
    paths = dict(found.get(PATH, {}))
    for new, old in moved.items():
        for path in [path for path in paths if is_within(path, new)]:
            saved = paths.pop(path)
            if path != new:
                paths.setdefault(old + path.removeprefix(new), saved)
    return paths


def _switch_back(undoing: Undoing, found: Records, verb: str) -> None:
    for name, saved in found.get("service", {}).items():
        if saved.value == verb and services.is_installed(undoing.host, name):
            switch = services.disable if verb == "enable" else services.enable
            undoing.attempt(switch, undoing.host, name)


def _remember_what_was_baked(machine: Machine) -> None:
    """A boot must still know the logins that `apply` gave the image, or it would lock them."""
    ledger = Ledger(machine.host, machine.layout.no_instance)
    notes = {key: value for key, value in ledger.notes.items() if key[0] == BAKED}
    made = {key: detail for key, detail in ledger.made.items() if key[0] in history.KINDS}
    notes.update({about(GIVEN_BY, key): "" for key in made})
    history.store(machine, history.Past(made, notes))


def _forget(machine: Machine, progress: Resets) -> None:
    host, layout, is_anonymous = machine.host, machine.layout, progress.is_anonymous
    memory = Ledger(host, layout.memory)
    for key in records.seeds_logins(machine):
        giver = about(GIVEN_BY, key)
        if memory.notes[giver] != traces.BEFORE_RESET:
            memory.set(MADE, key, None)
            memory.set(NOTE, giver, None)
    memory.commit()
    with host.unreported():
        for folder in (ON_ROOT, originals.in_state(layout)):
            _drop_if_undone(host, folder, progress.number, is_anonymous)
        cleaning.mark_host_keys(machine)
        # Whoever can ask for a reset without a login must not get round the refusal of old seeds.
        cleaning.state(machine, device.FILE, *([instances.NEWEST] if is_anonymous else []))
        cleaning.run_secrets(host)
    host.changed("state", f"the instance and its user-data in {layout.state}", "removed")


def _drop_if_undone(host: Host, folder: str, number: int, is_anonymous: bool) -> None:
    """The records go all at once, since half of them would give a wrong machine."""
    old = folder + originals.DROPPED
    new = f"{old}/{NEXT}"
    if host.link(originals.place(folder, UNDONE)):
        host.remove(old)
        host.remove(f"{folder}/{NEXT}")
        if is_anonymous and not host.dry:
            _carry_signers_record(host, host.resolve(folder), number)
        host.move(folder, old)
    if not host.dry:
        if not host.move(new, folder):  # after a power cut, this boot may have made the folder
            for name in sorted(host.names(new), reverse=True):  # an original before its record
                host.move(f"{new}/{name}", f"{folder}/{name}")
        host.remove(old)


def _carry_signers_record(host: Host, folder: str, number: int) -> None:
    """The signers file was spared, and a later `tiny-ci reset` must still give back the image's."""
    record, new = originals.place("", PATH, host.resolve(SIGNERS)), f"{folder}/{NEXT}"
    if host.link(folder + record):
        host.mkdir(new, 0o700)
        originals.add(host, new, RESETS, "", number)
        for name in (f"{record}.old", record):
            if host.disk.stat(folder + name):
                host.disk.clone(folder + name, new + name)


def _settings(machine: Machine) -> Config:
    return new_run(machine, machine.known, Mode()).settings()


def _not_undone(machine: Machine) -> str:
    config = _settings(machine)
    keys = ", ".join(key for key in LASTING if config[key].value)
    text = "not undone: what commands, scripts and packages did, and changes by hand"
    return f"{text} (the config has {keys})" if keys else text
