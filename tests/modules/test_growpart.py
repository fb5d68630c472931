import json
import subprocess

import pytest

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.host import Host
from tiny_ci.host.storage import volumes
from tiny_ci.modules import growpart, resizefs
from tiny_ci.support.grow import resizers

SFDISK = "/usr/sbin/sfdisk"


@pytest.mark.parametrize(
    ("config", "grown", "resized"),
    [
        ({}, ["/"], ["/"]),
        ({"growpart": {"devices": ["/data"]}}, ["/data"], ["/", "/data"]),
        ({"growpart": {"mode": "off", "devices": ["/data"]}}, None, ["/"]),
        ({"growpart": {"mode": False}, "resize_rootfs": "off"}, None, None),
    ],
)
def test_filesystems_grow_where_partitions_do(config, grown, resized):
    given = Config(config, Problems())
    settings = [module.parse(given, given.problems) for module in (growpart, resizefs)]

    assert [each and each[0] for each in settings] == [grown, resized]


@pytest.mark.parametrize(
    "config", ["growpart: {devices: [sda1]}", "growpart: {mode: gpart}", "resize_rootfs: later"]
)
def test_a_mistake_is_told_once(image, config):
    assert len(image.boot(config).errors) == 1


def test_a_btrfs_root_without_an_initramfs_is_found(image):
    image.add("/proc/self/mountinfo", "20 1 0:19 /@ / rw,relatime shared:1 - btrfs /dev/root rw\n")
    image.add("/sys/fs/btrfs/0123/devices/vda2")
    host = Host(str(image.root))

    assert volumes.name_under(host, volumes.mounted_at(host, "/")) == "vda2"


@pytest.mark.needs("sfdisk")
def test_sfdisk_grows_a_logical_partition_with_the_one_around_it(image, monkeypatch):
    """sfdisk is real, and works on a file. The kernel's part is played by files in /sys."""
    disk, host = image.path("/disk"), Host(str(image.root))
    image.add("/disk")
    subprocess.run(["truncate", "-s", "64M", disk], check=True)
    table = b"2048,2048,83\n4096,8192,5\n6144,4096,83\n"
    subprocess.run([SFDISK, "-q", disk], input=table, check=True)
    image.add("/sys/class/block/vda/size", "131072")
    for number, start, size in ((1, 2048, 2048), (2, 4096, 2), (5, 6144, 4096)):
        for name, value in {"partition": number, "start": start, "size": size}.items():
            image.add(f"/sys/class/block/vda/vda{number}/{name}", str(value))
        image.path(f"/sys/class/block/vda{number}").symlink_to(f"vda/vda{number}")

    def run_on_file(host, argv, feed=""):
        if argv[0] == "sfdisk":
            subprocess.run([SFDISK, *argv[1:-1], disk], input=feed.encode(), check=True)

    monkeypatch.setattr(resizers, "_quietly", run_on_file)
    monkeypatch.setattr(Host, "has_tool", lambda _, name: name != "growpart")

    resizers.grow_partition(host, "vda5")

    found = json.loads(subprocess.check_output([SFDISK, "--json", disk]))
    assert found["partitiontable"]["partitions"][-1]["size"] == 131072 - 6144
