"""Making the ledger describe the root that has booted. The engine then does what that one lacks.

What the ledger said of the root that is left goes into a *view*, which a rollback takes up again.
"""

from __future__ import annotations

from typing import Any

from tiny_ci import table
from tiny_ci.boot import reapply
from tiny_ci.boot.new_root import edited_logins, old_logins
from tiny_ci.boot.undo import records
from tiny_ci.config.problems import ERROR, NOTICE
from tiny_ci.config.system import KERNEL_URL_FILE
from tiny_ci.engine import leftovers, runner
from tiny_ci.engine.context import Context
from tiny_ci.engine.machine import Instance, Machine, read_system_config
from tiny_ci.engine.run import Run
from tiny_ci.errors import Failure, describe
from tiny_ci.host import kernel
from tiny_ci.state import cache, network_state, roots
from tiny_ci.state.ledger import DONE, ENTRY, LEFT, NOTE, OUTCOME, TRIES, Entry, Key, Ledger, about
from tiny_ci.support import logins, shells
from tiny_ci.support.grow import size_check
from tiny_ci.support.ssh import overrides
from tiny_ci.upgrade import traces

VIEWS = "roots.json"
MOST_VIEWS = 8
BETWEEN = "none"  # in place of the current token, while the ledger describes no root
MODULES = [row.name for row in table.ROWS if row.is_redone]
# The topics of the notes that are about one root.
TOPICS = (
    size_check.TOPIC, shells.TOPIC, logins.TOPIC, logins.MAKING, overrides.RIVALS,
    roots.REPLAYED, roots.HOME,
)  # fmt: skip

View = dict[str, Any]


def enter(machine: Machine, instance: Instance) -> Machine:
    """Switch the ledger of an instance that has done work to this root, which it does not name."""
    host, ledger, path = machine.host, instance.ledger, f"{machine.layout.data}/{VIEWS}"
    views: dict[str, View] = (cache.load(host, path) or {}).get("views", {})
    name, last = roots.token(host), ledger.notes.get(roots.CURRENT, "")
    in_use = machine.known.ledger.notes.get(roots.CURRENT) if machine.known else None
    if name not in views and name != in_use:
        name = roots.mark(host)
    if name == last:  # it could not be marked then either
        return machine
    if name not in views and last != BETWEEN and not _is_another(machine, instance, last):
        roots.adopt(ledger, name)
        return machine
    is_in_memory = kernel.is_in_memory(host, roots.MARKER)
    if last != BETWEEN:
        if last not in ("", roots.UNMARKED) and not is_in_memory:
            views.pop(last, None)
            views[last] = _view(machine, instance)
            cache.save(host, path, {"views": dict(list(views.items())[-MOST_VIEWS:])})
        _note_what_was_done(ledger)
        ledger.commit()
        ledger.set_now(NOTE, roots.CURRENT, BETWEEN)
    ledger.set(NOTE, roots.FIRST, ledger.notes.get(roots.FIRST, name))
    view = views.get(name)
    is_own = view and view["owner"] == old_logins.owner(instance)
    records.leave_root(machine)
    _take_up(machine, instance, view if is_own else None)
    if not is_own:
        machine = _put_back_given_files(machine, instance)
    if old_logins.are_there(machine, instance):
        ledger.set(NOTE, roots.NEW, "yes")
        ledger.set(NOTE, roots.STALE, "yes")
    ledger.commit()
    ledger.set_now(NOTE, roots.CURRENT, name)
    if is_in_memory:  # or it would grow with every boot
        ledger.compact()
    return machine


def _put_back_given_files(machine: Machine, instance: Instance) -> Machine:
    """Write the files that no module does: the datasource's, and what `cloud-config-url` gave."""
    host, layout = machine.host, machine.layout
    files = {path: (content, 0o660) for path, content in instance.record.files.items()}
    if config := host.read(f"{layout.data}/{KERNEL_URL_FILE}"):
        files[f"{machine.system.conf_d}/{KERNEL_URL_FILE}"] = config, 0o600
    for path, (content, mode) in files.items():
        try:
            if not roots.has_survived(host, layout, instance.ledger, path):
                host.write(path, content, mode)
        except (Failure, OSError) as error:
            machine.report.problem(ERROR, f"new root: {describe(error)}")
    if config:
        return machine._replace(system=read_system_config(host, instance.record))
    return machine


def _is_another(machine: Machine, instance: Instance, last: str) -> bool:
    """Whether this is another root. Where the markers cannot tell, the instance's traces do."""
    is_apart = roots.can_be_replaced(machine.host, machine.layout)
    if is_apart and last not in ("", roots.UNMARKED):
        return True
    return traces.are_gone(machine, instance)


def _files(machine: Machine, instance: Instance) -> dict[str, str | None]:
    """The state's other files that are about one root, and what a new root has in their place."""
    data, applied = machine.layout.data, f"{instance.folder}/{reapply.APPLIED}"
    return {
        f"{data}/{network_state.STATE}": network_state.LOST,
        f"{data}/previous-hostname": None,
        f"{data}/set-hostname": None,
        applied: machine.host.text(applied) or None,
    }


def _is_about_root(key: Key) -> bool:
    is_of_module = key[0] in (OUTCOME, TRIES) and key[1] in MODULES
    return is_of_module or key[0] in TOPICS or key in (roots.NEW, roots.STALE)


def _view(machine: Machine, instance: Instance) -> View:
    ledger = instance.ledger
    return {
        "owner": old_logins.owner(instance),
        "closed": list(filter(ledger.is_closed, MODULES)),
        "entries": [[*key, *entry] for key, entry in ledger.entries.items() if key[0] in MODULES],
        "notes": [[*key, value] for key, value in ledger.notes.items() if _is_about_root(key)],
        "files": {path: machine.host.text(path) or None for path in _files(machine, instance)},
    }


def _note_what_was_done(ledger: Ledger) -> None:
    for key, entry in ledger.entries.items():
        if key[0] in MODULES and entry.state in (DONE, LEFT):
            ledger.set(NOTE, about(roots.DONE_BEFORE, key), entry.digest)
        elif key[0] in MODULES and entry.message and roots.NEW not in ledger.notes:
            ledger.set(NOTE, (roots.FAILED_BEFORE, entry.message), "")


def _take_up(machine: Machine, instance: Instance, view: View | None) -> None:
    host, ledger = machine.host, instance.ledger
    files = _files(machine, instance)
    view = view or {"closed": [], "entries": [], "notes": [[*roots.NEW, "yes"]], "files": files}
    for key in [key for key in ledger.entries if key[0] in MODULES]:
        ledger.set(ENTRY, key, None)
    for key in list(filter(_is_about_root, ledger.notes)):
        ledger.set(NOTE, key, None)
    for module, name, *fields in view["entries"]:
        ledger.set(ENTRY, (module, name), Entry(*fields))
    for topic, name, value in view["notes"]:
        ledger.set(NOTE, (topic, name), value)
    with host.unreported():
        for module in MODULES:
            if module not in view["closed"]:
                ledger.reopen(module)
            elif not ledger.is_closed(module):
                ledger.close(module, ledger.notes.get((OUTCOME, module), "unchanged"))
        for path in files:
            if text := view["files"].get(path):
                host.write(path, text, new_mode=0o600 if path.endswith(".json") else 0o644)
            else:
                host.remove(path)


def announce(run: Run) -> None:
    report, ledger = run.machine.report, run.instance.ledger
    if not run.instance.record.whole:
        text = "this root is new, but the instance's stored config is lost"
        report.problem(ERROR, f"{text}; give the machine its seed again")
        return
    left = [
        row.name
        for row in table.ROWS
        if not row.is_redone and ledger.is_closed(row.name) and run.config.keys() & {*row.keys}
    ]
    text = "this boot sets up a new root from the stored config"
    if roots.STALE in ledger.notes:
        text = "this boot brings a root up to date with the stored config"
    report.problem(NOTICE, f"{text}; not repeated: {', '.join(left)}" if left else text)
    if roots.STALE not in ledger.notes or not ledger.is_closed("users_groups"):
        edited_logins.carry_over(Context(run, "new root"))


def settle(run: Run, has_files_to_replay: bool) -> None:
    """The root is no longer new once nothing of its work is open."""
    ledger = run.instance.ledger
    failures = any(runner.is_lost(ledger, key[0], e) for key, e in ledger.unfinished().items())
    is_open = has_files_to_replay or leftovers.read(run.machine.host).keys() & {*MODULES}
    if run.instance.record.whole and not (failures or is_open or roots.STALE in ledger.notes):
        for key in (roots.NEW, *(key for key in ledger.notes if key[0] == roots.HOME)):
            ledger.set(NOTE, key, None)
