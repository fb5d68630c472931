"""`device.*`, from the files that the kernel would show."""

import hashlib
import json
import random
import shutil
import sys

import pytest
import yaml

from tests.support.image import SEED
from tests.support.slots import Device
from tiny_ci.config import template
from tiny_ci.host import Host

DMI, TREE = "/sys/class/dmi/id", "/sys/firmware/devicetree/base"
NAMED = "## template: jinja\n#cloud-config\nusers: []\nhostname: gw-{{ device.id }}\n"
MACHINE_ID = "0f" * 16
PCI, USB = "pci0000:00/0000:00:0{}.0", "pci0000:00/0000:00:01.0/usb1/1-{}"


@pytest.fixture(params=["with Jinja2", "without"])
def either_renderer(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setitem(sys.modules, "jinja2", None)


@pytest.fixture
def image(image):
    image.configure("ssh_genkeytypes: []")
    return image


def add_card(image, name, address, place=None, assigned="0", **more):
    folder = f"/sys/class/net/{name}"
    for file, text in {"address": address, "addr_assign_type": assigned, **more}.items():
        image.add(f"{folder}/{file}", f"{text}\n")
    if place:
        image.path(f"/sys/devices/{place}").mkdir(parents=True, exist_ok=True)
        image.path(f"{folder}/device").symlink_to(f"../../../devices/{place}")


def facts(image):
    return json.loads(image.cli("query", "device").out)


def id_of(text):
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def test_the_id_names_the_host(image, either_renderer):
    image.add(f"{TREE}/serial-number", "10000000a1b2c3d4\0")
    image.add(f"{TREE}/model", "Raspberry Pi 4 Model B Rev 1.4\0")
    image.add("/etc/machine-id", f"{MACHINE_ID}\n")
    add_card(image, "eth0", "dc:a6:32:00:00:01", "platform/eth")

    assert image.boot(NAMED).problems == []

    assert image.read("/etc/hostname") == f"gw-{id_of('10000000a1b2c3d4')}\n"
    assert facts(image) == {
        "id": id_of("10000000a1b2c3d4"),
        "serial": "10000000a1b2c3d4",
        "model": "Raspberry Pi 4 Model B Rev 1.4",
        "mac": "dc:a6:32:00:00:01",
        "machine_id": MACHINE_ID,
    }
    assert json.loads(image.cli("query", "--all").out)["device"] == facts(image)
    assert image.cli("query", "-f", "{{ device.mac }}").out == "dc:a6:32:00:00:01\n"


@pytest.mark.parametrize(
    "serial",
    [
        "To Be Filled By O.E.M.", "Default string", "System Serial Number", "Not Specified", "N/A",
        "None", "0", "  ", "0000000000000000", "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF", "0x00000000",
        "123456789", "0123456789", "1234567890", "0123456789ABCDEF", "xxxxxxxx", "....",
        "Type1ProductConfigId", "ds=nocloud;s=file:///seed/", b"\xff" * 12,
    ],
)  # fmt: skip
def test_a_placeholder_is_passed_over(image, serial):
    image.add(f"{DMI}/product_serial", serial)
    add_card(image, "eth0", "00:11:22:33:44:55", PCI.format(2))
    assert facts(image) == {"id": id_of("00:11:22:33:44:55"), "mac": "00:11:22:33:44:55"}

    image.add(f"{DMI}/board_serial", "PF1234\n")
    assert (facts(image)["serial"], facts(image)["id"]) == ("PF1234", id_of("PF1234"))


@pytest.mark.parametrize("serial", ["7", "11", "0001", "1234", "NA0231", "A000000", "34567"])
def test_a_short_or_plain_serial_counts(image, serial):
    image.add(f"{DMI}/product_serial", f"{serial}\n")

    assert facts(image)["serial"] == serial


def test_the_best_card_gives_the_address(image):
    add_card(image, "lo", "00:00:00:00:00:00")
    add_card(image, "a-bridge", "02:00:00:00:00:01", assigned="3")
    add_card(image, "a-random", "02:00:00:00:00:02", PCI.format(1), assigned="1")
    add_card(image, "bond0", "02:00:00:00:00:03", assigned="2", uevent="DEVTYPE=bond")
    assert facts(image) == {}

    add_card(image, "enx0", "00:00:00:00:01:04", USB.format(1))
    assert facts(image)["mac"] == "00:00:00:00:01:04"
    add_card(image, "wlan0", "00:00:00:00:01:05", PCI.format(2), wireless="")
    assert facts(image)["mac"] == "00:00:00:00:01:05"
    add_card(image, "eth0", "00:00:00:00:01:06", PCI.format(4))
    assert facts(image)["mac"] == "00:00:00:00:01:06"
    own = {"bonding_slave/perm_hwaddr": "00:00:00:00:01:07"}
    add_card(image, "eth1", "02:00:00:00:00:03", PCI.format(3), assigned="3", **own)
    assert facts(image)["mac"] == "00:00:00:00:01:07"


@pytest.mark.parametrize("sign", ["/run/systemd/container", "/proc/self/status"])
def test_another_machines_firmware_does_not_count(image, sign):
    image.add(f"{DMI}/product_serial", "the host's\n")
    image.add("/etc/machine-id", f"{MACHINE_ID}\n")
    image.add(sign)

    assert facts(image) == {"id": id_of(MACHINE_ID), "machine_id": MACHINE_ID}


@pytest.mark.parametrize("text", ["uninitialized\n", "", "0" * 32])
def test_an_image_with_nothing_of_its_own_has_no_id(image, text):
    image.add("/etc/machine-id", text)

    assert "user-data:4: 'id' has no value" in image.boot(NAMED).warnings[0]
    assert image.cli("query", "device.id").code == 1


def test_the_id_stays_on_a_new_root_and_with_a_new_card(tmp_path, capfd, image):
    device = Device(tmp_path, capfd)
    device.flash("a").add("/etc/machine-id", f"{MACHINE_ID}\n")
    device.seed("users: []")
    device.boot()
    (b := device.flash("b")).add("/etc/machine-id", "ab" * 16)

    device.boot(b)
    assert facts(b)["id"] == id_of(MACHINE_ID)

    for number in (3, 2):
        add_card(b, f"eth{number}", f"00:11:22:33:44:0{number}", PCI.format(number))
        device.boot()
        assert (facts(b)["id"], facts(b)["mac"]) == (id_of(MACHINE_ID), "00:11:22:33:44:03")


@pytest.mark.parametrize("fact", ["serial", "mac", "machine_id"])
def test_a_cloned_disk_gets_its_own_id(image, fact):
    for number in (1, 2):
        shutil.rmtree(image.path("/sys"), ignore_errors=True)
        value = {"serial": "SN-", "mac": "00:11:22:33:44:0", "machine_id": "a" * 31}[fact]
        value += str(number)
        if fact == "mac":
            add_card(image, "eth0", value, PCI.format(2))
        else:
            image.add(f"{DMI}/product_serial" if fact == "serial" else "/etc/machine-id", value)

        image.boot(NAMED, instance_id=f"i-{number}")

        assert image.read("/etc/hostname") == f"gw-{id_of(value)}\n"


@pytest.mark.parametrize("named_by", ["the seed", "an include", "the image"])
def test_a_copy_that_keeps_its_instance_id_gets_its_own_name(image, named_by, serve):
    seed = f"{NAMED}write_files: [{{path: /etc/a, content: '{{{{ device.id }}}}'}}]\n"
    if named_by == "the image":
        image.add("/etc/cloud/cloud.cfg.d/60-name.cfg", seed)
        seed = "users: []"
    elif named_by == "an include":
        seed = f"#include\n{serve({'/seed': seed}).url}/seed\n"
    image.add(f"{DMI}/product_serial", "SN-1")
    assert image.boot(seed).problems == []
    image.add(f"{DMI}/product_serial", "SN-2")

    (warning,) = image.boot().problems

    assert f"set up on device {id_of('SN-1')}" in warning
    for _ in range(2):
        assert image.read("/etc/hostname") == f"gw-{id_of('SN-2')}\n"
        assert image.read("/etc/a") == id_of("SN-1")
        assert image.boot().problems == []


def test_a_user_sees_the_id_but_not_the_serial(image, monkeypatch):
    image.add(f"{DMI}/product_serial", "SECRET1\n", 0o400)
    image.boot("users: []")
    public = [p for p in image.root.rglob("*") if p.is_file() and p.stat().st_mode & 0o004]
    assert [path for path in public if b"SECRET1" in path.read_bytes()] == []
    read = Host.read

    def as_user(host, path):
        if path.endswith("_serial"):
            raise PermissionError
        return read(host, path)

    monkeypatch.setattr(Host, "read", as_user)

    assert facts(image) == {"id": id_of("SECRET1"), "serial": "redacted for non-root user"}


def test_an_unknown_fact_is_an_error_and_the_rest_is_done(image, either_renderer):
    image.add("/etc/machine-id", f"{MACHINE_ID}\n")
    facts = "device.id, device.serial, device.model, device.mac, device.machine_id"

    result = image.boot(NAMED + "write_files: [{path: /a, content: '{{ device.seriel }}'}]\n")

    assert result.errors == [f"user-data:5: 'device.seriel' is not one of {facts}"]
    assert image.read("/etc/hostname") == f"gw-{id_of(MACHINE_ID)}\n"
    assert image.cli("schema", "-c", image.path(f"{SEED}/user-data")).code == 1
    for words in (["device.seriel"], ["-f", "{{ device.seriel }}"]):
        run = image.cli("query", *words)
        assert (run.code, "seriel" in run.err) == (1, True)


def test_jinja2_can_choose_and_filter(image):
    add_card(image, "eth0", "00:11:22:33:44:55", PCI.format(2))
    own_loop = "{% for device in [{'name': 'x'}] %}{{ device.name }}{% endfor %}"
    name = "{{ device.serial or device.mac | replace(':', '') }}" + own_loop

    assert image.boot(NAMED.replace("{{ device.id }}", name)).problems == []
    assert image.read("/etc/hostname") == "gw-001122334455x\n"


def test_any_text_stays_text_in_yaml(either_renderer):
    source = """## template: jinja
#cloud-config
plain: {{ device.model }}
flow: [{{ device.model }}, "a {{ device.model }}", 'b {{ device.model }}'] # {{ device.model }}
block: |
  {{ device.model }}
folded: c
  {{ device.model }}
{{ device.model }}: key
"""
    chance = random.Random(1)
    pieces = [*"ab ,:#'\"\\{}[]&*!|>%@`-?é", ": ", " #", "{{ x }}"]
    for _ in range(200):
        text = "".join([*chance.choices(pieces, k=5), "z", *chance.choices(pieces, k=2)]).strip()

        rendered = template.render(source, {"device": {"model": text}}, "user-data")

        assert yaml.safe_load(rendered) == {
            "plain": text,
            "flow": [text, f"a {text}", f"b {text}"],
            "block": f"{text}\n",
            "folded": f"c {text}",
            text: "key",
        }
        assert rendered.count("\n") == source.count("\n") - 1


def test_a_script_gets_the_text_as_it_is(either_renderer):
    source = "## template: jinja\n#!/bin/sh\nx: '{{ device.serial }}'\n"

    assert template.render(source, {"device": {"serial": "a: #1"}}, "s").endswith("x: 'a: #1'\n")


def test_seedfrom_picks_each_devices_folder(image):
    image.add(f"{DMI}/product_serial", "A 1#\n")
    image.add("/seeds/A 1#/meta-data", "instance-id: i-9\nlocal-hostname: mine\n")
    image.configure("datasource: {NoCloud: {seedfrom: /seeds/__device.serial__/}}", "60.cfg")

    image.boot()

    assert image.read("/etc/hostname") == "mine\n"


@pytest.mark.parametrize(
    ("name", "said"), [("seriel", "'device.seriel' is not one of"), ("mac", "has no mac")]
)
def test_seedfrom_names_a_fact_that_it_cannot_have(image, name, said):
    image.configure(f"datasource: {{NoCloud: {{seedfrom: /s/__device.{name}__/}}}}", "60.cfg")

    assert said in " ".join(image.boot().problems)
