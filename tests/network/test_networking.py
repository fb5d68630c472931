import base64
import gzip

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
BROKEN = STATIC.replace("192.0.2.5/24", "192.0.2.500/24")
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
    enable(image, "networking.service")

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
    source.write_text(BROKEN)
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
