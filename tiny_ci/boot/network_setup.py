"""Giving the machine the network config that wins, or else one that keeps it reachable."""

from __future__ import annotations

from typing import Any

from tiny_ci.config.problems import ERROR, Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context, Tally
from tiny_ci.engine.run import Run
from tiny_ci.errors import Failure
from tiny_ci.host import Host, links, readiness, services
from tiny_ci.network import model, renderers, wifi
from tiny_ci.network.model import Network
from tiny_ci.network.renderers import NETPLAN, NETWORKD
from tiny_ci.state import codec, network_state

NO_RENDERER = "this image uses none of netplan, NetworkManager and systemd-networkd"
SECONDS_FOR_WIFI, SECONDS_FOR_OPTIONAL_DHCP = 60, 10


class Setup:
    """One try. `state` is what `network_state` stores; it is kept true at each step."""

    def __init__(self, run: Run, state: dict[str, Any]) -> None:
        self.run, self.host, self.state, self.tally = run, run.machine.host, state, Tally()
        self.context = Context(run, "network", tally=self.tally)
        self.image = self.context.image_config
        self.renderer, self.in_use = renderers.choose(self.host, self.image)

    def apply(self, origin: str, given: Any) -> bool:
        """True if all went well."""
        self.run.report(renderers.ignored_settings(self.image.value))
        try:
            network = self._read(origin, given)
            if self.tally.failures:
                self._stay_reachable()
            elif network is None:
                self.state.update(files=[], renames=[], macs=[], patience=0)
            elif network.devices or set(network.extra) - {"version", "renderer"}:
                self._use(network)
            else:
                self.fall_back()
        except Exception as error:  # whatever it is, the machine must stay reachable
            self.context.fail("", error)
            self._stay_reachable()
        return not self.tally.failures

    def fall_back(self, beside: bool = False) -> None:
        """DHCP, in place of our other files or `beside` them."""
        if self.in_use:
            self._use(model.fallback(), beside)
        else:
            self.context.notice(f"no DHCP fallback is written: {NO_RENDERER}")

    def _stay_reachable(self) -> None:
        if not self.state.get("files") or network_state.is_damaged(self.host, self.state):
            if self.in_use:
                self.fall_back()
        elif network_state.is_for_other_hardware(self.host, self.state):
            self.fall_back(beside=True)

    def _read(self, origin: str, given: Any) -> Network | None:
        if not given:
            return Network({}, {})
        from tiny_ci.network import reading

        for_netplan = self.renderer == NETPLAN
        names = {link.mac: link.name for link in links.physical(self.host)}
        if origin == network_state.IMAGE:
            problems = Problems()
            network = reading.read(Config({"network": given}, problems), for_netplan, names)
            told = self.run.report(problems)
        else:
            if origin != network_state.DATASOURCE:
                from tiny_ci.network import kernel_line

                is_packed = origin == network_state.KERNEL
                given = (kernel_line.unpack if is_packed else kernel_line.from_initramfs)(given)
            network, told = reading.from_text(given, origin, for_netplan, names)
            self.run.machine.report.all(told)
        self.tally.failures += [text for level, text in told if level == ERROR]
        return network

    def _use(self, network: Network, beside: bool = False) -> None:
        host, name = self.host, self.renderer
        if not name:
            raise Failure(f"the config is not applied: {NO_RENDERER}", "enable one of them")
        facts = _facts(network)
        if facts["macs"] or facts["renames"]:
            self._let_udev_finish()
        files = renderers.render(name, self._by_name(network) if name == NETPLAN else network)
        old = [] if beside else renderers.stale(host, name, network, files)
        differs = old or any(host.text(path) != file.text for path, file in files.items())
        if differs and self.state:  # whatever cuts this short, the next boot starts again
            store(self.context, {**self.state, "done": False, "files": []})
        changed = renderers.install(host, name, files, old)
        if not beside:
            self.state.update(facts, files=list(files))
            network_state.hold(host, self.run.machine.report, self.state)
        if not self.in_use:
            renderers.turn_on(host, name)
        self._activate(network, changed)

    def _let_udev_finish(self) -> None:
        """Or it could rename a device after we have."""
        if self.host.live and self.host.exists("/run/udev/queue"):
            self.host.query(["udevadm", "settle", "--timeout=10"], timeout=15)

    def _by_name(self, network: Network) -> Network:
        """netplan looks for a permanent address, and so would miss a device that has none."""
        names = {link.mac: link.name for link in links.physical(self.host) if not link.permanent}
        devices = dict(network.devices)
        for id_, device in network.devices.items():
            if name := names.get(device.get("match", {}).get("macaddress")):
                devices[id_] = {**device, "match": {"name": device.get("set-name", name)}}
        return Network(devices, network.extra)

    def _activate(self, network: Network, changed: list[str]) -> None:
        host = self.host
        if changed and wifi.devices(network):
            wifi.switch_on(host, network)
        if changed and not self.image["disable_network_activation"].flag():
            renderers.load(self.renderer).activate(host, network, changed)
            if host.live and not host.early:
                readiness.wait_again(host)
        for path in changed:
            if "@" in path and services.is_booted(host):  # the link of a device's supplicant
                services.stop(host, path.rpartition("/")[2])
        if self.renderer == NETWORKD:
            wifi.start_supplicants(host, network, changed)


def store(context: Context, state: dict[str, Any]) -> None:
    path = f"{context.layout.data}/{network_state.STATE}"
    context.write_state(path, codec.dumps(state) + "\n", 0o600)


def inherited(host: Host, text: str) -> dict[str, Any]:
    """The state of a machine on which cloud-init has applied this config."""
    from tiny_ci.network import generated, reading

    network, _ = reading.from_text(text, "", for_netplan=True)
    return {**_facts(network or Network({}, {})), "files": generated.present(host)}


def _facts(network: Network) -> dict[str, Any]:
    """What later boots need to know without reading the config."""
    devices = list(network.devices.values())
    wired = [d.get("match", {}).get("macaddress") for d in devices if d["kind"] == model.ETHERNET]
    optional = any(d.get("optional") and d.get("dhcp4") for d in devices)
    for_cables = SECONDS_FOR_OPTIONAL_DHCP if optional else 0
    return {
        "renames": [[d["set-name"], d["match"]] for d in devices if "set-name" in d],
        "macs": wired if all(wired) else [],
        "patience": SECONDS_FOR_WIFI if wifi.devices(network) else for_cables,
    }
