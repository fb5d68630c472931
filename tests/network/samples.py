"""Network configs that several tests use. Every address is one kept for documentation."""

import configparser
from pathlib import Path

from tests.support.image import SEED

MAC = "52:54:00:12:34:00"
NETWORKD = "/etc/systemd/network"
FALLBACK = f"{NETWORKD}/90-cloud-init-fallback.network"
STATIC = f"""\
version: 2
ethernets:
  lan:
    match: {{macaddress: {MAC}}}
    set-name: lan0
    mtu: 1400
    addresses: [192.0.2.5/24, "2001:db8::5/64"]
    gateway4: 192.0.2.1
    nameservers: {{addresses: [192.0.2.53], search: [example.test]}}
    routes:
      - {{to: 198.51.100.0/24, via: 203.0.113.1, metric: 7}}
      - {{to: default, via: "2001:db8::1"}}
"""
STACKED = """\
version: 1
config:
  - {type: physical, name: left}
  - {type: physical, name: right}
  - type: bond
    name: bond0
    bond_interfaces: [left, right]
    params: {bond-mode: 1, bond-miimon: 100, bond-primary: left}
    subnets: [{type: static, address: 192.0.2.5, netmask: 255.255.255.0}]
  - {type: vlan, name: bond0.7, vlan_link: bond0, vlan_id: 7, mtu: 1400}
  - type: bridge
    name: br0
    bridge_interfaces: [bond0.7]
    params: {bridge_stp: off, bridge_fd: 1, bridge_bridgeprio: 22, bridge_pathcost: [bond0.7 75]}
    subnets: [{type: static, address: 198.51.100.5/24}]
  - {type: route, destination: 203.0.113.0/24, gateway: 198.51.100.1, metric: 3}
  - {type: nameserver, address: 192.0.2.53, search: example.test}
"""
WIFI = r"""
network:
  version: 2
  wifis:
    wlan0:
      dhcp4: true
      optional: true
      regulatory-domain: gb
      access-points:
        IEEE: {password: password, hidden: true}
        'Café "5"; #1': {password: ' a\b"c #d '}
        new: {auth: {key-management: sae, password: 01234567}, band: 5GHz, channel: 36}
        work: {auth: {key-management: eap, method: peap, identity: me, password: pass word}}
        open: {}
"""
POLICY = """\
version: 2
ethernets:
  second:
    match: {name: "ens*", driver: ena}
    dhcp4: true
    dhcp6: true
    dhcp-identifier: mac
    dhcp4-overrides: {route-metric: 200, use-dns: false}
    routes: [{to: 192.0.2.0/24, table: 101}, {to: 0.0.0.0/0, via: 192.0.2.1, table: 101}]
    routing-policy: [{from: 192.0.2.9, table: 101}]
"""
OPENSTACK = """{
"links": [
 {"id": "tap-1", "type": "ovs", "ethernet_mac_address": "FA:16:3E:00:00:01", "mtu": 1450},
 {"id": "tap-2", "type": "bridge", "ethernet_mac_address": "fa:16:3e:00:00:02", "mtu": null},
 {"id": "v", "type": "vlan", "vlan_link": "b", "vlan_id": 9},
 {"id": "b", "type": "bond", "bond_links": ["tap-2"], "bond_mode": "802.3ad"}],
"networks": [
 {"id": "n0", "link": "tap-1", "type": "ipv4", "ip_address": "192.0.2.9",
  "netmask": "255.255.255.0",
  "routes": [{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "192.0.2.1"}]},
 {"id": "n1", "link": "tap-1", "type": "ipv6", "ip_address": "2001:db8::9",
  "netmask": "ffff:ffff:ffff:ffff::",
  "routes": [{"network": "::", "netmask": "::", "gateway": "2001:db8::1"}]},
 {"id": "n2", "link": "v", "type": "ipv4_dhcp"}],
"services": [{"type": "dns", "address": "192.0.2.53"}]}
"""
INTERFACES = """\
# As Proxmox and the Debian installer write it.
auto lo
iface lo inet loopback
        dns_nameservers 192.0.2.53 192.0.2.54
        dns_search example.test

auto eth0 eth0:1
iface eth0 inet static
        hwaddress ether 52:54:00:12:34:00
        address 192.0.2.5
        netmask 255.255.255.0
        gateway 192.0.2.1
        mtu 1400
        post-up route add -net 198.51.100.0 netmask 255.255.255.0 gw 192.0.2.2 metric 3 || true
        pre-down route del -net 198.51.100.0 netmask 255.255.255.0 gw 192.0.2.2 || true
iface eth0 inet6 static
        address 2001:db8::5
        netmask 64
        up ip -6 route add default \\
            via 2001:db8::1 dev eth0
iface eth0:1 inet static
        address 192.0.2.6/24

allow-hotplug br0
iface eth1 inet manual
        bond-master bond0
iface bond0 inet manual
        bond-slaves none
        bond-mode 802.3ad
iface bond0.7 inet manual
iface br0 inet dhcp
        bridge_ports bond0.7
        bridge_fd 0
iface spare inet dhcp
"""
RICH = Path(__file__).with_name("rich.yaml").read_text()
UNUSUAL = {
    "rich": RICH,
    "interfaces": INTERFACES,
    "radios": """\
ethernets: {lo: {addresses: [192.0.2.99/32]}}
wifis:
  wlan1: {access-points: {spot: {mode: ap, password: long enough}}}
  wlan2: {access-points: {any: {auth: {key-management: eap, identity: u, password: p}}}}
""",
}
ALL = {"static": STATIC, "stacked": STACKED, "wifi": WIFI, "policy": POLICY, "openstack": OPENSTACK}


def enable(image, unit="systemd-networkd.service"):
    image.add(f"/usr/lib/systemd/system/{unit}")
    wants = image.path("/etc/systemd/system/multi-user.target.wants")
    wants.mkdir(parents=True, exist_ok=True)
    (wants / unit).symlink_to(f"/usr/lib/systemd/system/{unit}")


def boot(image, config, user_data="", **seed):
    image.add(f"{SEED}/network-config", config)
    return image.boot(user_data, **seed)


def keyfile(text):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    return parser
