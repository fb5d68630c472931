"""Real network managers judge our files. Every device is a veth whose other end is inside too."""

import json
import re
import shlex

import pytest

from tests.boot.harness import images
from tests.boot.harness.machine import SEED_DIR, SETTINGS
from tests.network import samples
from tests.network.samples import MAC, STATIC

MANAGED = SETTINGS.replace("network: {config: disabled}\n", "")
BRIDGE = """\
  port: {match: {macaddress: "02:00:00:00:00:02"}}
bridges:
  br0: {interfaces: [port], addresses: [203.0.113.70/26], parameters: {stp: false, priority: 22}}
"""
DHCP_SERVER = """\
[Match]
Name=peer0
[Link]
RequiredForOnline=no
[Network]
Address=198.51.100.1/24
DHCPServer=yes
[DHCPServer]
EmitDNS=no
EmitRouter=no
"""
# A server that outlives a restart of the network manager, and notes each client's name.
UDHCPD_UNIT = """\
[Unit]
DefaultDependencies=no
[Service]
ExecStartPre=ip address add 198.51.100.1/24 dev peer0
ExecStart=busybox udhcpd -f -a 1 /etc/udhcpd.conf
[Install]
WantedBy=sysinit.target
"""
UDHCPD = """\
interface peer0
start 198.51.100.20
end 198.51.100.29
lease_file /run/leases
auto_time 1
option subnet 255.255.255.0
option router 198.51.100.1
option dns 198.51.100.53
option domain leased.test
"""
REFUSED_BY_NETWORK_MANAGER = """\
ethernets:
  eth0:
    addresses: [192.0.2.5/24]
    routes:
      - {to: 198.51.100.0/24, type: unreachable, via: 192.0.2.1}
      - {to: 203.0.113.0/24, type: unreachable, via: 192.0.2.1}
      - {to: default, via: 192.0.2.1}
wifis:
  wlan0:
    access-points:
      tls: {auth: {method: tls, identity: u}}
      five: {password: long enough, band: 5GHz, channel: 6}
bonds:
  bond0: {parameters: {lacp-rate: fast, arp-interval: 100, mode: active-backup}}
"""
IFUPDOWN = (*images.CONSUMERS, "ifupdown", "isc-dhcp-client")


@pytest.fixture
def make(make_machine):
    def make(config, user_data="", manager="systemd-networkd", **options):
        machine = make_machine(settings=MANAGED, **options)
        machine.seed(f"#cloud-config\n{user_data}")
        machine.write(f"{SEED_DIR}/network-config", config)
        if manager:
            machine.out(f"systemctl enable {manager}")
        return machine

    return make


def until(test):
    return f"for i in $(seq 150); do {test} && break; sleep 0.1; done; {test}"


def log(machine):
    return machine.read("var/log/cloud-init.log")


def assert_static_config_is_up(machine):
    machine.out(until("ip -6 route | grep -q 'default via 2001:db8::1'"))
    machine.out(until("ip route | grep -q '^192.0.2.0/24 dev lan0.* src 192.0.2.5'"))
    lan, routes = machine.out("ip address show lan0"), machine.out("ip route")
    for wanted in ("mtu 1400", "192.0.2.5/24", "2001:db8::5/64", MAC):
        assert wanted in lan
    assert "default via 192.0.2.1 dev lan0" in routes
    assert "198.51.100.0/24 via 203.0.113.1 dev lan0 proto static metric 7 onlink" in routes


def assert_an_edit_is_applied_live(machine):
    machine.write(f"{SEED_DIR}/network-config", STATIC.replace("192.0.2.5/", "192.0.2.6/"))
    hook = "tiny-ci devel hotplug-hook -s net"
    machine.out(f"{hook} enable && {hook} handle -d /sys/class/net/lan0 -u add")
    machine.out(until("ip address show lan0 | grep -q 192.0.2.6/24"))


def without_netplan(machine):
    machine.path("usr/sbin/netplan").unlink()


def test_networkd_is_turned_on_and_gives_names_addresses_and_routes_on_each_boot(make):
    machine = make(STATIC + BRIDGE, manager="")
    machine.add_veth("eth0", MAC)
    machine.add_veth("lan0", "02:00:00:00:00:02")  # it holds the name that the other is to get
    for _ in range(2):
        machine.poweroff()
        assert machine.boot() == "running"
        assert_static_config_is_up(machine)
        machine.out(until("ip address show br0 | grep -q 203.0.113.70/26"))
        assert "02:00:00:00:00:02" in machine.out("ip link show master br0")
        assert machine.out("cat /sys/class/net/br0/bridge/priority") == "22\n"
        machine.out("cloud-init status")
        assert "nameserver 192.0.2.53\n" in machine.read("etc/resolv.conf")
    tables = machine.out("cloud-init init").replace(" ", "")
    assert f"ci-info:|lan0|True|192.0.2.5|255.255.255.0|global|{MAC}|" in tables
    assert "|0.0.0.0|192.0.2.1|0.0.0.0|lan0|UG|" in tables
    assert "|::/0|2001:db8::1|lan0|UG|" in tables


def test_a_config_for_an_absent_card_gets_a_lease_and_still_serves_that_card_later(make):
    machine = make(STATIC, "tiny_ci: {network_wait: 0}")
    machine.write("etc/systemd/network/05-server.network", DHCP_SERVER)
    machine.add_veth("eth0", "02:00:00:00:00:09")

    machine.boot()

    assert machine.run("cloud-init status").returncode == 2
    machine.out(until("ip address show eth0 | grep -q 198.51.100."))
    machine.out(f"ip link add eth5 address {MAC} type veth peer name far5; ip link set far5 up")
    machine.out(until("ip address show eth5 | grep -q 192.0.2.5/24"))


def test_the_fallback_gets_a_lease_and_a_remote_config_then_replaces_it_live(make_machine):
    machine = make_machine(settings=MANAGED, wait_online=True)
    machine.out("systemctl enable systemd-networkd")
    machine.write("etc/systemd/network/05-server.network", DHCP_SERVER)
    machine.add_veth("eth0", MAC)
    mock = machine.serve(
        {
            "/meta-data": "instance-id: i-1\nlocal-hostname: remote\n",
            "/user-data": "#cloud-config\nruncmd: [ip address > /srv/seen]\n",
            "/network-config": STATIC,
        }
    )

    assert machine.boot(f"ds=nocloud;s={mock.url}/") == "running"

    assert "eth0: DHCPv4 address 198.51.100." in machine.out("journalctl -u systemd-networkd")
    assert "192.0.2.5/24" in machine.read("srv/seen")
    assert_static_config_is_up(machine)
    assert machine.out("uname -n") == "remote\n"
    assert machine.read(samples.FALLBACK) is None


@pytest.mark.parametrize("manager", ["", "NetworkManager", "networking"])
def test_a_lease_brings_name_servers_and_gets_a_host_name_that_came_later(make_machine, manager):
    """With no manager enabled, the remote seed has systemd-networkd turned on."""
    packages = IFUPDOWN if manager == "networking" else images.CONSUMERS
    machine = make_machine(settings=MANAGED, wait_online=True, packages=packages)
    without_netplan(machine)
    machine.write("etc/udhcpd.conf", UDHCPD)
    machine.write("etc/systemd/system/udhcpd.service", UDHCPD_UNIT)
    machine.out(f"systemctl enable udhcpd {manager}")
    machine.add_veth("eth0", MAC)
    user_data = "#cloud-config\nbootcmd: [cp /etc/resolv.conf /srv/seen]\n"
    meta_data = "instance-id: i-1\nlocal-hostname: remote\n"
    mock = machine.serve({"/meta-data": meta_data, "/user-data": user_data})

    machine.boot(f"ds=nocloud;s={mock.url}/")

    machine.out("cloud-init status")
    assert "nameserver 198.51.100.53\n" in machine.read("srv/seen")
    machine.out(until("busybox dumpleases -f /run/leases | grep -q ' remote '"))
    machine.out(until("ip -4 address show eth0 | grep -q 198.51.100.2"))
    if not manager:  # a lease that changes later is followed too, and only that starts Python
        machine.write("etc/udhcpd.conf", UDHCPD.replace("100.53", "100.54"))
        machine.out("ip address flush peer0; systemctl restart udhcpd; networkctl reconfigure eth0")
        machine.out(until("grep -q 100.54 /etc/resolv.conf"))
        assert "100.53" not in machine.read("etc/resolv.conf")
        assert "search leased.test\n" in machine.read("etc/resolv.conf")
        machine.out("systemctl start tiny-ci-resolver.service")
        assert machine.out("systemctl show -P Result tiny-ci-resolver") == "exec-condition\n"


def test_a_mistake_leaves_the_rest_up_and_a_mac_still_matches_beside_a_pattern(make):
    lan = {"match": {"macaddress": MAC, "name": "eth*"}, "macaddress": "52:54:00:12:34:99"}
    lan.update(addresses=["192.0.2.5", {"192.0.2.6/24": {"label": "eth0:a"}}], mtu="big")
    lan["routes"] = [{"to": "198.51.100.0/24", "via": "fe80::1"}]
    overlay = {"mode": "vxlan", "id": 4, "link": "lan", "port": 4789}
    config = {
        "ethernets": {"lan": lan},
        "vlans": {"a" * 17: {"id": 7, "link": "lan"}},
        "tunnels": {"overlay": {**overlay, "addresses": ["203.0.113.9/24"]}},
    }
    machine = make(json.dumps(config))
    machine.add_veth("eth0", MAC)
    machine.add_veth("eth1", "52:54:00:12:34:01")

    machine.boot()

    machine.out(until("ip route | grep -q '198.51.100.0/24 via inet6 fe80::1 dev eth0'"))
    machine.out(until("ip address show overlay | grep -q 203.0.113.9/24"))
    for wanted in ("192.0.2.5/24", "192.0.2.6/24", "eth0:a", "52:54:00:12:34:99"):
        assert wanted in machine.out("ip address show eth0")
    assert "192.0.2" not in machine.out("ip address show eth1")
    assert len(json.loads(machine.run("cloud-init status --format=json").stdout)["errors"]) == 2


@pytest.mark.parametrize("is_busybox", [False, True])
def test_ifupdown_brings_our_file_up(make, is_busybox):
    rule = "    routing-policy: [{from: 192.0.2.9, table: 101}]\n"
    machine = make(STATIC + rule + BRIDGE, manager="networking", packages=IFUPDOWN)
    without_netplan(machine)
    machine.add_veth("eth0", MAC)
    machine.add_veth("eth1", "02:00:00:00:00:02")
    for name, text in samples.ALL.items():
        machine.write(f"srv/{name}", text)
    own = "auto lan0\niface lan0 inet static\n address 203.0.113.5/28\n gateway 203.0.113.1\n"
    machine.write("etc/network/interfaces", own)
    if is_busybox:
        unit = "[Service]\nExecStart=\nExecStart=ifup -a\nExecStop=\nExecStopPost=\n"
        machine.write("etc/systemd/system/networking.service.d/busybox.conf", unit)
        machine.out("for p in ifup ifdown; do ln -sf ../bin/busybox /usr/sbin/$p; done")
        machine.out("rm /etc/network/if-*.d/*; ln -sf busybox /usr/bin/ip")

    assert machine.boot() == "running"

    machine.out("cloud-init status")
    shown = machine.out("ip address; ip route; ip -6 route; ip rule; cat /etc/resolv.conf")
    for wanted in (
        "mtu 1400",
        "192.0.2.5/24",
        "2001:db8::5/64",
        "203.0.113.70/26",
        "master br0",
        "default via 192.0.2.1 dev lan0",
        "default via 2001:db8::1 dev lan0",
        "198.51.100.0/24 via 203.0.113.1 dev lan0 metric 7 onlink",
        "from 192.0.2.9 lookup 101",
        "nameserver 192.0.2.53",
    ):
        assert wanted in " ".join(shown.split())
    assert "203.0.113.5/" not in shown
    assert is_busybox or machine.out("cat /sys/class/net/br0/bridge/priority") == "22\n"
    tried = machine.run(
        "set -e; for f in /srv/stacked /srv/openstack /srv/wifi; do "
        "tiny-ci devel net-convert -p $f -d /tmp$f -O eni; "
        "ifup -n -f -a -i /tmp$f/etc/network/interfaces.d/50-cloud-init 2>&1; done"
    )
    assert tried.returncode == 0, tried.stdout
    assert "ip link add link bond0 name bond0.7 type vlan id 7" in tried.stdout
    assert_an_edit_is_applied_live(machine)
    assert "192.0.2.5/" not in machine.out("ip address")
    assert "br0" not in machine.out("ip link")


def test_network_manager_brings_our_profile_up_and_accepts_every_kind(make):
    machine = make(
        STATIC,
        manager="NetworkManager",
        packages=images.CONSUMERS,
    )
    without_netplan(machine)
    machine.add_veth("eth0", MAC)
    for name, text in {**samples.ALL, **samples.UNUSUAL}.items():
        machine.write(f"srv/{name}", text)

    machine.boot()

    assert_static_config_is_up(machine)
    machine.out(
        "for f in /srv/*; do tiny-ci devel net-convert -p $f -d /tmp/o -O network-manager; done"
    )
    read_back = machine.run(
        "set -e; for f in /tmp/o/etc/NetworkManager/*/*; do "
        "nmcli --offline connection modify connection.zone '' < $f; done"
    )
    assert (read_back.returncode, read_back.stderr) == (0, "")
    for wanted in (
        "ssid=" + "".join(f"{byte};" for byte in 'Café "5"; #1'.encode()),
        "psk=01234567",
        'psk=\\sa\\\\b"c #d \n',
        "routing-rule1=priority 32000 from 192.0.2.9 table 101",
        "route2_options=table=101",
        "miimon=100",
        "path-cost=75",
        "forward-delay=2\n",
        "phase2-auth=mschapv2",
        "type=infiniband",
        "eap=peap;ttls;",
        "method=shared",
        "[wireguard-peer.BBBB",
    ):
        assert wanted in read_back.stdout
    machine.write("root/refused", REFUSED_BY_NETWORK_MANAGER)
    refused = machine.run("tiny-ci devel net-convert -p /root/refused -d /tmp/r -O network-manager")
    assert re.findall(r"(\S+): NetworkManager refuses it", refused.stderr) == [
        "ethernets.eth0.routes",
        "wifis.wlan0.access-points.tls",
        "wifis.wlan0.access-points.five.channel",
        "bonds.bond0.parameters.arp-interval",
        "bonds.bond0.parameters.lacp-rate",
    ]
    kept = machine.out(
        "set -e; for f in /tmp/r/etc/NetworkManager/*/*; do "
        "nmcli --offline connection modify connection.zone '' < $f; done"
    )
    for wanted in ("0.0.0.0/0,192.0.2.1", "band=a", "mode=active-backup"):
        assert wanted in kept
    assert_an_edit_is_applied_live(machine)


def test_netplan_brings_our_file_up_and_what_it_refuses_is_left_out(make):
    typed = STATIC.replace("metric: 7", "metric: 7, on-link: true")
    machine = make(typed, manager="", packages=images.CONSUMERS)
    machine.add_veth("eth0", MAC)
    for name, text in samples.ALL.items():
        machine.write(f"srv/{name}", text)

    machine.boot()

    assert_static_config_is_up(machine)
    judged = machine.run(
        "set -e; for f in /srv/*; do tiny-ci devel net-convert -p $f -d /tmp$f -O netplan; "
        "/usr/libexec/netplan/generate --root-dir /tmp$f; done"
    )
    assert judged.returncode == 0, judged.stderr
    assert "gateway4: 192.0.2.1\n" in machine.read("etc/netplan/50-cloud-init.yaml")  # as typed
    machine.poweroff()
    machine.seed("", "i-2")
    hotspot = "wifis: {wlan0: {access-points: {home: {mode: ap, password: long enough}}}}\n"
    flawed = STATIC.replace("192.0.2.5/24", "192.0.2.5") + "    adresses: []\n" + hotspot
    machine.write(f"{SEED_DIR}/network-config", flawed)
    machine.boot()
    assert json.loads(machine.run("cloud-init status --format=json").stdout)["errors"] == [
        "network-config:13: ethernets.lan.adresses: netplan refuses it: unknown key",
        "network-config:14: wifis.wlan0.access-points.home: netplan refuses it: "
        "wlan0: home: networkd does not support this wifi mode",
    ]
    assert_static_config_is_up(machine)
    assert_an_edit_is_applied_live(machine)


def test_wpa_supplicant_is_started_in_the_first_boot_and_reads_our_file(make):
    wired = "  ethernets: {eth0: {auth: {method: ttls, identity: me, password: 'hash:%s'}}}\n"
    machine = make(samples.WIFI + wired % ("ab" * 16), packages=images.CONSUMERS)
    machine.add_veth("eth0", "02:00:00:00:00:02")
    without_netplan(machine)
    machine.add_veth("wlan0", MAC)
    # A veth is no radio, so only the driver differs from our unit.
    unit = machine.read("usr/lib/systemd/system/tiny-ci-wifi@.service")
    machine.write("etc/systemd/system/tiny-ci-wifi@.service", unit.replace("nl80211,wext", "none"))

    assert machine.boot() == "running"

    machine.out(until("wpa_cli -i wlan0 ping"))
    listed = machine.out("wpa_cli -i wlan0 list_networks").splitlines()[1:]
    assert [line.split("\t")[1] for line in listed] == [
        "IEEE", r"Caf\xc3\xa9 \"5\"; #1", "new", "work", "open",
    ]  # fmt: skip
    assert machine.out("wpa_cli -i wlan0 get country") == "GB"
    assert machine.out("wpa_cli -i wlan0 get_network 3 identity") == '"me"'
    machine.out(until("wpa_cli -i eth0 status | grep -q 'key_mgmt=IEEE 802.1X'"))


COMMAND = "runcmd: [ip -4 address > /srv/seen]\n"
DHCP = "version: 2\nethernets: {eth0: {dhcp4: true}}\n"


def test_commands_wait_for_a_network_that_comes_and_never_for_one_that_cannot(make):
    machine = make(DHCP, COMMAND, wait_online=True)

    def boot_anew(instance_id, more=""):
        machine.poweroff()
        machine.seed(f"#cloud-config\n{COMMAND}{more}", instance_id)
        machine.write("var/log/cloud-init.log", "")
        machine.start()
        machine.out(until("test -e /run/cloud-init/result.json"))
        machine.out("cloud-init status --wait; systemctl stop systemd-networkd-wait-online")
        return machine.read("srv/seen")

    boot_anew("no-interface")
    assert "there is no interface" in log(machine)

    machine.add_veth("eth0", MAC)
    peer = "etc/systemd/network/05-peer.network"
    machine.write(peer, "[Match]\nName=peer0\n[Link]\nActivationPolicy=always-down\n")
    boot_anew("no-carrier", "tiny_ci: {network_wait: 1}")
    assert "no interface has a carrier" in log(machine)

    machine.path(peer).unlink()
    assert "198.51.100." not in boot_anew("no-server", "tiny_ci: {network_wait: 2}")
    assert "did not come up within 2 s" in log(machine)

    machine.write(peer, DHCP_SERVER)
    assert "dynamic eth0" in boot_anew("server")
    assert "the network is up" in log(machine)


def test_a_real_kernel_makes_the_bond_and_vlan_and_udev_tells_of_an_added_device(make, make_vm):
    machine = make(samples.STACKED, "updates: {network: {when: [hotplug]}}\n")
    for name in ("left", "right"):
        netdev = f"[NetDev]\nName={name}\nKind=veth\n[Peer]\nName=far-{name}\n"
        machine.write(f"etc/systemd/network/05-{name}.netdev", netdev)
    far = "[Match]\nName=far-*\n[Network]\nLinkLocalAddressing=no\n"
    machine.write("etc/systemd/network/05-far.network", far)
    seed = machine.path("srv/seed")
    machine.path(SEED_DIR).rename(seed)  # it stays a folder, which the script can edit
    machine.path(f"{SEED_DIR}-net").symlink_to("/srv/seed")
    added = "  - {type: physical, name: added, subnets: [{type: static, address: 203.0.113.9/32}]}"
    rule = "/etc/udev/rules.d/90-cloud-init-hook-hotplug.rules"

    out = make_vm(machine).out(f"""set -e
        {until("ip route | grep -q 203.0.113.0/24")}
        cat /proc/net/bonding/bond0; ip -d link show bond0.7; ip route
        cloud-init status
        udevadm verify {rule}
        sed -i 's,DEVPATH!="/devices/virtual/\\*",KERNEL=="added",' {rule}  # a veth is virtual
        udevadm control --reload
        echo {shlex.quote(added)} >> /srv/seed/network-config
        ip link add added type veth peer name far-added
        {until("ip address show added | grep -q 203.0.113.9")}
    """)

    for wanted in (
        "fault-tolerance (active-backup)",
        "Primary Slave: left",
        "Slave Interface: right",
        "MII Polling Interval (ms): 100",
        "802.1Q id 7",
        "mtu 1400",
        "master br0",
        "cost 75",
        "192.0.2.0/24 dev bond0",
        "203.0.113.0/24 via 198.51.100.1 dev br0 proto static metric 3",
    ):
        assert wanted in out
