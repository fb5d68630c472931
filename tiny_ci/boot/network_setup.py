"""Giving the machine the network config that wins, or else one that keeps it reachable."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from tiny_ci.boot import identity
from tiny_ci.config import locate
from tiny_ci.config.problems import ERROR, NOTICE, Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.engine.entries import Tally
from tiny_ci.engine.run import Run
from tiny_ci.errors import Failure, describe
from tiny_ci.host import Host, links, readiness, services
from tiny_ci.host.storage import iscsi
from tiny_ci.network import generated, model, name_servers, renderers, wifi
from tiny_ci.network.model import Network
from tiny_ci.state import codec, network_state
from tiny_ci.state.ledger import digest

NO_RENDERER = "this image uses none of netplan, NetworkManager, systemd-networkd and ifupdown"
SECONDS_FOR_WIFI, SECONDS_FOR_OPTIONAL_DHCP = 60, 10


class Setup:
    """One try at setting the network up. Each step updates `state`, which later boots read."""

    def __init__(self, run: Run, state: dict[str, Any]) -> None:
        self.run, self.host, self.state, self.tally = run, run.machine.host, state, Tally()
        self.context = Context(run, "network", tally=self.tally)
        self.image = self.context.image_config
        self.renderer, self.in_use = renderers.choose(self.host, self.image)

    def apply(self, origin: str, given: Any) -> bool:
        """True if no retry is needed: everything is applied, apart from the config's mistakes."""
        self.run.report(renderers.ignored_settings(self.image.value))
        try:
            network, told = self._read(origin, given)
            self.run.machine.report.all(told)
            self.tally.failures += [text for level, text in told if level == ERROR]
            self.state.update(mistakes=list(self.tally.failures), stranded=False)
            flaws = _flaws(told)
            if network is None and not self.tally.failures:
                self.state.update(_facts(Network()), files=[])
            elif network is None or (flaws and not self._is_safe_in_part(network, flaws)):
                self.state["stranded"] = True
                self._stay_reachable()
                return False
            elif _says_anything(network):
                self.state["stranded"] = self._lacks_its_cards(network)
                self._use(network)
                self.state["flaws"] = flaws
                if self.state["stranded"]:
                    self.fall_back(beside=True)
                for id_, place in network.places.items():
                    if id_ and id_ not in network.devices and not place.ok and not network.typed:
                        self.context.notice(f"{id_} is not set up, because of its mistake")
                return True
            else:
                self.fall_back()
        except Exception as error:  # whatever it is, the machine must stay reachable
            self.context.fail("", error)
            self._stay_reachable()
        return not self.tally.failures

    def _is_safe_in_part(self, network: Network, flaws: list[str]) -> bool:
        """A new mistake in an edit must not take away what the owner may be coming in by."""
        if self.state.get("instance") != self.run.instance.record.instance_id:
            self.state["lifelines"] = []
        lost = Counter(self.state.get("lifelines", ())) - Counter(model.lifelines(network))
        if lost and set(flaws) - set(self.state.get("flaws", ())):
            self.context.notice(f"the last config stays, or {min(lost)}")
            return False
        if not model.leads_out(network):
            self.context.notice("the config is not applied: it gives no device an address")
        return model.leads_out(network)

    def _lacks_its_cards(self, network: Network) -> bool:
        """Report the absent cards. True if the machine has only others, and no Wi-Fi is wanted."""
        cards = {i: d for i, d in network.devices.items() if d["kind"] == model.ETHERNET}
        cards = {i: d for i, d in cards.items() if model.fixed_name(i, d) != "lo"}
        if not all(_is_present(self.host, *pair) for pair in cards.items()):
            self._let_udev_finish()
        absent = [id_ for id_, card in cards.items() if not _is_present(self.host, id_, card)]
        if not absent or not (here := links.physical(self.host)):
            return False
        lacks_all = len(absent) == len(cards) and not wifi.devices(network)
        listed = ", ".join(f"{link.name} ({link.mac})" for link in here)
        for id_ in absent:
            if lacks_all or "macaddress" in cards[id_].get("match", ()):
                tell = self.context.notice if cards[id_].get("optional") else self.context.warn
                tell(f"no device fits {id_}; check its name or MAC address against {listed}")
        return lacks_all

    def upgrade(self, origin: str, given: Any) -> None:
        """Add what release 1.1.0 neither stored nor set up. Its files stay as they are."""
        is_known = digest(given) == self.state.get("digest")
        try:
            network, told = self._read(origin, given if is_known else None)
            lifelines = model.lifelines(network or Network())
            self.state["lifelines"] = lifelines if is_known else ["a device might lose its address"]
            self.state["flaws"] = _flaws(told)
            if self.in_use and self.renderer != renderers.ENI:
                self._set_name_servers(network or Network(), has_changed=False)
        except (Failure, OSError) as error:
            self.context.warn(f"cannot read the config that is in use: {describe(error)}")
        store(self.context, self.state)

    def fall_back(self, beside: bool = False) -> None:
        """DHCP, in place of our other files or `beside` them."""
        is_needed = self.renderer and not self.run.has_instance  # to reach the datasource
        places = (self.image["system_info"], self.image)
        if iscsi.holds_root(self.host):
            self._keep_roots_link(beside)
        elif not self.in_use and not is_needed:
            self.context.notice(f"no DHCP fallback is written: {NO_RENDERER}")
        elif any(place["disable_fallback_netcfg"].flag() for place in places):
            self._use(Network(), beside)
        else:
            network = model.fallback()
            if self._may_have_twins():
                network.devices[model.FALLBACK_ID]["match"]["driver"] = links.SYNTHETIC
            if self.renderer == renderers.ENI:  # it has no patterns
                self._let_udev_finish()
                renderers.load(self.renderer).adapt(network, self.host)
                if beside:
                    renderers.load(self.renderer).fit_beside(network, self.host)
            self._use(network, beside)

    def _may_have_twins(self) -> bool:
        """On Azure, a card's accelerated twin can come at any time, and must get no lease."""
        if not any(link.driver == links.SYNTHETIC for link in links.every(self.host)):
            return False
        from tiny_ci.sources import detection

        return detection.is_chosen(identity.lookup(self.run.machine, None, False), "Azure")

    def _keep_roots_link(self, beside: bool) -> None:
        """A new DHCP client would drop the address. klibc's files say how to keep and renew it."""
        text = network_state.of_initramfs(self.host)
        network, _ = self._read(network_state.INITRAMFS, text)
        if network and network.devices and self.in_use and not beside:
            self._use(network)
        else:
            self.context.notice("no DHCP fallback is written: the root is on iSCSI")

    def _stay_reachable(self) -> None:
        if not self.state.get("files") or network_state.is_damaged(self.host, self.state):
            if self.in_use or not self.run.has_instance:
                self.fall_back()
        elif network_state.is_for_other_hardware(self.host, self.state):
            self.fall_back(beside=True)

    def _read(self, origin: str, given: Any) -> tuple[Network | None, list[tuple[str, str]]]:
        if not given:
            return Network(), []
        from tiny_ci.network import reading

        if origin in (network_state.KERNEL, network_state.INITRAMFS):
            from tiny_ci.network import kernel_line

            is_packed = origin == network_state.KERNEL
            given = (kernel_line.unpack if is_packed else kernel_line.from_initramfs)(given)
        if any(word in str(given) for word in ("mac", "match", "set-name", "hwaddress")):
            self._let_udev_finish()
        names = {link.mac: link.name for link in links.physical(self.host)}
        target = reading.Target(self.renderer, self.host, names)
        if origin != network_state.IMAGE:
            if self.run.has_instance:
                given = wifi.as_imager_meant(given, self.run.instance.record.instance_id)
            return reading.from_text(given, origin, target)
        problems = Problems()
        network = reading.read(Config({"network": given}, problems), target)
        return network, locate.lines(problems, self.run.documents)

    def _use(self, network: Network, beside: bool = False) -> None:
        host, name = self.host, self.renderer
        if not name:
            raise Failure(f"the config is not applied: {NO_RENDERER}", "enable one of them")
        files = renderers.render(name, network) if _says_anything(network) else {}
        old = [] if beside else renderers.stale(host, name, network, files)
        if self.state.get("stranded") and network.devices and not model.is_fallback(network):
            old = [path for path in old if "fallback" not in path]  # its lease may be in use
        differs = old or any(host.text(path) != file.text for path, file in files.items())
        if differs and self.state:  # whatever cuts this short, the next boot starts again
            store(self.context, {**self.state, "done": False, "files": []})
        changed = renderers.install(host, name, files, old)
        if not beside:
            self.state.update(_facts(network), files=list(files))
            network_state.hold(host, self.run.machine.report, self.state)
        if files and not beside:
            self._set_name_servers(network, bool(changed))
        if not self.in_use:
            renderers.turn_on(host, name)
        self._activate(network, changed)

    def _set_name_servers(self, network: Network, has_changed: bool) -> None:
        try:
            name_servers.set_up(self.host, self.renderer, network, has_changed)
        except (Failure, OSError) as error:  # the addresses must come up all the same
            self.context.warn(f"cannot set the name servers: {describe(error)}")

    def _let_udev_finish(self) -> None:
        """Otherwise udev could rename a device after we have."""
        if self.host.live and self.host.exists("/run/udev/queue"):
            self.host.query(["udevadm", "settle", "--timeout=10"], timeout=15)

    def _activate(self, network: Network, changed: model.Changed) -> None:
        host = self.host
        if changed and wifi.devices(network):
            wifi.switch_on(host, network)
        if changed and not self.image["disable_network_activation"].flag():
            _apply_link_files(host, changed)
            renderers.load(self.renderer).activate(host, network, changed)
            if host.live and not host.early:
                readiness.wait_again(host)
        for path in changed:  # a `.service` is the link to a device's wpa_supplicant
            if path.endswith(".service") and services.is_booted(host):
                services.stop(host, path.rpartition("/")[2])
        if self.renderer in renderers.WITH_OUR_SUPPLICANT:
            wifi.start_supplicants(host, network, changed)


def _flaws(told: list[tuple[str, str]]) -> list[str]:
    """The errors and warnings, without their lines, which an edit moves."""
    return [re.sub(r"^.*?:\d+: ", "", text) for level, text in told if level != NOTICE]


def _is_present(host: Host, id_: str, card: model.Device) -> bool:
    match = card.get("match", {"name": id_})
    as_renamed = {**match, "name": card.get("set-name", match.get("name", "*"))}
    forms = [match, as_renamed]
    if "macaddress" in match and "macaddress" in card:
        forms.append({**as_renamed, "macaddress": card["macaddress"]})
    if any(link.fits(form) for link in links.every(host) for form in forms):
        return True
    if host.live and "match" not in card and host.which("ip"):  # /sys lacks its other names
        return not host.query(["ip", "link", "show", "dev", id_], timeout=10).code
    return "macaddress" not in match and bool(re.search("^!| ", match.get("name", "")))


def _says_anything(network: Network) -> bool:
    """With no devices at all, `renderer: NetworkManager` hands every device to that manager."""
    has_devices = network.devices or (network.typed and any(network.places))
    has_settings = network.typed and network.extra not in ({}, {"renderer": "networkd"})
    return bool(has_devices or has_settings)


def _apply_link_files(host: Host, changed: model.Changed) -> None:
    """udev has seen the devices already. We give them their names; the rest needs another look."""
    texts = (host.text(path) for path in changed if path.endswith(".link"))
    words = ("Offload=", "MACAddressPolicy=", "WakeOnLan=magic")
    if host.exists("/run/udev/control") and any(word in text for text in texts for word in words):
        host.run(["udevadm", "control", "--reload"], timeout=15)
        host.run(["udevadm", "trigger", "--action=add", "--subsystem-match=net"], timeout=15)


def store(context: Context, state: dict[str, Any]) -> None:
    path = f"{context.layout.data}/{network_state.STATE}"
    context.write_state(path, codec.dumps(state) + "\n", 0o600)


def inherited(host: Host, text: str) -> dict[str, Any]:
    """The state of a machine on which cloud-init has applied this config."""
    from tiny_ci.network import reading

    network, _ = reading.from_text(text, "")
    return {**_facts(network or Network()), "files": generated.present(host)}


def _facts(network: Network) -> dict[str, Any]:
    """What later boots need to know without reading the config."""
    devices = list(network.devices.values())
    wired = [d.get("match", {}).get("macaddress") for d in devices if d["kind"] == model.ETHERNET]
    optional = any(d.get("optional") and d.get("dhcp4") for d in devices)
    for_cables = SECONDS_FOR_OPTIONAL_DHCP if optional else 0
    leased = any(d.get("dhcp4") or d.get("dhcp6") for d in devices)
    return {
        "lifelines": model.lifelines(network),
        "may_renew": leased and not any(d.get("critical") for d in devices),
        "renames": [[d["set-name"], d["match"]] for d in devices if "set-name" in d],
        "macs": wired if all(wired) else [],
        "synthetic": {str(d.get("match", {}).get("driver")) for d in devices} == {links.SYNTHETIC},
        "patience": SECONDS_FOR_WIFI if wifi.devices(network) else for_cables,
    }
