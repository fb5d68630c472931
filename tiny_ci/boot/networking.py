"""The stages' steps that concern the network. A boot with nothing to render gets no further."""

from __future__ import annotations

from typing import Any

from tiny_ci.engine.context import Context, digest
from tiny_ci.engine.session import Session
from tiny_ci.errors import Failure, MustWait, Skip, describe
from tiny_ci.host import kernel, links
from tiny_ci.state import cache, instances, network_state
from tiny_ci.state.layout import RUN
from tiny_ci.state.network_state import DATASOURCE, is_damaged, is_for_other_hardware
from tiny_ci.table import ALWAYS

DISABLED = "disabled"
EACH_BOOT = {"boot", "boot-legacy"}
TRIED = f"{RUN}/network-tried"


def configure(session: Session) -> None:
    """Called in the local stage, where there may be no instance yet, and in the network stage."""
    host = session.host
    origin, given = winner(session)
    if origin == DISABLED:
        return
    context, state = Context(session, "network", ALWAYS), network_state.stored(session)
    if not state:
        _take_over(context, state, given)
    if not session.has_instance:
        _reach_the_datasource(context, state, origin, given)
    elif host.text(TRIED) != session.instance:
        if origin == DATASOURCE and EACH_BOOT & set(network_state.asked_events(session) or ()):
            given = _fresh(context)
        if _is_due(session, state, given):
            _render(context, state, origin, given)
        host.write_volatile(TRIED, session.instance)
    network_state.hold(context, state)


def apply_now(session: Session) -> None:
    """Render the config that wins, changing only what differs."""
    origin, given = winner(session)
    if origin != DISABLED and (given or (session.has_instance and session.record.whole)):
        _render(Context(session, "network", ALWAYS), network_state.stored(session), origin, given)


def show(session: Session) -> None:
    """Print the `ci-info:` tables."""
    if session.host.live:
        from tiny_ci.host import addresses
        from tiny_ci.state import ci_info

        try:
            devices = links.every(session.host)
            drawn = ci_info.network(devices, addresses.addresses(), addresses.routes())
        except OSError as error:
            drawn = f"ci-info: cannot list the network devices: {describe(error)}"
        session.report.say(drawn)


def winner(session: Session) -> tuple[str, Any]:
    """The origin of the config that counts, and the config; with none, the fallback is due."""
    host, words = session.host, kernel.command_line(session.host).replace('"', "").split()
    packed = [word.partition("=")[2] for word in words if word.startswith("network-config=")]
    is_upgraded = instances.is_marked(host, f"{session.layout.data}/upgraded-network")
    if is_upgraded or packed[-1:] == [DISABLED]:
        return DISABLED, None
    if packed and packed[-1]:
        return network_state.KERNEL, packed[-1]
    if any(word.startswith(("ip=", "ip6=")) for word in words):
        names = [name for name in host.names("/run", ("net-", "net6-")) if name.endswith(".conf")]
        if names:
            return network_state.INITRAMFS, "\0".join(host.text(f"/run/{name}") for name in names)
    if own := session.system["config"].get("network"):
        is_off = isinstance(own, dict) and own.get("config") == DISABLED
        return DISABLED if is_off else network_state.IMAGE, own
    return DATASOURCE, session.record.network_config if session.has_instance else ""


def read_again(session: Session, online: bool) -> None:
    """Bring the stored network config up to date with the datasource's."""
    from tiny_ci import sources
    from tiny_ci.boot import identity

    record, lookup = session.record, identity.lookup(session, online)
    if not record.whole:
        return
    if record.remote and not sources.is_chosen(lookup, record.source):
        raise Failure(f"datasource {record.source} is not asked: nothing identifies the platform")
    fresh = sources.source(record.source).read(lookup)
    is_same = fresh and fresh.instance_id == record.instance_id
    if is_same and fresh.network_config != record.network_config:
        record.network_config = fresh.network_config
        cache.save(session.host, f"{session.instance}/{instances.RECORD}", vars(record))


def _fresh(context: Context) -> str:
    """What a local seed says now. A remote source was read again when it was identified."""
    try:
        if not context.record.remote:
            read_again(context.session, online=False)
    except (MustWait, Skip):
        pass
    except (Failure, OSError) as error:
        context.warn(f"the stored config is used: {describe(error)}")
    return context.record.network_config


def _take_over(context: Context, state: dict[str, Any], given: Any) -> None:
    """An instance that cloud-init set up keeps its files, which count on its renames."""
    session = context.session
    record = session.record if session.has_instance else session.known
    folder = session.layout.instance(record.instance_id) if record else ""
    if record and instances.is_inherited(context.host, folder):
        from tiny_ci.network.setup import inherited

        text = context.host.text(f"{folder}/network-config.json") or record.network_config
        state.update(inherited(context.host, text), done=True, instance=record.instance_id)
        state["digest"] = digest(given)
        network_state.store(context, state)


def _is_due(session: Session, state: dict[str, Any], given: Any) -> bool:
    if is_damaged(session.host, state):
        return True
    if not given and not session.record.whole:
        return False  # the config is unknown, which is not to say that there is none
    if EACH_BOOT & set(network_state.events(session)):
        return True
    if not state.get("done") or state.get("instance") != session.record.instance_id:
        return True
    return session.settings()["tiny_ci"]["reapply"].flag() and digest(given) != state.get("digest")


def _reach_the_datasource(context: Context, state: dict[str, Any], origin: str, given: Any) -> None:
    session, host = context.session, context.host
    known = session.known
    if is_damaged(host, state) and known and origin == DATASOURCE:
        given = known.network_config
    if known and state.get("done") and not state.get("files"):
        return  # its config disabled networking
    if not state.get("files") or is_damaged(host, state):
        _render(context, state, origin, given)
    elif given and digest(given) != state.get("digest"):
        if not known or is_for_other_hardware(host, state):
            _render(context, state, origin, given)
    elif is_for_other_hardware(host, state) and origin == DATASOURCE:
        from tiny_ci.network.setup import Setup

        # A disk that was copied from another machine could reach no datasource otherwise.
        state["done"] = False
        Setup(context, state).fall_back(beside=True)
        network_state.store(context, state)


def _render(context: Context, state: dict[str, Any], origin: str, given: Any) -> None:
    from tiny_ci.network.setup import Setup

    session, host = context.session, context.host
    first_change = len(host.changes)
    done = Setup(context, state).apply(origin, given)
    for change in host.changes[first_change:]:
        session.report.log(f"network: {change!r}", "INFO")
    if host.changes[first_change:]:
        host.flush()  # the files must be on disk before the word that they are
    instance = session.record.instance_id if session.has_instance else ""
    state.update(done=done and session.has_instance, instance=instance, digest=digest(given))
    network_state.store(context, state)
