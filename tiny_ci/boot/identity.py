"""Which instance is this? The stored one is checked against its datasource, or trusted."""

from __future__ import annotations

from tiny_ci import sources
from tiny_ci.config.problems import ERROR, NOTICE, WARNING
from tiny_ci.engine.machine import Instance, Machine
from tiny_ci.engine.run import Mode, Run, new_run
from tiny_ci.errors import Failure, MustWait, Skip, describe
from tiny_ci.record import NONE_ID, Record
from tiny_ci.sources import unused
from tiny_ci.state import instances, originals, units
from tiny_ci.state.layout import RUN
from tiny_ci.state.ledger import NOTE, UPGRADE

CONFIRMED = f"{RUN}/.instance-id"
CHOSEN = f"{RUN}/cloud.cfg"
FAILURE_TOLD = f"{RUN}/failure-reported"
ANNOUNCED, ERASED = ("announced", ""), ("seed erased", "")  # notes in the ledger


def lookup(machine: Machine, instance: Instance | None, online: bool) -> sources.Lookup:
    known = instance.record if instance else None
    return sources.Lookup(machine.host, machine.system.config, machine.layout.cloud, known, online)


def confirmed(machine: Machine) -> Instance | None:
    """The stored instance, if an earlier stage of this boot has found it to be the right one."""
    known = machine.known
    is_confirmed = known and machine.host.text(CONFIRMED) == f"{known.record.instance_id}\n"
    return known if is_confirmed else None


def identify(machine: Machine, online: bool, force: bool = False) -> Instance | None:
    """Find and store the instance; None with no datasource. Offline, it may raise MustWait."""
    host, known, looking = machine.host, machine.known, lookup(machine, machine.known, online)
    _watch_for_disks(looking, is_wanted=not looking.has_owner)  # first, so that none is missed
    if "disabled" in looking.policy and not force:
        return None
    try:
        record = _check(machine, looking, force)
        if record:
            unused.note(looking, record, bool(known and is_trusted(machine, known, looking)))
        looking.name_passed_over()
    finally:
        if looking.on_usb:
            host.write_volatile(units.USB_SEEDS, "\n".join(looking.on_usb))
        if looking.problems.found:
            new_run(machine, None, Mode()).report(looking.problems)
    if record is None:
        return None
    same = known if known and known.record.instance_id == record.instance_id else None
    if looking.may_ask and not online and record.remote and _must_announce(machine, record, same):
        raise MustWait
    try:
        _store(machine, record, same)
    except OSError as error:  # go on: the owner still needs a way in
        hint = "set system_info.paths.cloud_dir to a writable place"
        machine.report.problem(ERROR, f"cannot store the state: {describe(error)}; {hint}")
    names = ", ".join(dict.fromkeys((record.source, "None")))
    host.write_volatile(CHOSEN, f"datasource_list: [ {names} ]\n")
    host.write_volatile(CONFIRMED, f"{record.instance_id}\n")
    if not looking.has_owner:
        _watch_for_disks(looking, is_wanted=record.instance_id == NONE_ID)
    if same and record is same.record:
        return same
    instance = machine.instance(record)
    instance.ledger.set(NOTE, ERASED, None)
    return instance


def can_do_without_network(machine: Machine) -> bool:
    known = machine.known
    return bool(known and lookup(machine, known, False).can_do_without(known.record.source))


def _watch_for_disks(looking: sources.Lookup, is_wanted: bool) -> None:
    """Let udev report a late seed disk. With allowed signers, one may come at any time."""
    if is_wanted or looking.needs_signature:
        looking.host.write_volatile(units.WANTS_SEED, "")
    else:
        looking.host.discard(units.WANTS_SEED)


def _check(machine: Machine, looking: sources.Lookup, force: bool) -> Record | None:
    """The stored record if it still holds, or else what a search finds."""
    if not (known := machine.known):
        return _search(machine, looking, force)
    host, stored, trusted = machine.host, known.record, is_trusted(machine, known, looking)
    config = new_run(machine, known, Mode()).settings()
    follows = config["tiny_ci"]["reapply"].flag()
    if follows and trusted:
        follows = False
        looking.problems.notice("", "reapply follows no seed while manual_cache_clean is set")
    stale = not stored.whole or stored.user_data is None
    stale = stale or bool(stored.missing and not (known.user_data and known.user_data.complete))
    stale = stale or ("network_config" in stored.missing and not trusted)
    stale = stale or (follows and (stored.remote or sources.edited(looking, stored)))
    stale = stale or (stored.remote and "boot" in config["updates"]["network"]["when"].lines())
    if not stale and (trusted or sources.confirm(looking, stored)):
        return stored
    if not stored.whole:  # user-data.txt may be truncated; use it only if the seed was erased
        saved = instances.read(host, f"{known.folder}/{instances.USER_DATA}")
        looking.known = stored.but(user_data=saved)
    record = _search(machine, looking, force)
    if record is looking.known:
        return stored
    if record and record.instance_id == stored.instance_id:
        return _updated(known, record, follows)
    return stored if trusted else record


def is_trusted(machine: Machine, known: Instance, looking: sources.Lookup) -> bool:
    marker = f"{known.folder}/{instances.TRUST_MARKER}"
    return instances.is_marked(machine.host, marker) or looking.config["manual_cache_clean"].flag()


def _is_being_taken_over(known: Instance) -> bool:
    return not known.record.whole and known.ledger.notes.get((UPGRADE, "")) == "taken over"


def _updated(known: Instance, record: Record, follows: bool) -> Record:
    """The record to keep, after the same instance has been read again."""
    stored = known.record
    if _is_being_taken_over(known):
        record.user_data = stored.user_data
    if not stored.whole or stored.user_data is None:
        return record
    if record.user_data is None and not record.is_cloud:
        return stored
    if record.user_data is None:
        record.user_data = stored.user_data
    if "near" in record.proof and not follows:  # as in cloud-init, only a new id counts
        record.user_data = stored.user_data
        if "vendor_data" not in stored.missing:
            record.vendor_data = stored.vendor_data
    return stored if vars(record) == vars(stored) else record


def _search(machine: Machine, looking: sources.Lookup, force: bool) -> Record | None:
    from tiny_ci.sources import search

    return search.search(looking, machine.report, force)


def _store(machine: Machine, record: Record, same: Instance | None) -> None:
    """`same` is the stored instance, if the record has its id."""
    host, report, _, layout, known = machine
    if not same:
        _begin_originals(machine, record)
        instances.drop_stray_semaphores(host, layout.instance(record.instance_id))
        report.all((WARNING, t) for t in instances.clear_the_way(host, layout, record.instance_id))
    report.all((WARNING, t) for t in instances.make_folders(host, layout, record.instance_id))
    if same and record is same.record:
        instances.point_at(host, layout, record)
        return
    for path, content in () if same else record.files.items():
        try:
            host.write(path, content, 0o660)
        except (Failure, OSError) as error:
            report.problem(ERROR, f"datasource {record.source}: {describe(error)}")
    keep_parsed = same is not None and (_is_being_taken_over(same) or _reads_the_same(same, record))
    if same and not keep_parsed and record.content[:2] != same.record.content[:2]:
        from tiny_ci.boot import edits

        edits.retire(new_run(machine, same, Mode()))
    instances.adopt(host, layout, record, known.record if known else None, keep_parsed)


def _reads_the_same(known: Instance, record: Record) -> bool:
    """A cloud's new address or key is no reason to fetch the user-data's includes again."""
    if not record.is_cloud or not known.user_data or known.user_data.has_templates:
        return False
    inputs = ("user_data", "vendor_data", "vendor_data2", "config", "launch_index")
    return all(vars(record)[field] == vars(known.record)[field] for field in inputs)


def _begin_originals(machine: Machine, record: Record) -> None:
    """Record the image's accounts, before any code from the seed can change them."""
    if not machine.known and originals.awaits_hand_over(machine.host, machine.layout):
        from tiny_ci.boot.undo import records

        records.hand_over(machine, record)
    machine.host.disk.recorder.keep_accounts()


def _must_announce(machine: Machine, record: Record, instance: Instance | None) -> bool:
    is_done = record.remote and instance and ANNOUNCED in instance.ledger.notes
    if not record.announces or is_done:
        return False
    from tiny_ci.sources import detection

    return detection.is_chosen(lookup(machine, instance, online=False), record.source)


def announce(run: Run, errors: list[str]) -> None:
    """Tell the platform that a new instance is up, or why not, if it waits to hear that."""
    machine, instance, name = run.machine, run.instance, run.instance.record.source
    if errors and ANNOUNCED not in instance.ledger.notes and _announce_failure(run, errors):
        return
    if not _must_announce(machine, instance.record, instance):
        return
    try:
        sources.source(name).announce(_announcing(run), run.settings())
    except Skip:
        return
    except Failure as error:
        text = f"datasource {name}: the platform was not told of this instance: {error}"
        machine.report.problem(WARNING, f"{text}; the next boot tries again")
        return
    instance.ledger.set(NOTE, ANNOUNCED, "done")
    run.commit()


def _announcing(run: Run) -> sources.Lookup:
    looking, known = lookup(run.machine, run.instance, online=True), run.machine.known
    looking.is_first_boot = not known or not looking.stored(known.record)
    return looking


def _announce_failure(run: Run, errors: list[str]) -> bool:
    """Tell the platform if its own settings failed, and return True. User-data does not count."""
    from tiny_ci.host.accounts import user_db
    from tiny_ci.sources import detection

    machine, record = run.machine, run.instance.record
    reasons = {
        name: [e for e in errors if e.startswith(f"datasource {name}: ")] for name in sources.FILES
    }
    admin = record.default_user.get("name")
    has_failed = any(error.startswith(f"users_groups: user {admin}: ") for error in errors)
    if admin and has_failed and not user_db.find(machine.host, admin):
        reasons[record.source].append(f"the account {admin} could not be made")
    looking = _announcing(run)
    for name, texts in reasons.items():
        tell = getattr(sources.source(name), "announce_failure", None) if texts else None
        if tell and looking.may_ask and detection.is_chosen(looking, name):
            try:
                if not machine.host.exists(FAILURE_TOLD):
                    machine.host.write_volatile(FAILURE_TOLD, "")
                    tell(looking, f"tiny-ci: {'; '.join(texts)}")
            except Failure as error:
                text = f"datasource {name}: the platform was not told of the failure: {error}"
                machine.report.problem(WARNING, text)
            return True
    return False


def erase_seed(run: Run) -> None:
    machine, instance, host = run.machine, run.instance, run.machine.host
    before = instance.ledger.notes.get(ERASED)  # what was emptied may have been copied back
    is_due = run.settings()["tiny_ci"]["erase_seed"].flag() and before in (None, "emptied")
    if not is_due or instance.ledger.unfinished():
        return
    # The stored record is about to be the only copy.
    stored = instances.known(host, machine.layout)
    if not stored or not stored.whole or stored.content != instance.record.content:
        return
    from tiny_ci.sources import erasing

    emptied: list[str] = []
    try:
        if machine.forgets:
            raise Skip("the state does not last, so the next boot needs the seed")
        if not before:
            host.unflushed.add(instance.folder)
            host.flush()
        for path in (emptied := erasing.erase(lookup(machine, instance, online=False), stored)):
            machine.report.say(f"erase_seed: emptied {path}")
        if not before:
            from tiny_ci.boot import scrubbing

            scrubbing.hash_passwords(run)
    except Skip as reason:
        if not before:
            machine.report.problem(NOTICE, f"erase_seed: nothing is erased: {reason}")
    instance.ledger.set(NOTE, ERASED, "emptied" if emptied or before else "done")
    run.commit()
