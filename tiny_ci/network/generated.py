"""The files that are ours, known by their names. They are the names that cloud-init uses."""

from __future__ import annotations

from tiny_ci.host import Host

HEADER = (
    "# Written by tiny-ci, which may write it again. To stop that, put\n"
    "# `network: {config: disabled}` in a file in /etc/cloud/cloud.cfg.d.\n"
)
UNITS = "/etc/systemd/system"
NETWORKD, IFUPDOWN = "/etc/systemd/network", "/etc/network/interfaces.d"
KEYFILES = "/etc/NetworkManager/system-connections"
WIFI_UNIT, WIRED_UNIT = SUPPLICANTS = ("tiny-ci-wifi@", "tiny-ci-8021x@")
RESOLVER_LINK = f"{UNITS}/systemd-networkd.service.wants/tiny-ci-resolver.path"
# Each folder, and how our names in it start and end.
NAMES = (
    (NETWORKD, ("10-cloud-init-", "90-cloud-init-"), (".network", ".netdev", ".link")),
    ("/etc/netplan", ("50-cloud-init.", "51-cloud-init-fallback."), (".yaml",)),
    (KEYFILES, ("cloud-init-",), (".nmconnection",)),
    (IFUPDOWN, ("50-cloud-init", "90-cloud-init-"), ("init", ".cfg", "fallback")),
    ("/etc/wpa_supplicant", ("cloud-init-",), (".conf",)),
    ("/etc/modprobe.d", ("cloud-init-wifi",), (".conf",)),
)
ONLY_CLOUD_INITS = (
    "/etc/NetworkManager/conf.d/99-cloud-init.conf",
    "/etc/NetworkManager/conf.d/30-cloud-init-ip6-addr-gen-mode.conf",
)
IFCFG_FOLDERS = ("/etc/sysconfig/network-scripts", "/etc/sysconfig/network")


def present(host: Host) -> list[str]:
    found = [
        f"{folder}/{name}"
        for folder, starts, ends in NAMES
        for name in host.names(folder, starts)
        if name.endswith(ends)
    ]
    for wants in host.names(UNITS, "sys-subsystem-net-devices-"):
        found += [f"{UNITS}/{wants}/{name}" for name in host.names(f"{UNITS}/{wants}", SUPPLICANTS)]
    return found


def of_other_renderers(host: Host) -> list[str]:
    """What cloud-init writes for ifcfg and for NetworkManager itself."""
    ifcfg = [
        f"{folder}/{name}"
        for folder in IFCFG_FOLDERS
        for name in host.names(folder, ("ifcfg-", "route-", "route6-"))
    ]
    signed = [path for path in ifcfg if host.text(path).startswith("# Created by cloud-init")]
    return [*ONLY_CLOUD_INITS, *signed]
