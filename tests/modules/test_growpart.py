import pytest

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.host import Host
from tiny_ci.host.storage import volumes
from tiny_ci.modules import growpart, resizefs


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
