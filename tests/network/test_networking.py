import base64
import gzip
import json
import os
import re

import pytest
import yaml

from tests.network import samples
from tests.network.samples import FALLBACK, MAC, NETWORKD, STATIC, boot, enable, keyfile
from tests.support.image import SEED
from tiny_ci import network
from tiny_ci.boot import networking
from tiny_ci.host import Host
from tiny_ci.state import network_state
from tiny_ci.state.layout import Layout

LAN = f"{NETWORKD}/10-cloud-init-lan.network"
OTHER = STATIC.replace("192.0.2.5/", "192.0.2.6/")
FLAWED = STATIC.replace("192.0.2.5/24", "192.0.2.500/24")
BROKEN = FLAWED.replace(', "2001:db8::5/64"', "")  # its only address is bad
RESOLV_CONF = "/etc/resolv.conf"
INTERFACES = "/etc/network/interfaces"
RULE = "/etc/udev/rules.d/90-cloud-init-hook-hotplug.rules"
HANDLE = ("devel", "hotplug-hook", "-s", "net", "handle", "-d", "/devices/x/net/eth1", "-u", "add")
LIST_IMPORTS = (
    "import atexit\n"
    "atexit.register(lambda: print([m for m in sys.modules if m.startswith('tiny_ci.network.')]))"
)


@pytest.fixture
def image(image):
    enable(image)
    return image


def files(image):
    return sorted(path.name for path in image.path(NETWORKD).glob("*"))


def test_a_reboot_leaves_an_administrators_edit_and_loads_no_renderer(image):
    assert boot(image, STATIC).problems == []
    assert "Address=192.0.2.5/24\n" in image.read(LAN)
    image.add(LAN, "# mine\n")
    image.path(networking.TRIED).unlink()

    assert image.process("init", "--local", before=LIST_IMPORTS).out.endswith("[]\n")
    assert image.read(LAN) == "# mine\n"


def test_a_new_instance_removes_only_our_stale_files(image):
    image.add(f"{NETWORKD}/20-own.network", "[Match]\n")
    boot(image, STATIC)

    boot(image, "", instance_id="i-2")

    assert files(image) == ["20-own.network", "90-cloud-init-fallback.network"]
    assert "MAC" not in image.read(FALLBACK)


@pytest.mark.parametrize(
    ("setting", "address"),
    [
        ("{}", "192.0.2.5/24"),
        ("updates: {network: {when: [boot]}}", "192.0.2.6/24"),
        ("tiny_ci: {reapply: true}", "192.0.2.6/24"),
    ],
)
def test_an_edited_seed_counts_only_when_asked(image, setting, address):
    image.configure(setting)
    boot(image, STATIC)

    assert boot(image, OTHER).problems == []
    assert f"Address={address}\n" in image.read(LAN)


def test_files_that_a_power_cut_emptied_are_written_again(image):
    boot(image, STATIC)
    whole = image.read(LAN)
    image.add(LAN, "")

    image.boot()

    assert image.read(LAN) == whole


def test_a_bad_config_gets_the_fallback_and_is_an_error_on_each_boot(image):
    for _ in range(2):
        [error] = boot(image, BROKEN).errors
        assert error.startswith("network-config:7: ethernets.lan.addresses[0]: must be")
    assert files(image) == ["90-cloud-init-fallback.network"]


@pytest.mark.parametrize(
    "point", [b"Caf\xe9: {password: password}", b"home: {password: caf\xe9 au lait}"]
)
def test_wifi_saved_as_latin_1_is_a_plain_error_and_gets_the_fallback(image, point):
    config = b"version: 2\nwifis:\n  wlan0:\n    access-points:\n      " + point

    [error] = boot(image, config).errors

    assert error.startswith("network-config:5: ")
    assert files(image) == ["90-cloud-init-fallback.network"]


def test_a_bad_config_keeps_the_last_good_one(image):
    image.add("/sys/class/net/lan0/address", f"{MAC}\n")
    boot(image, STATIC)
    good = image.read(LAN)

    assert boot(image, BROKEN, instance_id="i-2").errors
    assert (image.read(LAN), image.read(FALLBACK)) == (good, None)


def test_a_mistake_is_an_error_on_each_boot_but_the_rest_is_written_only_once(image):
    [error] = boot(image, FLAWED).errors
    assert "Address=2001:db8::5/64\n" in image.read(LAN)
    image.add(LAN, "# mended by hand\n")

    assert (boot(image, FLAWED).errors, image.read(LAN)) == ([error], "# mended by hand\n")

    assert boot(image, STATIC).problems == []
    assert "Address=192.0.2.5/24\n" in image.read(LAN)


def test_a_mistake_in_an_edit_takes_no_device_away_that_has_an_address(image):
    image.configure("tiny_ci: {reapply: true}")
    image.add("/sys/class/net/lan0/address", f"{MAC}\n")
    two = STATIC + "  eth1: {dhcp4: true}\n"
    boot(image, two)
    good = image.snapshot()

    result = boot(image, two.replace(MAC, "52:54"))

    assert result.errors
    assert any("lan would lose an IPv4 address" in notice for notice in result.notices)
    assert image.snapshot() == good


def test_a_device_that_is_left_out_is_named_and_a_radio_is_found_by_its_mac(image):
    image.add("/usr/sbin/wpa_supplicant", mode=0o755)
    image.add("/sys/class/net/wlp1s0/address", f"{MAC}\n")
    radio = f"{{match: {{macaddress: {MAC}}}, dhcp4: true, access-points: {{home: {{}}}}}}"

    result = boot(image, f"ethernets: {{lan: {{match: {{name: ''}}}}}}\nwifis: {{radio: {radio}}}")

    assert any("lan is not set up" in notice for notice in result.notices)
    assert image.read("/etc/wpa_supplicant/cloud-init-wlp1s0.conf")


def test_the_image_can_turn_the_fallback_off(image):
    boot(image, STATIC)
    image.configure("system_info: {disable_fallback_netcfg: true}")

    assert (boot(image, "", instance_id="i-2").problems, files(image)) == ([], [])


def test_a_manager_is_enabled_for_a_datasource_that_needs_the_network_and_for_no_other(image):
    link = image.path("/etc/systemd/system/multi-user.target.wants/systemd-networkd.service")
    link.unlink()
    boot(image, "")
    assert (link.is_symlink(), files(image)) == (False, [])

    image.cli("clean")
    before_the_datasource(image)

    assert (link.is_symlink(), files(image)) == (True, ["90-cloud-init-fallback.network"])


def test_name_servers_go_round_the_images_own_lines_and_follow_a_lease(image):
    own = "nameserver 203.0.113.53\nsearch built.test\noptions edns0\n"
    image.add(RESOLV_CONF, own)

    def settings():
        return [line for line in image.read(RESOLV_CONF).splitlines() if line[0] != "#"]

    boot(image, STATIC)
    assert settings() == ["nameserver 192.0.2.53", *own.splitlines(), "search example.test"]

    image.add("/run/systemd/netif/state", "OPER_STATE=routable\nDNS=192.0.2.53 fe80::1\n")
    image.add("/run/systemd/netif/links/2", "DNS=fe80::1\n")
    assert image.cli("devel", "name-servers").code == 0
    assert settings() == ["nameserver 192.0.2.53", "nameserver fe80::1%2", *own.splitlines()]

    network.remove_generated(Host(str(image.root)))
    image.cli("devel", "name-servers")
    assert image.read(RESOLV_CONF) == own


@pytest.mark.parametrize("has_resolved", [False, True])
def test_the_link_to_resolveds_file_stays_only_if_resolved_runs(image, has_resolved):
    image.path(RESOLV_CONF).symlink_to("../run/systemd/resolve/stub-resolv.conf")
    if has_resolved:
        enable(image, "systemd-resolved.service")

    assert boot(image, STATIC).problems == []

    assert image.path(RESOLV_CONF).is_symlink() == has_resolved
    assert ("192.0.2.53" in (image.read(RESOLV_CONF) or "")) != has_resolved


def test_noclouds_network_interfaces_counts_where_there_is_no_network_config(image):
    stanza = "network-interfaces: |\n  iface eth0 inet static\n  address 198.51.100.5\n"

    assert image.boot("", meta_data=stanza).problems == []
    assert "Address=198.51.100.5/24\n" in image.read(f"{NETWORKD}/10-cloud-init-eth0.network")

    boot(image, STATIC, meta_data=stanza, instance_id="i-2")
    assert files(image) == ["10-cloud-init-lan.link", "10-cloud-init-lan.network"]


def test_a_config_drives_interfaces_file_is_applied(image):
    drive = "/var/lib/cloud/seed/config_drive/openstack"
    meta_data = '{"uuid": "i-1", "network_config": {"content_path": "/content/0000"}}'
    image.add(f"{drive}/latest/meta_data.json", meta_data)
    image.add(f"{drive}/content/0000", samples.INTERFACES)

    assert image.boot().problems == []
    assert "Address=192.0.2.5/24\n" in image.read(f"{NETWORKD}/10-cloud-init-eth0.network")


def test_ifupdowns_fallback_names_the_cards_that_the_image_does_not(image):
    image.path("/etc/systemd/system/multi-user.target.wants/systemd-networkd.service").unlink()
    enable(image, "networking.service")
    image.add("/usr/sbin/ifup", mode=0o755)
    image.add(INTERFACES, "allow-hotplug ens3\niface ens3 inet dhcp")
    for number, name in enumerate(("ens3", "ens4", "wlan0")):
        image.add(f"/sys/class/net/{name}/address", f"02:00:00:00:00:0{number}\n")

    assert boot(image, "").problems == []

    text = image.read(f"{INTERFACES}.d/90-cloud-init-fallback")
    assert [line for line in text.splitlines() if "iface" in line] == ["iface ens4 inet dhcp"]
    assert image.read(INTERFACES).endswith(f" dhcp\nsource-directory {INTERFACES}.d\n")

    image.add("/sys/class/net/ens4/address", f"{MAC}\n")
    assert boot(image, STATIC, instance_id="i-2").problems == []
    assert [path.name for path in image.path(f"{INTERFACES}.d").iterdir()] == ["50-cloud-init"]
    assert "nameserver 192.0.2.53\n" in image.read(RESOLV_CONF)


def test_a_wireguard_key_is_for_networkds_eyes_only(image):
    image.add("/etc/group", image.read("/etc/group") + f"systemd-network:x:{os.getgid()}:\n")
    image.add("/usr/sbin/wpa_supplicant", mode=0o755)

    assert boot(image, samples.RICH).problems == []

    assert image.mode(f"{NETWORKD}/10-cloud-init-wg0.netdev") == 0o640


def test_the_images_config_wins_over_the_datasources_and_its_mistakes_have_lines(image):
    image.configure("network:\n  version: 2\n  ethernets:\n    eth0: {dhcp4: true, mut: 1}\n")

    [warning] = boot(image, STATIC).warnings

    assert warning.startswith("/etc/cloud/cloud.cfg.d/50-test.cfg:4: ")
    assert files(image) == ["10-cloud-init-eth0.network"]


def test_the_kernel_line_wins_over_the_image(image):
    image.configure("network: {config: disabled}")
    packed = base64.b64encode(gzip.compress(OTHER.encode())).decode()
    image.add("/proc/cmdline", f"ro network-config={packed}\n")

    assert boot(image, STATIC).problems == []
    assert "192.0.2.6/24" in image.read(LAN)


@pytest.mark.parametrize("word", ['network-config="disabled"', '"network-config=disabled"'])
def test_the_kernel_line_may_be_quoted(image, word):
    image.add("/proc/cmdline", f"ro {word}\n")

    assert (boot(image, STATIC).problems, files(image)) == ([], [])


def test_what_the_initramfs_set_up_is_kept(image):
    image.seed()
    image.add("/proc/cmdline", "ip=192.0.2.7::192.0.2.1:255.255.255.0::eth0:none\n")
    image.add(
        "/run/net-eth0.conf",
        "DEVICE='eth0'\nPROTO='none'\nIPV4ADDR='192.0.2.7'\nIPV4NETMASK='255.255.255.0'\n"
        "IPV4GATEWAY='192.0.2.1'\nIPV4DNS0='0.0.0.0'\n",
    )

    assert image.cli("init", "--local").code == 0

    written = keyfile(image.read(f"{NETWORKD}/10-cloud-init-eth0.network"))
    assert written["Network"]["Address"] == "192.0.2.7/24"
    assert written["Network"]["KeepConfiguration"] == "true"
    assert "DNS" not in written["Network"]


def test_disabled_by_the_image_writes_and_loads_nothing(image):
    image.configure("network: {config: disabled}")
    image.seed()

    assert image.process("init", "--local", before=LIST_IMPORTS).out.endswith("[]\n")
    assert files(image) == []


def test_disabled_by_the_datasource_writes_nothing(image):
    assert boot(image, "network: {config: disabled}").problems == []
    assert files(image) == []


def before_the_datasource(image):
    run = image.run()._replace(instance=image.run().machine.instance(None))
    networking.configure(run)


def test_an_unread_datasource_gets_the_fallback_which_its_config_replaces(image):
    before_the_datasource(image)
    assert files(image) == ["90-cloud-init-fallback.network"]

    boot(image, STATIC)
    assert files(image) == ["10-cloud-init-lan.link", "10-cloud-init-lan.network"]


@pytest.mark.parametrize(("mac", "is_clone"), [(MAC, False), ("02:00:00:00:00:09", True)])
def test_a_known_config_stays_and_only_a_clone_gets_the_fallback_too(image, mac, is_clone):
    boot(image, STATIC)
    image.add("/sys/class/net/eth0/address", f"{mac}\n")

    before_the_datasource(image)

    assert "192.0.2.5/24" in image.read(LAN)
    assert bool(image.read(FALLBACK)) == is_clone


def test_an_instance_that_cloud_init_set_up_keeps_its_files_and_device_names(image):
    image.add("/var/lib/cloud/instances/i-1/obj.pkl")
    image.add(LAN, "# cloud-init's\n")

    boot(image, STATIC)

    assert image.read(LAN) == "# cloud-init's\n"
    assert network_state.stored(Host(str(image.root)), Layout())["renames"] == [
        ["lan0", {"macaddress": MAC}]
    ]


def test_with_another_manager_the_fallback_is_a_notice_and_a_config_is_an_error(image):
    image.path("/etc/systemd/system/multi-user.target.wants/systemd-networkd.service").unlink()
    enable(image, "connman.service")

    quiet = boot(image, "")
    assert quiet.problems == []
    assert any("no DHCP fallback" in notice for notice in quiet.notices)
    [error] = boot(image, STATIC, instance_id="i-2").errors
    assert "uses none of" in error


def test_the_renderer_is_the_one_that_the_image_uses(image):
    enable(image, "NetworkManager.service")
    boot(image, STATIC)
    profile = "/etc/NetworkManager/system-connections/cloud-init-lan.nmconnection"
    assert (image.mode(profile), image.read(LAN)) == (0o600, None)

    image.add("/usr/sbin/netplan", mode=0o755)
    boot(image, STATIC + "    ipv6-mtu: 1300\n", instance_id="i-2")
    lan = yaml.safe_load(image.read("/etc/netplan/50-cloud-init.yaml"))["network"]["ethernets"]
    assert (lan["lan"]["match"], lan["lan"]["ipv6-mtu"]) == ({"macaddress": MAC}, 1300)
    assert image.read(profile) is None

    image.configure("system_info: {network: {renderers: [eni, networkd]}}")
    boot(image, STATIC, instance_id="i-3")
    assert image.read(LAN)


def test_wifi_gets_a_private_supplicant_file_a_country_and_an_unblocked_radio(image):
    image.add("/usr/sbin/wpa_supplicant", mode=0o755)
    image.add("/var/lib/systemd/rfkill/platform-mmc:wlan", "1\n")
    image.add("/var/lib/systemd/rfkill/platform-soc:bluetooth", "1\n")
    image.add("/var/lib/NetworkManager/NetworkManager.state", "[main]\nWirelessEnabled=false\n")

    assert boot(image, samples.WIFI).problems == []

    path = "/etc/wpa_supplicant/cloud-init-wlan0.conf"
    assert image.mode(path) == 0o600
    # The test vector of IEEE 802.11i, for the network "IEEE" and the passphrase "password".
    assert "psk=f42c6fc52df0ebef9ebb4b90b38a5f902e83fe1b135a70e23aed762e9710a12e" in image.read(
        path
    )
    assert "country=GB\n" in image.read(path)
    assert image.read("/var/lib/systemd/rfkill/platform-mmc:wlan") == "0\n"
    assert image.read("/var/lib/systemd/rfkill/platform-soc:bluetooth") == "1\n"
    assert "WirelessEnabled=true" in image.read("/var/lib/NetworkManager/NetworkManager.state")

    image.add("/etc/network/interfaces.d/50-cloud-init", "auto lo\n")
    network.remove_generated(Host(str(image.root)))
    ours = ("cloud-init", "tiny-ci-wifi")
    left = [n for n in image.snapshot() if "sudoers" not in n and any(word in n for word in ours)]
    assert left == []


def test_apply_now_restores_an_edited_file_and_a_dry_run_only_says_so(image):
    boot(image, STATIC)
    image.add(LAN, "# mine\n")
    before, dry = image.snapshot(ignore=()), image.run(host=Host(str(image.root), dry=True))

    networking.apply_now(dry)
    assert [repr(change) for change in dry.machine.host.changes] == [f"file {LAN} (updated)"]
    assert image.snapshot(ignore=()) == before

    networking.apply_now(image.run())
    assert "192.0.2.5/24" in image.read(LAN)


def test_hotplug_is_off_until_enabled_and_then_follows_the_datasource(image):
    boot(image, STATIC)
    image.add(f"{SEED}/network-config", OTHER)
    assert image.cli("devel", "hotplug-hook", "-s", "net", "query").out == "disabled\n"
    assert image.cli(*HANDLE).code == 0
    assert (image.read(RULE), "192.0.2.5/24" in image.read(LAN)) == (None, True)

    image.cli("devel", "hotplug-hook", "-s", "net", "enable")

    assert image.read(RULE)
    assert image.cli(*HANDLE).code == 0
    assert "192.0.2.6/24" in image.read(LAN)


def test_hotplug_obeys_config_disabled(image):
    image.configure("network: {config: disabled}")
    boot(image, STATIC, "updates: {network: {when: [hotplug]}}")

    assert image.read(RULE)
    assert image.cli(*HANDLE).code == 0
    assert files(image) == []


def test_net_convert_writes_into_its_folder_and_names_a_mistake(image, tmp_path):
    source, out = tmp_path / "config", tmp_path / "out"
    words = ("devel", "net-convert", "-p", source, "-k", "yaml", "-d", out, "-O", "networkd")
    source.write_text(FLAWED)
    refused = image.cli(*words)
    assert refused.code == 1
    assert "Address=2001:db8::5/64" in (out / LAN[1:]).read_text()
    assert refused.err.startswith(f"error: {source}:7: ")

    source.write_bytes(STATIC.replace("\n", "\r\n").encode("utf-8-sig"))
    assert image.cli(*words).code == 0
    assert "GatewayOnLink=true" in (out / LAN[1:]).read_text()


def test_dhclient_hook_records_a_lease_and_forgets_it(image):
    env = {"new_ip_address": "192.0.2.5", "DHCP4_ROUTERS": "192.0.2.1", "old_routers": "x"}
    path = "/run/cloud-init/dhclient.hooks/eth0.json"

    assert image.process("dhclient-hook", "up", "eth0", env=env).code == 0
    assert yaml.safe_load(image.read(path)) == {"ip_address": "192.0.2.5", "routers": "192.0.2.1"}

    image.cli("dhclient-hook", "down", "eth0")
    assert image.read(path) is None
    assert image.cli("dhclient-hook", "up", "../x").code == 2


def test_network_settings_that_have_no_effect_are_named(image):
    image.configure("system_info: {network: {renderers: [sysconfig, networkd], activators: [eni]}}")
    result = boot(image, STATIC)
    assert (result.problems, bool(image.read(LAN))) == ([], True)
    for wanted in ("no renderer for sysconfig", "network.activators: is ignored"):
        assert any(wanted in notice for notice in result.notices)


def test_an_unforeseen_error_while_rendering_leaves_the_dhcp_fallback(image):
    class Faulty(Host):
        def write(self, path, *rest, **options):
            if path == LAN:
                raise ValueError("unforeseen")
            return super().write(path, *rest, **options)

    image.configure(yaml.safe_dump({"network": yaml.safe_load(STATIC)}))
    run = image.run(host=Faulty(str(image.root)))

    networking.configure(run)

    assert "DHCP=" in image.read(FALLBACK)
    assert image.read(LAN) is None
    assert run.machine.report.failed


TWO = """\
ethernets:
  eth0:
    addresses: [192.0.2.5/24]
    gateway4: 192.0.2.1
    nameservers: {addresses: [192.0.2.53]}
  eth1: {addresses: [198.51.100.5/24]}
"""
ETH0 = f"{NETWORKD}/10-cloud-init-eth0.network"


@pytest.mark.parametrize("config", [STATIC, "ethernets: {lan: {dhcp4: true}}"])
def test_a_config_that_fits_no_card_gets_the_fallback_too_until_it_is_mended(image, config):
    image.add("/sys/class/net/eth0/address", "02:00:00:00:00:09\n")

    [warning] = boot(image, config).warnings

    assert "no device fits lan" in warning
    assert (bool(image.read(LAN)), bool(image.read(FALLBACK))) == (True, True)
    assert boot(image, TWO).problems == []
    assert (bool(image.read(ETH0)), image.read(FALLBACK)) == (True, None)


@pytest.mark.parametrize(
    "config",
    [
        "ethernets: {eth0: {dhcp: true}}",
        "ethernets: {eth0: {address: [192.0.2.5/24]}}",
        "config: [{type: physical, name: eth0, subnet: [{type: dhcp}]}]",
        "config: [{type: bond, name: b, bond_interfaces: ['eth*'], subnets: [{type: dhcp}]}]",
        "bonds: {b: {interface: [eth0], dhcp4: true}}",
    ],
)
def test_a_typo_that_leaves_no_address_gets_the_fallback_and_is_told_on_each_boot(image, config):
    for _ in range(2):
        assert boot(image, config).problems
        assert files(image) == ["90-cloud-init-fallback.network"]


@pytest.mark.parametrize(
    "edit",
    [
        ("  addresses", "  adresses"),
        ("eth0:", "eth0 x:"),
        ("2.1\n", "2.l\n"),
        ("gateway4", "gateway"),
        ("ethernets", "ethernet"),
    ],
)
def test_a_typo_in_an_edit_takes_no_address_or_gateway_away(image, edit):
    image.configure("tiny_ci: {reapply: true}")
    boot(image, TWO)
    good = image.snapshot()

    for _ in range(2):
        assert boot(image, TWO.replace(*edit)).problems
        assert image.snapshot() == good


def test_an_old_mistake_does_not_hold_up_an_edit(image):
    image.configure("tiny_ci: {reapply: true}")
    boot(image, TWO + "colour: red\n")

    boot(image, TWO.replace("    gateway4: 192.0.2.1\n", "") + "colour: red\n")

    assert "Gateway" not in image.read(ETH0)


def as_release_1_1_0_left_it(image):
    path = f"{Layout().data}/{network_state.STATE}"
    state = json.loads(image.read(path))
    keys = ("renames", "macs", "patience", "files", "done", "instance", "digest")
    image.add(path, json.dumps({key: state[key] for key in keys}))
    image.path(RESOLV_CONF).unlink()


def test_an_upgrade_brings_name_servers_and_leaves_the_files(image):
    boot(image, TWO)
    as_release_1_1_0_left_it(image)
    image.add(ETH0, "# mine\n")

    assert image.boot().problems == []

    assert "nameserver 192.0.2.53\n" in image.read(RESOLV_CONF)
    assert image.read(ETH0) == "# mine\n"


@pytest.mark.parametrize("then", ["apply", "a new instance"])
def test_an_upgrade_leaves_ifupdown_as_it_was_until_someone_asks(image, then):
    image.path("/etc/systemd/system/multi-user.target.wants/systemd-networkd.service").unlink()
    enable(image, "networking.service")
    image.configure("network: {config: disabled}")
    boot(image, TWO)
    image.configure("")
    image.add("/usr/sbin/ifup", mode=0o755)
    image.add(INTERFACES, own := "auto eth0\niface eth0 inet dhcp\n")
    state = {"done": False, "instance": "i-1", "digest": "888b9899a8e01149"}
    image.add(f"{Layout().data}/{network_state.STATE}", json.dumps(state))

    for _ in range(2):
        [warning] = image.boot().warnings
        assert "`tiny-ci apply` applies it" in warning
        assert (image.read(INTERFACES), image.path(f"{INTERFACES}.d").exists()) == (own, False)

    image.cli("apply") if then == "apply" else boot(image, TWO, instance_id="i-2")

    assert image.boot().problems == []
    assert "192.0.2.5" in image.read(f"{INTERFACES}.d/50-cloud-init")


def test_a_bad_edit_at_the_first_boot_after_an_upgrade_takes_no_address_away(image):
    image.configure("updates: {network: {when: [boot]}}")
    boot(image, TWO)
    as_release_1_1_0_left_it(image)

    for _ in range(2):
        assert boot(image, TWO.replace("2.5/", "2.500/")).errors
        assert "Address=192.0.2.5/24\n" in image.read(ETH0)


def test_the_config_replaces_the_images_stanza_for_as_long_as_it_names_the_device(image):
    image.path("/etc/systemd/system/multi-user.target.wants/systemd-networkd.service").unlink()
    enable(image, "networking.service")
    image.add("/usr/sbin/ifup", mode=0o755)
    eth0 = "iface eth0 inet static\naddress 203.0.113.5/24\n\n  gateway 203.0.113.1\n"
    rest = f"iface eth7 inet dhcp\nsource {INTERFACES}.d/*\n"
    image.add(INTERFACES, f"auto eth7 eth0\n{eth0}{rest}", mode=0o600)

    assert boot(image, TWO).problems == []
    assert re.sub("#.*\n", "", image.read(INTERFACES)) == f"auto eth7\n{rest}"
    assert image.mode(INTERFACES) == 0o600

    boot(image, "", instance_id="i-2")
    assert image.read(INTERFACES) == f"auto eth7\nauto eth0\n{eth0}{rest}"
