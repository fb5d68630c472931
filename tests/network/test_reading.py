import json

import pytest

from tests.network import samples
from tiny_ci import network
from tiny_ci.network import model, reading


def devices(text, **options):
    found, told = reading.from_text(text, "network-config", reading.Target(**options))
    assert [problem for problem in told if problem[0] != "notice"] == []
    return found.devices


def card(*subnets, name="eth0", **keys):
    return {"type": "physical", "name": name, "subnets": list(subnets), **keys}


def version_1(*entries):
    return devices(json.dumps({"version": 1, "config": entries}))


def static(address, **keys):
    return {"type": "static", "address": address, **keys}


def test_both_versions_give_one_model_and_an_unquoted_mac_stays_a_mac():
    one = """
    version: 1
    config:
      - type: physical
        name: lan0
        mac_address: 52:54:00:12:34:00
        subnets: [{type: static, address: 192.0.2.5, netmask: 255.255.255.0, gateway: 192.0.2.1}]
    """
    two = """
    network:
      version: 2
      ethernets:
        lan0:
          match:
            macaddress: 52:54:00:12:34:00
          set-name: lan0
          addresses: [192.0.2.5/24]
          routes: [{to: default, via: 192.0.2.1}]
    """
    assert devices(one) == devices(two)
    assert devices(one)["lan0"]["match"] == {"macaddress": "52:54:00:12:34:00"}


def test_a_lone_route_and_name_server_go_to_the_devices_that_can_use_them():
    found = devices(samples.STACKED)

    assert found["br0"]["routes"] == [{"to": "203.0.113.0/24", "via": "198.51.100.1", "metric": 3}]
    assert [name for name in found if "nameservers" in found[name]] == ["bond0", "br0"]
    assert found["bond0"]["parameters"]["mode"] == "active-backup"


def test_openstack_links_are_named_after_the_devices_that_have_their_macs():
    found = devices(samples.OPENSTACK, names={"fa:16:3e:00:00:01": "ens3"})

    assert list(found) == ["ens3", "tap-2", "bond0.9", "bond0"]
    assert found["ens3"]["addresses"] == ["192.0.2.9/24", "2001:db8::9/64"]
    assert [route["to"] for route in found["ens3"]["routes"]] == ["0.0.0.0/0", "::/0"]
    assert found["ens3"]["nameservers"] == {"addresses": ["192.0.2.53"]}
    assert found["bond0"]["interfaces"] == ["tap-2"]


@pytest.mark.parametrize(
    ("line", "level", "words"),
    [
        ("addresses: [192.0.2.5/33]", "error", "prefix length"),
        ("adresses: [192.0.2.5/24]", "warning", "did you mean 'addresses'"),
        ("gateway4: 192.0.2", "error", "IP address"),
        ("routes: [{to: '::/0', via: 192.0.2.1}]", "error", "mixes IPv4 and IPv6"),
        ("routes: [{via: 192.0.2.1}]", "error", "is required"),
        ("match: {macaddress: 52:54}", "error", "MAC address"),
        ('set-name: "a\\nDHCP=yes"', "error", "one line"),
        ("match:\n    macaddress: 02:00:00:00:00:01", "error", "is empty"),
        ("set-name: ../../passwd", "error", "device name"),
        ("dhcp4: maybe", "error", "true or false"),
        ("\tdhcp4: true", "error", "not valid YAML"),
    ],
)
def test_a_mistake_is_told_once_with_its_line(line, level, words):
    [(found, text)] = network.check(f"version: 2\nethernets:\n  eth0:\n    {line}\n", "nc")

    assert found == level
    assert text.startswith(("nc:4: ", "nc:3: "))
    assert words in text


def test_the_version_may_be_left_out_and_an_undefined_member_is_the_card_of_that_name():
    text = "bonds: {b: {interfaces: [eth9]}}"

    assert devices(text)["eth9"] == {"kind": "ethernets"}
    assert network.check(text, "nc") == [
        ("notice", "nc:1: bonds.b.interfaces: 'eth9' is not defined; add it to ethernets")
    ]


def test_a_short_passphrase_is_refused_and_not_quoted():
    text = "version: 2\nwifis: {wlan0: {access-points: {home: {password: hunter2}}}}"

    [(_, message)] = network.check(text, "nc")

    assert "8 to 63" in message
    assert "hunter2" not in message


def test_version_1_has_cloud_inits_default_masks():
    routes = [{"network": "198.51.100.0", "gateway": "192.0.2.1"}, {"network": "2001:db8:1::"}]

    eth0 = version_1(card(static("192.0.2.5", routes=routes), static("2001:db8::5")))["eth0"]

    assert eth0["addresses"] == ["192.0.2.5/24", "2001:db8::5/64"]
    assert [route["to"] for route in eth0["routes"]] == ["198.51.100.0/24", "2001:db8:1::/64"]


def test_version_1_takes_an_alias_a_gateway_with_a_prefix_a_zone_and_empty_values():
    main = static("192.0.2.5/24", gateway="192.0.2.1/24", dns_nameservers=["fe80::1%eth0"])
    empty = {"netmask": "", "gateway": None, "metric": "", "routes": None, "dns_search": ""}

    found = version_1(
        card(main, mtu=0, mac_address=""),
        card(static("192.0.2.6/24", **empty), name="eth0:1", mtu=None),
        {"type": "loopback", "name": "lo", "subnets": [{"type": "loopback"}]},
    )

    assert found == {
        "eth0": {
            "kind": "ethernets",
            "addresses": ["192.0.2.5/24", "192.0.2.6/24"],
            "address-options": {"192.0.2.6/24": {"label": "eth0:1"}},
            "routes": [{"to": "0.0.0.0/0", "via": "192.0.2.1"}],
            "nameservers": {"addresses": ["fe80::1"]},
        }
    }


def test_a_manual_subnet_leaves_the_others_up():
    by_hand = static("198.51.100.5/24", control="manual")

    found = version_1(card(static("192.0.2.5/24"), by_hand), card(by_hand, name="eth1"))

    assert found["eth0"] == {"kind": "ethernets", "addresses": ["192.0.2.5/24"]}
    assert found["eth1"]["activation-mode"] == "manual"


def test_version_1_takes_every_option_of_the_bonding_driver():
    params = {"bond-mode": 4, "bond-ad_actor_sys_prio": 9, "bond-use_carrier": 1, "bond-miimon": ""}
    params.update({"bond-num_unsol_na": 1, "bond-arp_validate": "filter", "bond-queue_id": 0})

    bond = version_1({"type": "bond", "name": "bond0", "params": params})["bond0"]

    assert bond["parameters"] == {
        "mode": "802.3ad",
        "ad-actor-sys-prio": 9,
        "arp-validate": "filter",
    }


def test_version_2_takes_empty_values_and_netplans_spellings():
    text = """
    version: 2
    bonds:
    ethernets:
      eth0:
        match: {name: '!eth1'}
        macaddress: permanent
        mtu: 0
        dhcp4: Y
        dhcp6: n
        gateway4: ""
        nameservers:
        addresses: [192.0.2.5]
        routes: [{to: 198.51.100.0/24, via: "fe80::1", metric: null}]
    """

    assert devices(text)["eth0"] == {
        "kind": "ethernets",
        "match": {"name": "!eth1"},
        "macaddress": "permanent",
        "dhcp4": True,
        "dhcp6": False,
        "addresses": ["192.0.2.5/24"],
        "routes": [{"to": "198.51.100.0/24", "via": "fe80::1"}],
    }


def test_openstack_takes_version_1s_types_an_empty_netmask_and_a_metric():
    link = {"id": "a", "type": "phy", "ethernet_mac_address": samples.MAC}
    networks = [
        {"type": "static", "ip_address": "192.0.2.9", "gateway": "192.0.2.1", "metric": 7},
        {"type": "ipv6", "ip_address": "2001:db8::9", "netmask": ""},
        {"type": "ipv4_dhcp", "metric": 9, "ip_address": "198.51.100.9"},
    ]
    data = {"links": [link], "networks": [{"link": "a", **network} for network in networks]}

    found = devices(json.dumps(data))["a"]

    assert found["addresses"] == ["192.0.2.9/24", "2001:db8::9/64"]
    assert found["routes"] == [{"to": "0.0.0.0/0", "via": "192.0.2.1", "metric": 7}]
    assert found["dhcp4-overrides"] == {"route-metric": 9}


def test_an_ssid_that_is_typed_as_escaped_bytes_is_the_name_that_they_spell():
    text = r'wifis: {wlan0: {access-points: {"Caf\xc3\xa9": {}, "Th\xe9": {}}}}'

    assert list(devices(text)["wlan0"]["access-points"]) == ["Café", "Thé", "Th\udce9"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_interfaces_file_gives_the_same_model_as_version_2(newline):
    wanted = """
    ethernets:
      eth0:
        match: {macaddress: "52:54:00:12:34:00"}
        set-name: eth0
        mtu: 1400
        addresses: [192.0.2.5/24, "2001:db8::5/64", {192.0.2.6/24: {label: "eth0:1"}}]
        nameservers: &dns {addresses: [192.0.2.53, 192.0.2.54], search: [example.test]}
        routes:
          - {to: default, via: 192.0.2.1}
          - {to: default, via: "2001:db8::1"}
          - {to: 198.51.100.0/24, via: 192.0.2.2, metric: 3}
      eth1: {}
      spare: {dhcp4: true, activation-mode: manual, nameservers: *dns}
    bonds: {bond0: {interfaces: [eth1], parameters: {mode: 802.3ad}}}
    vlans: {bond0.7: {id: 7, link: bond0}}
    bridges:
      br0:
        interfaces: [bond0.7]
        parameters: {stp: false, forward-delay: 0}
        dhcp4: true
        nameservers: *dns
    """

    assert devices(samples.INTERFACES.replace("\n", newline)) == devices(wanted)


def test_an_interfaces_file_with_no_auto_line_means_every_device():
    assert devices("iface eth0 inet dhcp") == {"eth0": {"kind": "ethernets", "dhcp4": True}}


def test_a_mistake_in_an_interfaces_file_has_its_line_and_costs_its_option():
    text = "iface eth0 inet static\n address 192.0.2.5/24\n gateway 192.0.2\n up rm -r /srv\n"

    found, told = reading.from_text(text, "interfaces")

    assert found.devices == {"eth0": {"kind": "ethernets", "addresses": ["192.0.2.5/24"]}}
    assert sorted(told) == [
        ("error", "interfaces:3: gateway: must be an IP address, such as 192.0.2.1"),
        ("warning", "interfaces:4: up: is ignored: tiny-ci cannot carry it over"),
    ]


def test_repeated_keys_merge_as_in_netplan():
    text = """
    ethernets:
      eth0: {addresses: [192.0.2.5/24], mtu: 1300}
      eth0: {addresses: [192.0.2.6/24], mtu: 1400}
    ethernets:
      eth1: {dhcp4: true}
      eth0:
    """

    assert devices(text) == devices(
        "ethernets: {eth0: {addresses: [192.0.2.5/24, 192.0.2.6/24], mtu: 1400}, eth1: {dhcp4: y}}"
    )


@pytest.mark.parametrize(
    "text",
    [
        "ethernets: {eth0: {dhcp4: true, routes: [{to: default, gateway: 192.0.2.1}]}}",
        json.dumps({"config": [card({"type": "dhcp", "routes": [{"network": "::", "via": "x"}]})]}),
    ],
)
def test_a_route_whose_gateway_is_misspelt_is_left_out(text):
    found, told = reading.from_text(text, "nc")

    assert not found.devices["eth0"].get("routes")
    assert any(level == "error" and "has no gateway" in line for level, line in told)


def test_a_lone_route_that_fits_no_subnet_goes_to_the_card_with_a_lease():
    route = {"type": "route", "destination": "0.0.0.0/0", "gateway": "198.51.100.1"}

    found = version_1(card(static("192.0.2.5/24")), card({"type": "dhcp"}, name="eth1"), route)

    assert [name for name in found if "routes" in found[name]] == ["eth1"]


def test_a_bad_name_of_an_openstack_link_costs_only_the_name():
    link = {"id": "a", "name": "Public Network", "ethernet_mac_address": samples.MAC}
    data = {"links": [link], "networks": [{"link": "a", "type": "ipv4_dhcp"}]}

    found, [(level, _)] = reading.from_text(json.dumps(data), "nc")

    assert level == "error"
    assert found.devices == {
        "a": {"kind": "ethernets", "match": {"macaddress": samples.MAC}, "dhcp4": True}
    }


def test_an_interfaces_file_puts_each_address_and_route_on_the_device_that_ifupdown_would():
    text = """
    auto br0 eth1 eth2
    iface br0 inet manual
      bridge_ports eth0.10
    iface eth1 inet static
      address 198.51.100.5
      address 198.51.100.6
      netmask 255.255.255.128
      up ip addr add 192.0.2.7/24 dev eth2
      up ip route add 203.0.113.0/25 via 192.0.2.9 dev eth2
      up ip route add 203.0.113.128/25 via 192.0.2.9
      up route add -net 0.0.0.0 gw 198.51.100.1 dev $IFACE
    iface eth2 inet static
      address 192.0.2.5/24
    """
    wanted = """
    ethernets:
      eth0: {}
      eth1: {addresses: [198.51.100.5/25, 198.51.100.6/25], gateway4: 198.51.100.1}
      eth2:
        addresses: [192.0.2.5/24, 192.0.2.7/24]
        routes: [{to: 203.0.113.0/25, via: 192.0.2.9}, {to: 203.0.113.128/25, via: 192.0.2.9}]
    vlans: {eth0.10: {id: 10, link: eth0}}
    bridges: {br0: {interfaces: [eth0.10]}}
    """

    assert devices(text) == devices(wanted)


@pytest.mark.parametrize(
    "text",
    [
        "iface br0 inet dhcp\n bridge_ports all",
        "iface br0 inet dhcp\n bridge_ports regex eth.*",
        "iface eth inet dhcp\nauto /eth*=eth",
        "iface home inet dhcp\nauto eth0=home",
    ],
)
def test_a_pattern_in_an_interfaces_file_is_refused_by_name(text):
    found, [(level, line)] = reading.from_text(text, "nc")

    assert (level, line[:5], "pattern" in line) == ("error", "nc:2:", True)
    assert not model.leads_out(found)
