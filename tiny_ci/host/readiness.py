"""A bounded wait for the network. No unit of ours is ordered after it."""

from __future__ import annotations

import time
from collections.abc import Callable

from tiny_ci.host import Host, addresses, links, services

WAITED = "/run/cloud-init/network-waited"
CHANGED = "/run/cloud-init/network-changed"
PATIENCE = "/run/cloud-init/network-patience"
# Each network manager, and the unit that ends when it has brought the network up.
WAIT_ONLINE = {
    "systemd-networkd.service": "systemd-networkd-wait-online.service",
    "NetworkManager.service": "NetworkManager-wait-online.service",
    "connman.service": "connman-wait-online.service",
    "networking.service": "networking.service",
    "wicked.service": "wicked.service",
}
# These can run before sysinit.target. The others need D-Bus, or are ordinary services.
EARLY_MANAGERS = ("systemd-networkd.service", "networking.service")
LATE_MANAGERS = ("NetworkManager.service", "connman.service", "wicked.service", "dhcpcd.service")
SECONDS_FOR_CARRIER = 5
SECONDS_A_ROUND = 3
ARPHRD_NOT_A_LINK = ("768", "769", "772", "776", "778", "823")  # loopback and idle tunnels


def wait_for_network(host: Host, limit: float) -> str:
    """Wait at most `limit` seconds, once a boot. Says how it ended."""
    if host.exists(WAITED) or limit <= 0 or not services.is_booted(host):
        return "not waiting for the network"
    patience = min(float(host.text(PATIENCE) or 0), limit)
    if not _devices(host) and not patience:  # a radio's driver may still be loading
        return "not waiting for the network: there is no interface"
    unit = _wait_online_unit(host)
    if not unit and not patience:
        return "not waiting for the network: there is no wait-online service"
    host.write_volatile(WAITED, "")
    start = time.monotonic()
    for manager in LATE_MANAGERS:
        if services.is_enabled(host, manager):  # until it has started, no interface is up
            host.query(["systemctl", "start", manager], timeout=limit)
    if not _comes_true(lambda: _has_carrier(host), start + min(limit, SECONDS_FOR_CARRIER)):
        return "not waiting for the network: no interface has a carrier"
    is_up = not unit or _await_unit(host, unit, start + limit)
    if patience:  # wait-online passes over optional devices, such as Raspberry Pi Imager's
        is_up = _comes_true(has_default_route, start + patience)
    return "the network is up" if is_up else f"the network did not come up within {limit:g} s"


def needs_services(host: Host) -> bool:
    """Whether the network may come up only after sysinit.target."""
    if any(services.is_enabled(host, manager) for manager in LATE_MANAGERS):
        return True
    return bool(_devices(host)) and not any(_is_in_use(host, each) for each in EARLY_MANAGERS)


def is_down(host: Host) -> bool:
    """Whether there are interfaces, and none has a global address."""
    return bool(_devices(host)) and not any(each[3] == "global" for each in addresses.addresses())


def _is_in_use(host: Host, manager: str) -> bool:
    return services.is_enabled(host, manager) or services.is_active(host, manager)


def be_patient(host: Host, seconds: float) -> None:
    """The network's config is worth waiting this long for, whatever wait-online says."""
    host.write_volatile(PATIENCE, str(seconds))


def wait_again(host: Host) -> None:
    """The network's config has changed, so an earlier wait says nothing."""
    host.discard(WAITED)
    host.write_volatile(CHANGED, "")


def _devices(host: Host) -> list[links.Link]:
    return [link for link in links.every(host) if link.read("type") not in ("", *ARPHRD_NOT_A_LINK)]


def _wait_online_unit(host: Host) -> str:
    for manager, unit in WAIT_ONLINE.items():
        if services.is_usable(host, unit) and _is_in_use(host, manager):
            return unit
    return ""


def _has_carrier(host: Host) -> bool:
    """A radio that is switched on counts: it takes longer than a cable."""
    return any(
        link.read("operstate") in ("up", "unknown", "dormant")
        or (link.has("wireless") and link.is_up)
        for link in _devices(host)
    )


def has_default_route() -> bool:
    return any(prefix == 0 for _, _, prefix, _ in addresses.routes())


def _await_unit(host: Host, unit: str, deadline: float) -> bool:
    """The unit waits for every device. A default route that lasts a whole round is enough."""
    verb = "restart" if host.exists(CHANGED) and "wait-online" in unit else "start"
    while (left := deadline - time.monotonic()) > 0:
        had_route = has_default_route()
        code = host.query(["systemctl", verb, unit], timeout=min(left, SECONDS_A_ROUND)).code
        if code >= 0 or (had_route and has_default_route()):
            return code <= 0
        verb = "start"
    return False


def _comes_true(test: Callable[[], bool], deadline: float) -> bool:
    while not test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
