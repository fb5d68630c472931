"""What each renderer writes, and what a mistake costs."""

import copy
import json
import random
import re

import pytest
import yaml

from tests.network import samples
from tiny_ci.host import Host
from tiny_ci.network import model, reading, renderers

OURS = ("networkd", "network-manager", "eni")
GOOD = {"eth9": {"addresses": ["203.0.113.9/24"]}}
HOME = {"password": "long enough"}


@pytest.fixture
def convert(image, tmp_path_factory):
    """The exit code of `net-convert`, what it said, and all that it wrote."""

    def convert(renderer, text="", **sections):
        folder = tmp_path_factory.mktemp("convert")
        given, out = folder / "given", folder / "out"
        given.write_text(text or json.dumps({"version": 2, **sections}, indent=1))
        run = image.cli("devel", "net-convert", "-p", given, "-d", out, "-O", renderer)
        files = sorted(path for path in out.rglob("*") if path.is_file())
        return run.code, run.err, "".join(path.read_text() for path in files)

    return convert


def wifi(point, **device):
    return {"wlan0": {"dhcp4": True, "access-points": {"home": point}, **device}}


@pytest.mark.parametrize("renderer", OURS)
def test_a_bad_field_costs_only_itself(convert, renderer):
    routes = [{"to": "default", "via": "192.0.2.1", "metric": "x"}, {"to": "::/0", "via": "x"}]
    eth0 = {"mtu": "big", "addresses": ["192.0.2.500/24", "192.0.2.5/24"], "routes": routes}

    code, said, text = convert(renderer, ethernets={"eth0": eth0})

    assert (code, len(re.findall(r"(?m)^error: .*given:\d+: ", said))) == (1, 4)
    assert ("192.0.2.5" in text, "192.0.2.1" in text, "::/0" in text) == (True, True, False)


@pytest.mark.parametrize("renderer", OURS)
@pytest.mark.parametrize(
    "match",
    [{"macaddress": "52:54"}, {"macaddress": ""}, {"mac": samples.MAC}, {"driver": []}, "eth0"],
)
def test_a_match_is_never_widened(convert, renderer, match):
    match = {"name": "eth0", **match} if isinstance(match, dict) else match
    lan = {"match": match, "addresses": ["192.0.2.5/24"]}

    code, _, text = convert(renderer, ethernets={"lan": lan, **GOOD})

    assert (code, "192.0.2.5" in text, "203.0.113.9" in text) == (1, False, True)


@pytest.mark.parametrize("renderer", OURS)
@pytest.mark.parametrize(
    "point",
    [
        {"password": ""},
        {"password": None},
        {"password": "short"},
        {"pasword": "long enough"},
        {"auth": None},
        {"auth": {"password": ""}},
        {"auth": {"key-management": "wpa4", **HOME}},
        {"auth": {"key-management": "sae"}},
        {"auth": {"method": "peap", "identity": "u", "ca-certificat": "/ca"}},
        {"auth": {"method": "peap", "identity": "u", "ca-certificate": ["/ca"]}},
        {"bssid": "nearest", **HOME},
    ],
)
def test_wifi_security_is_never_weakened_and_the_other_network_stays(convert, renderer, point):
    wifis = {"wlan0": {"dhcp4": True, "access-points": {"home": point, "work": HOME}}}

    code, said, text = convert(renderer, wifis=wifis)

    assert (code, "long enough" in said) == (1, False)
    assert re.findall("ssid=(.*)", text) in (["work"], [b"work".hex()])


def test_a_device_takes_with_it_what_is_built_on_it_and_a_bond_goes_on_with_the_rest(convert):
    code, said, text = convert(
        "networkd",
        ethernets={"bad": {"match": {"macaddress": "x"}}, "good": {}, **GOOD},
        vlans={"lost": {"id": 1, "link": "bad"}, "a" * 17: {"id": 2, "link": "eth9"}},
        bridges={"br0": {"interfaces": ["lost"]}},
        bonds={"bond0": {"interfaces": ["bad", "good"]}},
    )

    assert sorted(set(re.findall("Name=(.*)", text))) == ["bond0", "eth9", "good"]
    assert (code, "VLAN=" in text) == (1, False)
    assert "bridges.br0: is left out, because lost is" in said


@pytest.mark.parametrize("renderer", OURS)
@pytest.mark.parametrize(
    ("sections", "name"),
    [
        ({"bridges": {"gone": {"openvswitch": {}}}}, "Open vSwitch"),
        ({"bonds": {"gone": {"parameters": {"mode": "balance-tcp"}}}}, "Open vSwitch"),
        ({"vlans": {"gone": {"id": 1, "link": "eth9", "renderer": "sriov"}}}, "SR-IOV"),
        ({"modems": {"gone": {"apn": "internet"}}}, "a modem"),
    ],
)
def test_what_needs_netplan_is_refused_by_name(convert, renderer, sections, name):
    code, said, text = convert(renderer, ethernets=GOOD, **sections)

    assert f"cannot set up {name} with" in said
    assert (code, "gone" in text, "203.0.113.9" in text) == (1, False, True)


def test_netplan_gets_the_document_as_it_was_typed(convert):
    typed = """\
version: 2
ethernets:
  eth0:  # the uplink
    dhcp4: yes
    macaddress: random
    addresses: [{192.0.2.5/24: {label: "eth0:a", lifetime: 0}}]
    routes: [{to: default, via: 192.0.2.1, from: 192.0.2.5/32}]
wifis:
  wlan0:
    access-points: {home: {auth: {key-management: eap-suite-b-192, method: tls, identity: u}}}
"""

    code, said, text = convert("netplan", typed)

    assert (code, said) == (0, "")
    assert text.partition("network:\n")[2] == re.sub("(?m)^(?=.)", "  ", typed)


def test_netplan_gets_on_link_for_a_default_gateway_that_would_be_unreachable(convert):
    other = {"to": "203.0.113.0/24", "via": "198.51.100.9", "on-link": True}
    eth0 = {"addresses": ["192.0.2.5/32"], "gateway4": "198.51.100.1", "routes": [other]}

    code, said, text = convert("netplan", ethernets={"eth0": eth0})

    assert (code, "needs on-link" in said, text.count("on-link: true")) == (0, True, 2)


def test_a_passphrase_joins_wpa2_and_wpa3_and_a_raw_key_only_wpa2(convert):
    text = convert("networkd", wifis=wifi(HOME))[2]
    assert "key_mgmt=WPA-PSK WPA-PSK-SHA256 SAE\n" in text
    assert f"sae_password={b'long enough'.hex()}\n" in text

    assert "SAE" not in convert("networkd", wifis=wifi({"password": "ab" * 32}))[2]


def test_eap_with_no_method_or_no_identity_is_no_keyfile_that_network_manager_refuses(convert):
    auth = {"key-management": "eap", "password": "p"}
    text = convert("network-manager", wifis=wifi({"auth": {**auth, "identity": "u"}}))[2]
    assert "\neap=peap;ttls\n" in text

    code, said, text = convert("network-manager", wifis=wifi({"auth": auth}))
    assert (code, text, "needs an identity" in said) == (1, "", True)


def test_a_radios_own_auth_serves_the_networks_that_have_none(convert):
    text = convert("networkd", wifis=wifi({}, auth={"key-management": "sae", **HOME}))[2]

    assert "key_mgmt=SAE\n" in text


def test_an_ipv6_gateway_serves_an_ipv4_route(convert):
    eth0 = {"routes": [{"to": "0.0.0.0/0", "via": "fe80::1"}], "dhcp6": True}

    assert "0.0.0.0/0\nGateway=fe80::1\n" in convert("networkd", ethernets={"eth0": eth0})[2]
    assert "0.0.0.0/0 via inet6 fe80::1 " in convert("eni", ethernets={"eth0": eth0})[2]
    code, _, text = convert("network-manager", ethernets={"eth0": eth0})
    assert (code, "route1" in text, "method=auto" in text) == (1, False, True)


@pytest.mark.parametrize("renderer", [*OURS, "netplan"])
@pytest.mark.parametrize(
    "rest",
    [
        "      password: SECRET enough",
        "      auth: {password: SECRET enough}",
        "    password: SECRET enough",
        "  password: SECRET enough",
        "    auht: {password: SECRET enough}",
        "        password: ''",
        "        {password: long enough,SECRET}",
        "        auth: {password: long enough, SECRET: x}",
    ],
)
def test_a_misplaced_or_cut_password_costs_its_network_and_is_not_quoted(convert, renderer, rest):
    radio = "wifis:\n  wlan0:\n    dhcp4: true\n    access-points:\n      home:\n"

    code, said, text = convert(renderer, radio + rest)

    assert (code, "SECRET" in said) == (1, False)
    assert not re.search(f"home|{b'home'.hex()}", text)


@pytest.mark.parametrize(
    "radio", [wifi({"auth": HOME}), wifi({}, auth={"key-management": "psk", **HOME})]
)
def test_netplan_gets_a_password_where_it_reads_one(convert, radio):
    code, _, text = convert("netplan", wifis=radio)

    home = yaml.safe_load(text)["network"]["wifis"]["wlan0"]["access-points"]["home"]
    assert code == 0
    assert home in (HOME, {"auth": {"key-management": "psk", **HOME}})


def test_a_name_server_that_network_manager_cannot_take_is_named(convert):
    eth0 = {"dhcp6": True, "nameservers": {"addresses": ["192.0.2.53", "2001:db8::53"]}}

    said = convert("network-manager", ethernets={"eth0": eth0})[1]

    assert re.findall(r"uses (\S+) only", said) == ["192.0.2.53"]


def test_ifupdown_has_ipv4_complete_before_ipv6_can_fail(convert):
    eth0 = {"addresses": ["2001:db8::5/64", "192.0.2.5/32"], "gateway4": "198.51.100.1"}

    text = convert("eni", ethernets={"eth0": {**eth0, "mtu": 1200}})[2]

    assert text.index("via 198.51.100.1") < text.index("inet6 static")
    assert "mtu 1280 " in text


def spots(data, path=()):
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        yield (*path, key)
        if isinstance(data[key], (dict, list)):
            yield from spots(data[key], (*path, key))


def rendered(data, renderer, host):
    """The model, and the text for each device."""
    text = yaml.dump(data, Dumper=yaml.CSafeDumper, sort_keys=False)
    network, _ = reading.from_text(text, "nc", reading.Target(renderer, host))
    texts = {}
    for path, file in renderers.render(renderer, network).items() if network else ():
        assert "\nEvil" not in file.text
        assert not re.search(r"/\.\./|//|\n", path)
        if renderer == "eni" and "interfaces.d" in path:
            texts.update({block.split()[1]: block for block in file.text.split("\n\n")[1:]})
        else:
            texts[path] = file.text
    return network, {name: text.strip() for name, text in texts.items()}


def related(network, id_):
    """The device, and those whose files name it: what it is built on, and what is built on it."""
    found = {id_}
    for other in model.in_order(network):
        device = network.devices[other]
        if found & {*model.lower_devices(device), device.get("peer")}:
            found.add(other)
    for other in list(found):
        found |= set(model.lower_devices(network.devices.get(other, {})))
        found.add(network.devices.get(other, {}).get("peer", other))
    return found


def owners(network, data, path):
    """The devices that a field belongs to; None if it is the whole config's."""
    for id_, place in network.places.items():
        trail = tuple(step.key for step in place.trail)
        if id_ and trail and path[: len(trail)] == trail:
            return related(network, id_)
    if path[0] == "networks" and len(path) > 1:
        link = data["networks"][path[1]]["link"]
        return {id_ for id_, place in network.places.items() if place["id"].value == link}
    return None


ODD = [None, "", [], {}, [None], [[]], {"a": 1}, -1, 1.5, True, "x\nEvil=1", "a b", "::", "/", "\0"]
CARDS = {"version": 1, "config": yaml.safe_load(samples.STACKED)["config"][:5]}
CARDS["config"].append({"type": "physical", "name": "e9", "subnets": [{"type": "dhcp"}]})
CONFIGS = [yaml.load(text, yaml.CBaseLoader) for text in (samples.RICH, samples.OPENSTACK)]


@pytest.mark.parametrize("renderer", [*OURS, "netplan"])
def test_damage_to_any_one_field_leaves_the_other_devices_files_unchanged(tmp_path, renderer):
    rng, host, compared = random.Random(16), Host(str(tmp_path)), 0
    for good in (*CONFIGS, CARDS):
        network, before = rendered(good, renderer, host)
        paths = list(spots(good))
        for path in rng.sample(paths, min(len(paths), 20 if renderer == "netplan" else 70)):
            holder = data = copy.deepcopy(good)
            for step in path[:-1]:
                holder = holder[step]
            holder[path[-1]] = rng.choice(ODD)

            after = rendered(data, renderer, host)[1]

            if renderer == "netplan" or not (ids := owners(network, good, path)):
                continue
            names = "|".join(
                re.escape(n) for id_ in ids for n in (id_, model.name_of(network, id_))
            )
            own = re.compile(rf"(.*cloud-init-)?({names}|wifi)(-ap\d)?(\.[a-z]+)?")
            others = {name: text for name, text in before.items() if not own.fullmatch(name)}
            assert {name: after.get(name) for name in others} == others, (path, holder[path[-1]])
            compared += len(others)
    assert compared > 300 or renderer == "netplan"


@pytest.mark.parametrize("renderer", [*OURS, "netplan"])
@pytest.mark.parametrize("name", ["東京の喫茶店の無線網".encode(), b"Th\xe9"])
def test_a_wifi_name_of_escaped_bytes_is_those_bytes(convert, renderer, name):
    escaped = "".join(f"\\x{byte:02x}" if byte > 127 else chr(byte) for byte in name)
    radio = f'dhcp4: true, regulatory-domain: JP, access-points: {{"{escaped}": {HOME}}}'
    backend = "renderer: NetworkManager\n" if renderer == "netplan" else ""

    code, _, text = convert(renderer, f"version: 2\n{backend}wifis: {{wlan0: {{{radio}}}}}")

    spellings = (f"ssid={name.hex()}\n", "".join(f"{byte};" for byte in name) + "\n")
    as_text = renderer == "netplan" and name.decode(errors="replace") in str(
        yaml.safe_load(text[text.index("\nnetwork:") :])
    )
    assert (code, "ieee80211_regdom=JP" in text) == (0, True)
    assert as_text or any(each in text for each in spellings)
