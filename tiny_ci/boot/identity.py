"""Check and trust: is this still the instance that the machine was?"""

from __future__ import annotations

from tiny_ci import sources
from tiny_ci.config.problems import ERROR, NOTICE, WARNING, Problems
from tiny_ci.config.stack import stack
from tiny_ci.config.values import Config
from tiny_ci.engine.session import Session
from tiny_ci.errors import Failure, MustWait, Skip, describe
from tiny_ci.record import Record
from tiny_ci.state import cache, instances
from tiny_ci.state.layout import RUN, Layout

CONFIRMED = f"{RUN}/.instance-id"
CHOSEN = f"{RUN}/cloud.cfg"
# In the instance's folder.
ANNOUNCED, ERASED = "announced", "seed-erased"


def lookup(session: Session, online: bool) -> sources.Lookup:
    config = session.system["config"]
    known = session.record if session.has_instance else session.known
    return sources.Lookup(session.host, config, session.layout.cloud, known, online)


def resume(session: Session) -> bool:
    """Take up the instance that an earlier stage of this boot settled on."""
    known = session.known
    if not session.has_instance and known:
        confirmed = session.host.text(CONFIRMED)
        if confirmed == f"{known.instance_id}\n":
            _become(session, known)
    return session.has_instance


def identify(session: Session, online: bool, force: bool = False) -> bool:
    """Settle the instance; False if there is no datasource. Offline, it may raise MustWait."""
    host, looking = session.host, lookup(session, online)
    if "disabled" in looking.policy and not force:
        return False
    try:
        record = _settle(session, looking, force)
    finally:
        session.tell(looking.problems)
    if record is None:
        return False
    if looking.may_ask and not online and _must_announce(session, record):
        raise MustWait
    try:
        _store(session, record)
    except OSError as error:  # go on: the owner still needs a way in
        hint = "set system_info.paths.cloud_dir to a writable place"
        session.report.problem(ERROR, f"cannot store the state: {describe(error)}; {hint}")
    _become(session, record)
    names = ", ".join(dict.fromkeys((record.source, "None")))
    host.write_volatile(CHOSEN, f"datasource_list: [ {names} ]\n")
    host.write_volatile(CONFIRMED, f"{record.instance_id}\n")
    return True


def after_stage(session: Session, stage: str, clean: bool) -> None:
    """Tell the datasource that a stage has ended; `clean` if the boot has had no error so far."""
    # Before the user's scripts, which may take long, and again at the end if that failed.
    if stage in ("network", "final") and _must_announce(session, session.record):
        _announce(session)
    if stage == "final" and clean and session.settings()["tiny_ci"]["erase_seed"].flag():
        _erase(session)


def _become(session: Session, record: Record) -> None:
    session.become(record)
    layout = session.layout
    if layout.state != layout.cloud and (fault := instances.fault_at(session.host, layout.cloud)):
        session.layout = Layout(layout.state)  # or each reader of it would name the fault again
        session.run_commands = False  # state that is out of reach may say that they have run
        session.report.problem(ERROR, f"no state is kept, and no command runs: {fault}")


def _settle(session: Session, looking: sources.Lookup, force: bool) -> Record | None:
    known = session.known
    if not known:
        return _search(session, looking, force)
    folder = session.layout.instance(known.instance_id)
    marker = f"{folder}/{instances.TRUST_MARKER}"
    trusted = (
        instances.is_marked(session.host, marker) or looking.config["manual_cache_clean"].flag()
    )
    intake = cache.load(session.host, f"{folder}/{instances.INTAKE}") or {"layers": []}
    config = Config(stack(*intake["layers"], session.system["config"]), Problems())
    follows = config["tiny_ci"]["reapply"].flag()
    stale = not known.whole or known.user_data is None
    stale = stale or (follows and (known.remote or sources.edited(looking, known)))
    stale = stale or (known.remote and "boot" in config["updates"]["network"]["when"].lines())
    if not stale and (trusted or sources.confirm(looking, known)):
        return known
    sure = known.user_data
    if not known.whole:  # it may be cut short too, so it only stands in for an erased seed
        known.user_data = instances.read(session.host, f"{folder}/{instances.USER_DATA}")
    record = _search(session, looking, force)
    known.user_data = sure
    if record and record.instance_id == known.instance_id:
        return _updated(known, record, follows)
    return known if trusted else record


def _updated(known: Record, record: Record, follows: bool) -> Record:
    """What a second reading of the same instance changes."""
    if not known.whole or known.user_data is None:
        return record
    if record.user_data is None:
        return known
    if "near" in record.proof and not follows:  # as in cloud-init, only a new id counts
        record.user_data, record.vendor_data = known.user_data, known.vendor_data
    return known if vars(record) == vars(known) else record


def _search(session: Session, looking: sources.Lookup, force: bool) -> Record | None:
    from tiny_ci.sources import search

    return search.search(looking, session.report, force)


def _store(session: Session, record: Record) -> None:
    host, known = session.host, session.known
    is_new = not known or known.instance_id != record.instance_id
    _make_room(session, record.instance_id, is_new)
    if record is known:
        instances.point_at(host, session.layout, record)
        return
    for path, content in record.files.items() if is_new else ():
        try:
            host.write(path, content, 0o660)
        except (Failure, OSError) as error:
            session.report.problem(ERROR, f"datasource {record.source}: {describe(error)}")
    host.discard(f"{session.layout.instance(record.instance_id)}/{ERASED}")
    instances.adopt(host, session.layout, record, known)


def _make_room(session: Session, instance_id: str, is_new: bool) -> None:
    host, layout = session.host, session.layout
    if is_new:
        for trouble in instances.clear_the_way(host, layout, instance_id):
            session.report.problem(WARNING, trouble)
    for trouble in instances.make_folders(host, layout, instance_id):
        session.report.problem(WARNING, trouble)


def _must_announce(session: Session, record: Record) -> bool:
    marker = f"{session.layout.instance(record.instance_id)}/{ANNOUNCED}"
    is_due = record.announces and not instances.is_marked(session.host, marker)
    return is_due and sources.is_chosen(lookup(session, online=False), record.source)


def _announce(session: Session) -> None:
    name = session.record.source
    try:
        sources.source(name).announce(lookup(session, online=True), session.settings())
    except Skip:
        return
    except Failure as error:
        text = f"datasource {name}: the platform was not told of this instance: {error}"
        session.report.problem(WARNING, f"{text}; the next boot tries again")
        return
    if session.host.is_dir(session.instance):  # a script may have run `clean`, to bake an image
        session.host.write_volatile(f"{session.instance}/{ANNOUNCED}", "")


def _erase(session: Session) -> None:
    host, marker = session.host, f"{session.instance}/{ERASED}"
    if host.exists(marker) or session.ledger().unfinished():
        return
    # The stored record is about to be the only copy.
    stored = instances.known(host, session.layout)
    if not stored or not stored.whole or stored.content != session.record.content:
        return
    from tiny_ci.sources import erasing

    try:
        if session.forgets:
            raise Skip("the state does not last, so the next boot needs the seed")
        host.unflushed.add(session.instance)
        host.flush()
        for path in erasing.erase(lookup(session, online=False), stored):
            session.report.say(f"erase_seed: emptied {path}")
    except Skip as reason:
        session.report.problem(NOTICE, f"erase_seed: nothing is erased: {reason}")
    host.write_volatile(marker, "")
