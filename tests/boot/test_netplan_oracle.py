"""Netplan's own generator says what a config means, and our files must mean the same."""

import html
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml

from tests.boot.harness import images
from tests.network import meaning, samples

BACK_ENDS = {"networkd": "networkd", "network-manager": "NetworkManager"}
REFUSED = re.compile("cannot set up (Open vSwitch|SR-IOV|a modem|nm-devices) ")
ONLY_NETWORKD = """\
ethernets:
  eth0:
    match: {name: "!eth1", driver: [virtio_net, "e1000*"]}
    macaddress: random
    addresses: [{192.0.2.5/24: {label: "eth0:a", lifetime: 0}}, 192.0.2.6/24]
    gateway4: 192.0.2.1
    dhcp4: true
    dhcp6: true
    dhcp4-overrides: &both {use-dns: false, use-ntp: false, use-domains: route}
    dhcp6-overrides: *both
    dhcp-identifier: mac
    ra-overrides: {use-dns: false, use-domains: true, table: 7}
    accept-ra: false
    link-local: [ipv4, ipv6]
    ipv6-mtu: 1300
    ipv6-address-token: "::2"
    ignore-carrier: true
    critical: true
    emit-lldp: true
    routes: [{to: 198.51.100.0/24, type: local}, {to: 203.0.113.0/24, type: blackhole}]
  eth1: {macaddress: permanent, link-local: [], activation-mode: "off"}
  eth2: {neigh-suppress: true, port-mac-learning: false}
bridges:
  br0: {interfaces: [eth2], parameters: {hello-time: 1500ms, stp: no}}
tunnels:
  wg0:
    mode: wireguard
    key: /etc/wg0.key
    peers:
      - allowed-ips: [192.0.2.9/32]
        keys: {public: "BBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBA=", shared: /etc/shared.key}
  overlay:
    mode: vxlan
    id: 5
    remote: 192.0.2.9
    checksums: [udp, zero-udp6-tx, zero-udp6-rx, remote-tx, remote-rx]
    extensions: [group-policy, generic-protocol]
    flow-label: 4
    do-not-fragment: true
"""
HOTSPOT = "wifis: {wlan0: {access-points: {home: {mode: ap, password: long enough}}}}"
PORTS = """\
ethernets: {eth0: {}}
bridges: {br0: {interfaces: [eth0], parameters: {path-cost: {eth0: 4}, port-priority: {eth0: 3}}}}
"""
# For NetworkManager, netplan drops a rule that has no priority, and writes an Ethernet profile for
# `lo`, which never comes up, and none for a parent that is not defined. We write what works.
MENDED = re.compile(r"\+ \S+ rule=.*'32000'.*|. lo\.nmconnection .*|\+ enp5s0\.nmconnection .*")


@pytest.fixture(scope="module")
def layers():
    return images.layers("none", packages=images.CONSUMERS)


@pytest.fixture
def compare(layers, image, tmp_path_factory):
    """How our files for a config stand to netplan's: a word, and the facts that differ."""
    libraries = [next(layer.glob("usr/lib/*-linux-gnu")) for layer in layers]
    loader = [
        next(libraries[-1].glob("ld-linux*")),
        "--library-path",
        ":".join(map(str, libraries)),
    ]

    def compare(text, renderer):
        data = yaml.load(text, yaml.BaseLoader)
        data = {**data.get("network", data), "renderer": BACK_ENDS[renderer]}
        theirs, ours = tmp_path_factory.mktemp("theirs"), tmp_path_factory.mktemp("ours")
        given = theirs / "etc/netplan/given.yaml"
        given.parent.mkdir(parents=True)
        given.write_text(yaml.dump({"network": data}, sort_keys=False))
        argv = [*loader, layers[0] / "usr/libexec/netplan/generate", "--root-dir", theirs]
        judged = subprocess.run(argv, capture_output=True, env={"SYSTEMD_OFFLINE": "1"})
        run = image.cli("devel", "net-convert", "-p", given, "-d", ours, "-O", renderer)
        if REFUSED.search(run.err):
            return "refused by name", []
        if judged.returncode:
            return "refused by netplan", [judged.stderr]
        wanted, found = meaning.facts(theirs / "run"), meaning.facts(ours)
        differences = [*(f"- {f}" for f in wanted - found), *(f"+ {f}" for f in found - wanted)]
        if differences and not run.code and all(map(MENDED.fullmatch, differences)):
            return "mended", differences
        if differences or run.code:
            return "differs", [*sorted(differences), run.err]
        return "same", []

    return compare


@pytest.mark.parametrize(
    ("text", "renderer"),
    [
        (samples.RICH, "networkd"),
        (samples.RICH, "network-manager"),
        (ONLY_NETWORKD, "networkd"),
        (HOTSPOT, "network-manager"),
        (PORTS, "networkd"),
        (PORTS, "network-manager"),
    ],
    ids=["rich-networkd", "rich-manager", "only-networkd", "hotspot", "ports", "ports-manager"],
)
def test_our_files_mean_what_netplans_do(compare, text, renderer):
    assert compare(text, renderer) == ("same", [])


def example_files(layer):
    return {path.name: path.read_text() for path in layer.glob("usr/share/doc/netplan/examples/*")}


def reference_examples(layer):
    """The blocks of the reference that are whole configs, not sketches with `...` in them."""
    page = Path(layer, "usr/share/doc/netplan/netplan.html").read_text()
    blocks = [
        html.unescape(re.sub("<[^>]+>", "", b)) for b in re.findall("(?s)<pre.*?</pre>", page)
    ]
    whole = (b for b in blocks if re.match(r"\s*(network|[a-z-]+s):\n", b) and "..." not in b)
    return dict(enumerate(whole))


@pytest.mark.parametrize("renderer", BACK_ENDS)
@pytest.mark.parametrize("examples", [example_files, reference_examples])
def test_each_example_of_netplans_means_the_same_or_is_refused_by_name(
    layers, compare, examples, renderer
):
    results = {name: compare(text, renderer) for name, text in examples(layers[0]).items()}

    counts = Counter(word for word, _ in results.values())
    assert {name: facts for name, (word, facts) in results.items() if word == "differs"} == {}
    assert counts["same"] > len(results) / 2, counts
    assert examples is reference_examples or not counts["refused by netplan"]
