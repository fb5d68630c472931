"""Seeds on disks. The tree has the kernel's files, and each disk is mounted in it already."""

import json
import os
import shutil
import stat

import pytest

from tests.sources.test_seeds import BOOT, DATA, FROM_BOOT, NETWORK, OTHER, booted, seed, stored
from tests.sources.test_seeds import no_modules as no_modules
from tests.sources.test_services import OVF
from tests.support.image import KEY, SEED, needs_root
from tiny_ci.boot import identity, networking
from tiny_ci.host.storage import seed_disks
from tiny_ci.sources import azure, erasing, search

pytestmark = needs_root
USB, SATA = "pci0000:00/0000:00:14.0/usb2/2-1/2-1:1.0/host6", "pci0000:00/0000:00:17.0/ata1/host0"
REAPPLY, ERASE = "tiny_ci: {reapply: true}\n", "tiny_ci: {erase_seed: true}\n"


class Disks:
    def __init__(self, image):
        self.image, self.mounts, self.labels, self.has_udev = image, {}, {}, True

    def link(self, path, target):
        path = self.image.path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(target)

    def add(self, name, bus, point, label=""):
        """`name` is a whole disk, or a disk and its partition: `sda/sda1`."""
        folder, device = f"/sys/devices/{bus}/block/{name}", name.rpartition("/")[2]
        self.image.add(f"{folder}/{'partition' if '/' in name else 'size'}", "1\n")
        minor = len(self.mounts) + 1
        self.link(f"/sys/class/block/{device}", folder)
        self.link(f"/sys/dev/block/240:{minor}", folder)
        self.image.path("/dev").mkdir(exist_ok=True)
        os.mknod(self.image.path(f"/dev/{device}"), stat.S_IFBLK, os.makedev(240, minor))
        self.mount(f"240:{minor} / {point} rw - ext4 /dev/{device} rw")
        self.labels[f"/dev/{device}"] = label
        if label and self.has_udev:
            self.link(f"/dev/disk/by-label/{label}", f"../../{device}")
        return point

    def mount(self, row):
        self.mounts[row] = f"1 1 {row}\n"
        self.image.add("/proc/self/mountinfo", "".join(self.mounts.values()))

    def cidata(self, name, bus, instance_id, user=OTHER):
        point = self.add(name, bus, f"/media/{name}", "cidata")
        seed(self.image, f"instance-id: {instance_id}\npublic-keys: {KEY}\n", user, point)
        return point

    def config_drive(self, name, bus):
        point = self.add(name, bus, f"/media/{name}", "config-2")
        self.image.add(f"{point}/openstack/latest/meta_data.json", json.dumps({"uuid": "drive"}))

    def blkid(self, host, label):
        return [device for device, its in self.labels.items() if its == label]


@pytest.fixture
def disks(image, monkeypatch):
    made = Disks(image)
    monkeypatch.setattr(seed_disks, "has_disks", lambda host: True)
    monkeypatch.setattr(seed_disks, "ask_blkid", made.blkid)
    monkeypatch.setattr(seed_disks, "SECONDS_FOR_DISK", 0)
    return made


def passed_over(image):
    result = image.boot()
    assert result.problems == []
    return [text.split()[3] for text in result.notices if "is passed over" in text]


def lookup(image):
    machine = image.run().machine
    return identity.lookup(machine, machine.known, online=False)


@pytest.mark.parametrize("has_udev", [True, False])
@pytest.mark.parametrize("setting", ["", REAPPLY])
@pytest.mark.parametrize("instance_id", ["own", "other"])
def test_a_stick_changes_nothing_until_clean(image, disks, has_udev, setting, instance_id):
    image.configure(setting)
    disks.has_udev = has_udev
    disc = disks.cidata("sr0", SATA, "own", DATA)
    before = vars(booted(image))
    shutil.rmtree(image.path(disc))
    disks.cidata("sdb/sdb1", USB, instance_id)
    assert passed_over(image) == ["/dev/sdb1"]
    assert "/dev/sdb1 is passed over" in image.cli("status", "--long").out
    assert vars(stored(image)) == before
    assert "/dev/sdb1 is passed over" in image.cli("detect").err
    refused = image.cli("apply")
    assert (refused.code, "/dev/sdb1 is passed over" in refused.err) == (1, True)
    image.cli("clean")
    assert booted(image).user_data == OTHER.encode()


@pytest.mark.parametrize("setting", ["", REAPPLY])
@pytest.mark.parametrize("beside", ["", "{local-hostname: a}", "{instance-id: a}"])
def test_a_machine_stays_what_its_stick_made_it(image, disks, monkeypatch, setting, beside):
    image.configure(setting + f"datasource: {{NoCloud: {{meta-data: {beside or '{}'}}}}}")
    stick = disks.cidata("sdb", USB, "own", DATA)
    assert passed_over(image) == []
    before = vars(stored(image))
    assert before["user_data"] == DATA.encode()
    image.add(f"{stick}/user-data", OTHER)
    image.add(f"{stick}/network-config", NETWORK)
    monkeypatch.setattr(seed_disks, "Mounted", None)
    if not setting:
        monkeypatch.setattr(search, "search", None)  # a quiet reboot
    assert passed_over(image) == ["/dev/sdb"]
    networking.read_again(image.run(), online=True)  # as hotplug does
    assert vars(stored(image)) == before
    plan = image.cli("plan")
    assert "error" not in plan.err
    assert "/dev/sdb is passed over" in plan.err


@pytest.mark.parametrize("setting", ["", REAPPLY])
def test_a_stick_adds_nothing_to_a_seed_directory(image, disks, setting):
    image.configure(setting)
    seed(image, "instance-id: own\n")
    before = vars(booted(image))
    disks.cidata("sdb", USB, "own")
    disks.config_drive("sr1", USB)
    assert passed_over(image) == ["/dev/sdb", "/dev/sr1"]
    assert vars(stored(image)) == before


def test_a_config_drive_counts_only_off_usb(image, disks):
    seed(image, "instance-id: own\n")
    booted(image)
    shutil.rmtree(image.path(SEED))
    disks.config_drive("sr1", USB)
    assert (passed_over(image), stored(image).instance_id) == (["/dev/sr1"], "own")
    disks.config_drive("sr0", SATA)
    assert booted(image).instance_id == "drive"


@pytest.mark.parametrize(("bus", "is_read"), [(USB, False), (SATA, True)])
def test_azure_reads_no_usb_disc_on_a_known_machine(image, disks, bus, is_read):
    seed(image, "instance-id: own\n")
    booted(image)
    image.add(f"{disks.add('sr0', bus, '/media/disc')}/ovf-env.xml", OVF)
    assert (azure._provisioning(lookup(image)) is not None) == is_read


def test_a_stick_that_took_the_link_hides_no_new_seed_cd(image, disks):
    disc = disks.cidata("sr0", SATA, "one", DATA)
    disks.cidata("sdb", USB, "stick")
    assert (passed_over(image), stored(image).instance_id) == (["/dev/sdb"], "one")
    seed(image, "instance-id: two\n", folder=disc)
    assert (passed_over(image), stored(image).instance_id) == (["/dev/sdb"], "two")


def test_the_fallback_instance_is_no_owner(image, disks):
    image.configure("datasource_list: [NoCloud, None]")
    image.boot()
    assert stored(image).source == "None"
    disks.cidata("sdb", USB, "own")
    assert booted(image).instance_id == "own"


@pytest.mark.parametrize("root", ["partition", "mapped", "overlay", "another disk"])
def test_the_disk_that_the_system_runs_from_counts(image, disks, root):
    card = disks.cidata("sda/sda1", USB, "one")
    if root == "mapped":
        disks.add("sda/sda2", USB, "/unused")
        disks.add("dm-0", "virtual", "/")
        image.add("/sys/devices/virtual/block/dm-0/slaves/sda2")
    elif root == "overlay":
        disks.add("sda/sda2", USB, "/medium")
        disks.add("loop0", "virtual", "/lower")
        image.add("/sys/devices/virtual/block/loop0/loop/backing_file", "/medium/root.img\n")
        disks.mount("0:30 / / rw - overlay overlay rw,lowerdir=/lower,upperdir=/rw")
    else:
        disks.add("sda/sda2" if root == "partition" else "sdb/sdb2", USB, "/")
    booted(image)
    seed(image, "instance-id: two\n", folder=card)
    assert booted(image).instance_id == ("one" if root == "another disk" else "two")


@pytest.mark.parametrize("bus", [USB, SATA])
@pytest.mark.parametrize("named_in", ["settings", "seed directory", "kernel line"])
def test_a_labelled_disk_adds_nothing_to_a_seedfrom(image, disks, monkeypatch, bus, named_in):
    if named_in == "settings":
        image.configure(FROM_BOOT)
    elif named_in == "seed directory":
        seed(image, f"seedfrom: {BOOT}\n")
    else:
        monkeypatch.setenv("DEBUG_PROC_CMDLINE", f"ds=nocloud;s={BOOT}")
    seed(image, "instance-id: own\n", folder=BOOT)
    disks.cidata("sdb", bus, "other")
    for _ in range(2):
        assert passed_over(image) == ["/dev/sdb"]
        assert (stored(image).instance_id, stored(image).public_keys) == ("own", [])
        monkeypatch.setattr(search, "search", None)  # a quiet reboot


def test_a_usb_config_drive_does_not_replace_a_missing_seedfrom(image, disks):
    image.configure(FROM_BOOT)
    disks.config_drive("sdb", USB)
    assert any("/dev/sdb is passed over" in text for text in image.boot().notices)
    assert stored(image).source == "None"


def test_a_seedfrom_on_a_stick_is_read_once(image, disks):
    image.configure(FROM_BOOT + ERASE)
    seed(image, "instance-id: own\n", folder=disks.add("sdb", USB, BOOT))
    booted(image)
    assert image.read(f"{BOOT}/user-data") == ""
    seed(image, "instance-id: other\n", folder=BOOT)
    assert (passed_over(image), stored(image).instance_id) == ([BOOT], "own")


def test_only_the_stick_that_set_the_machine_up_is_erased(image, disks):
    image.configure(ERASE)
    stick = disks.cidata("sdb", USB, "own", DATA)
    booted(image)
    assert image.read(f"{stick}/user-data") == ""
    seed(image, "instance-id: other\n", folder=stick)
    with pytest.raises(erasing.Skip):
        erasing.erase(lookup(image), stored(image))
    assert image.read(f"{stick}/user-data") == DATA


def test_a_stick_with_the_same_user_data_is_not_erased(image, disks):
    seed(image, "instance-id: own\n")
    booted(image)
    stick = disks.cidata("sdb", USB, "own", DATA)
    image.configure(ERASE)
    booted(image)
    assert (image.read(f"{SEED}/user-data"), image.read(f"{stick}/user-data")) == ("", DATA)


def test_trust_holds_under_reapply(image, disks):
    image.configure(REAPPLY + "manual_cache_clean: true")
    seed(image, "instance-id: own\n")
    before = vars(booted(image))
    disks.cidata("sr0", SATA, "own")
    assert passed_over(image) == ["/dev/sr0"]
    assert vars(stored(image)) == before


def test_the_status_names_each_seed(image, disks):
    seed(image, "instance-id: own\n")
    seed(image, "instance-id: other\n", folder=f"{SEED}-net")
    disks.cidata("sr0", SATA, "own")
    assert passed_over(image) == [f"{SEED}-net"]
    assert f"[seed={SEED},/dev/sr0]" in image.cli("status", "--long").out
