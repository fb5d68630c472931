"""The stages' steps that concern the network. A boot with nothing to render gets no further."""

from __future__ import annotations

from typing import Any

from tiny_ci.boot import identity
from tiny_ci.config.problems import ERROR, WARNING, Problems
from tiny_ci.config.values import Config
from tiny_ci.engine import runner
from tiny_ci.engine.context import Context
from tiny_ci.engine.entries import Tally
from tiny_ci.engine.machine import Machine
from tiny_ci.engine.run import Run
from tiny_ci.errors import Failure, MustWait, Skip, describe
from tiny_ci.host import kernel, links
from tiny_ci.state import cache, instances, network_state
from tiny_ci.state.layout import RUN
from tiny_ci.state.ledger import digest
from tiny_ci.state.network_state import DATASOURCE, is_damaged, is_for_other_hardware

DISABLED = "disabled"
EACH_BOOT = {"boot", "boot-legacy"}
DHCP_CLIENTS = ("systemd-networkd.service", "NetworkManager.service", "networking.service")
TRIED = f"{RUN}/network-tried"


def configure(run: Run) -> None:
    """Called in the local stage, where there may be no instance yet, and in the network stage."""
    host, report, _, layout, _ = run.machine
    origin, given = winner(run)
    if origin == DISABLED:
        return
    state = network_state.stored(host, layout)
    if not state:
        _take_over(run, state, given)
    if _was_left_alone(run, state):
        if given and run.has_instance:
            text = "the config is still not applied, since it could change the address in use"
            report.problem(WARNING, f"network: {text}; `tiny-ci apply` applies it")
    elif not run.has_instance:
        _reach_the_datasource(run, state, origin, given)
    elif host.text(TRIED) != run.instance.folder:
        asked = network_state.read_events(run.settings()) or ()
        if state.get("done") and state.get("files") and "lifelines" not in state:
            from tiny_ci.boot import network_setup

            network_setup.Setup(run, state).upgrade(origin, given)
        if origin == DATASOURCE and (EACH_BOOT & set(asked) or _awaits_mending(state)):
            given = _fresh(run)
        if _is_due(run, state, given):
            _render(run, state, origin, given)
        else:
            report.all([(ERROR, text) for text in state.get("mistakes", ())])
        host.write_volatile(TRIED, run.instance.folder)
    network_state.hold(host, report, state)


def apply_now(run: Run) -> runner.Outcome:
    """Render the config that wins, changing only what differs."""
    host, tally, (origin, given) = run.machine.host, Tally(), winner(run)
    with host.watching() as changes:
        if origin != DISABLED and (given or (run.has_instance and run.instance.record.whole)):
            tally = _render(run, network_state.stored(host, run.machine.layout), origin, given)
    return runner.outcome("network", tally, "", changes)


def send_host_name(run: Run) -> bool:
    """A DHCP client sends the name that it started with. True if one is started again."""
    host, image = run.machine.host, Config(run.machine.system.config, Problems())
    if not any(change.subject == "host name" for change in host.changes):
        return False
    if winner(run)[0] == DISABLED or image["disable_network_activation"].flag():
        return False
    from tiny_ci.host import readiness, services

    may_renew = network_state.stored(host, run.machine.layout).get("may_renew")
    started = [unit for unit in DHCP_CLIENTS if may_renew and services.is_active(host, unit)]
    for unit in started:
        services.restart(host, unit, wait=True)
        readiness.wait_again(host)
    return bool(started)


def show(machine: Machine) -> None:
    """Print the `ci-info:` tables."""
    if machine.host.live:
        from tiny_ci.host import addresses
        from tiny_ci.state import ci_info

        try:
            devices = links.every(machine.host)
            drawn = ci_info.network(devices, addresses.addresses(), addresses.routes())
        except OSError as error:
            drawn = f"ci-info: cannot list the network devices: {describe(error)}"
        machine.report.say(drawn)


def winner(run: Run) -> tuple[str, Any]:
    """The origin of the config that counts, and the config; with none, the fallback is due."""
    host, packed = run.machine.host, kernel.option(run.machine.host, "network-config")
    marker = f"{run.machine.layout.data}/upgraded-network"
    if packed == DISABLED or instances.is_marked(host, marker):
        return DISABLED, None
    if packed:
        return network_state.KERNEL, packed
    has_ip = any(word.startswith(("ip=", "ip6=")) for word in kernel.words(host))
    if has_ip and (files := network_state.of_initramfs(host)):
        return network_state.INITRAMFS, files
    if own := run.machine.system.config.get("network"):
        is_off = isinstance(own, dict) and own.get("config") == DISABLED
        return DISABLED if is_off else network_state.IMAGE, own
    return DATASOURCE, run.instance.record.network_config


def read_again(run: Run, online: bool) -> None:
    """Bring the stored network config up to date with the datasource's."""
    from tiny_ci.sources import detection, search

    record, lookup = run.instance.record, identity.lookup(run.machine, run.instance, online)
    if not record.whole:
        return
    if record.remote and not detection.is_chosen(lookup, record.source):
        raise Failure(f"datasource {record.source} is not asked: nothing identifies the platform")
    fresh = search.read(lookup, record.source)
    is_same = fresh and fresh.instance_id == record.instance_id
    if fresh and is_same and fresh.network_config != record.network_config:
        record.network_config = fresh.network_config
        cache.save(run.machine.host, f"{run.instance.folder}/{instances.RECORD}", vars(record))


def _fresh(run: Run) -> str:
    """What a local seed says now. A remote source was read again when it was identified."""
    try:
        if not run.instance.record.remote:
            read_again(run, online=False)
    except (MustWait, Skip):
        pass
    except (Failure, OSError) as error:
        text = f"network: the stored config is used: {describe(error)}"
        run.machine.report.problem(WARNING, text)
    return run.instance.record.network_config


def _take_over(run: Run, state: dict[str, Any], given: Any) -> None:
    """An instance that cloud-init set up keeps its files, and the device names that they use."""
    host, instance = run.machine.host, run.instance if run.has_instance else run.machine.known
    if instance and instances.is_inherited(host, instance.folder):
        from tiny_ci.boot import network_setup

        record = instance.record
        text = host.text(f"{instance.folder}/network-config.json") or record.network_config
        state.update(network_setup.inherited(host, text), done=True, instance=record.instance_id)
        state["digest"] = digest(given)
        network_setup.store(Context(run, "network"), state)


def _was_left_alone(run: Run, state: dict[str, Any]) -> bool:
    """Release 1.1.0 wrote nothing for ifupdown, and an upgrade must not cut the owner off."""
    instance = run.instance if run.has_instance else run.machine.known
    is_same = instance is not None and state.get("instance") == instance.record.instance_id
    return is_same and not state.keys() & {"files", "mistakes"}


def _awaits_mending(state: dict[str, Any]) -> bool:
    return bool(state.get("mistakes") or state.get("stranded"))


def _is_due(run: Run, state: dict[str, Any], given: Any) -> bool:
    if is_damaged(run.machine.host, state):
        return True
    if not given and not run.instance.record.whole:
        return False  # the config is unknown, which is not to say that there is none
    if EACH_BOOT & set(network_state.events(run.settings(), run.instance.record)):
        return not run.instance.record.is_cloud or state.get("inputs") != _inputs(run, state, given)
    if not state.get("done") or state.get("instance") != run.instance.record.instance_id:
        return True
    follows_edits = _awaits_mending(state) or run.settings()["tiny_ci"]["reapply"].flag()
    return follows_edits and digest(given) != state.get("digest")


def _inputs(run: Run, state: dict[str, Any], given: Any) -> str:
    """A digest of all that rendering depends on. While it holds, a reboot parses nothing."""
    from tiny_ci.network import renderers

    host, image = run.machine.host, run.machine.system.config
    cards = [(link.name, link.mac) for link in links.every(host) if link.has("device")]
    files = [host.read(path) for path in state.get("files", ())]
    outcome = [state.get(key) for key in ("done", "stranded")]
    renderer = renderers.choose(host, Config(image, Problems()))
    return digest((given, run.instance.record.instance_id, image, cards, files, outcome, renderer))


def _reach_the_datasource(run: Run, state: dict[str, Any], origin: str, given: Any) -> None:
    host, known = run.machine.host, run.machine.known
    if is_damaged(host, state) and known and origin == DATASOURCE:
        given = known.record.network_config
    if known and state.get("done") and not state.get("files"):
        return  # its config disabled networking
    if not state.get("files") or is_damaged(host, state):
        _render(run, state, origin, given)
    elif given and digest(given) != state.get("digest"):
        if not known or is_for_other_hardware(host, state):
            _render(run, state, origin, given)
    elif is_for_other_hardware(host, state) and origin == DATASOURCE and not _is_card_late(run):
        from tiny_ci.boot import network_setup

        # A disk that was copied from another machine could reach no datasource otherwise.
        state["done"] = False
        setup = network_setup.Setup(run, state)
        setup.fall_back(beside=True)
        network_setup.store(setup.context, state)


def _is_card_late(run: Run) -> bool:
    looking = identity.lookup(run.machine, run.machine.known, online=False)
    return bool(looking.is_same_machine()) and not looking.interfaces()


def _render(run: Run, state: dict[str, Any], origin: str, given: Any) -> Tally:
    from tiny_ci.boot import network_setup

    host, setup = run.machine.host, network_setup.Setup(run, state)
    state.setdefault("mistakes", [])
    with host.watching() as changes:
        done = setup.apply(origin, given)
    for change in changes:
        setup.context.log(f"network: {change!r}")
    if changes:
        host.flush()  # the files must be on disk before the record of them
    instance = run.instance.record.instance_id if run.has_instance else ""
    done = done and run.has_instance and "network_config" not in run.instance.record.missing
    state.update(done=done, instance=instance, digest=digest(given))
    if done and run.instance.record.is_cloud and not _awaits_mending(state):
        state["inputs"] = _inputs(run, state, given)
    network_setup.store(setup.context, state)
    return setup.tally
