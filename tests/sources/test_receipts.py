"""What a boot leaves on a USB seed."""

import errno

import pytest

from tests.sources.test_seeds import DATA, OTHER, booted, seed
from tests.sources.test_seeds import no_modules as no_modules
from tests.sources.test_signed import key as key
from tests.sources.test_signed import signed as signed
from tests.sources.test_usb import ERASE, SATA, USB
from tests.sources.test_usb import disks as disks
from tests.support.image import KEY, needs_root
from tests.support.signing import run
from tiny_ci.host.fs.disk import Disk

pytestmark = needs_root
FOLDER = "/media/sdb/tiny-ci-receipts"
TAKEN = "result: refused\nreason: the device has been set up from another seed\n"


def receipt(image):
    (file,) = image.path(FOLDER).iterdir()
    return file.read_text()


@pytest.mark.parametrize("setting", ["", ERASE])
@pytest.mark.needs("ssh-keygen")
def test_the_stick_that_was_used_learns_how_to_reach_the_device(image, disks, setting):
    image.configure(setting)
    image.add(host_key := "/etc/ssh/ssh_host_ed25519_key.pub", KEY)
    image.add(host_key.removesuffix(".pub"), "private", 0o600)
    disks.cidata("sdb", USB, "own", DATA)
    booted(image)
    fingerprint = run("ssh-keygen", "-lf", image.path(host_key)).split()[1]
    assert receipt(image) == (
        "result: done\ninstance: own\nhostname: localhost\n"
        f"host key: 256 {fingerprint} ssh-ed25519 (ED25519)\n"
    )
    before = image.snapshot()
    booted(image)
    assert image.snapshot() == before


def test_each_device_has_its_own_receipt(image, disks):
    image.add(f"{FOLDER}/0badcafe.txt", "another's")
    image.add("/etc/machine-id", "5eed" * 8 + "\n")
    disks.cidata("sdb", USB, "own")
    booted(image)
    own = image.cli("query", "device.id").out.strip()
    assert {file.name for file in image.path(FOLDER).iterdir()} == {"0badcafe.txt", f"{own}.txt"}


def test_an_error_is_placed_but_not_quoted(image, disks):
    image.configure("cloud_config_modules: [timezone]")
    disks.cidata("sdb", USB, "own", "#cloud-config\ntimezone: hunter2\nhunter3: a\n")
    assert "hunter2" in image.boot().errors[0]
    assert receipt(image).startswith("result: error\nerror: timezone\nwarning: init, user-data:3\n")
    assert "hunter" not in receipt(image)


def test_a_seed_that_cannot_be_read_gets_a_receipt(image, disks):
    seed(image, "instance-id:own\n", folder=disks.cidata("sdb", USB, ""))
    image.boot()
    assert receipt(image).startswith("result: error\nerror: init-local, meta-data:1\n")


@pytest.mark.parametrize("instance_id", ["own", "other"])
def test_a_stick_that_is_passed_over_learns_only_that(image, disks, instance_id):
    disks.cidata("sdb", USB, "own", DATA)
    booted(image)
    seed(image, f"instance-id: {instance_id}\npublic-keys: {KEY}\n", OTHER, "/media/sdb")
    booted(image)
    assert receipt(image) == TAKEN


@pytest.mark.needs("ssh-keygen")
def test_a_refused_stick_learns_only_why(image, disks, signed):
    stick = disks.cidata("sdb", USB, "own")
    image.boot()
    assert receipt(image).startswith("result: refused\nreason: it is not signed")
    assert receipt(image).count("\n") == 2
    signed("own", 2031, folder=stick)
    booted(image)
    assert receipt(image).startswith("result: done\ninstance: own\n")
    image.add(f"{stick}/user-data", OTHER)
    booted(image)
    assert receipt(image) == "result: refused\nreason: user-data was changed after the signing\n"
    signed("own", 2030, folder=stick)
    booted(image)
    assert receipt(image) == "result: refused\nreason: it is older than the seed in use\n"


def test_a_seed_that_was_copied_with_its_folder_is_told_so(image, disks):
    seed(image, "", folder=disks.add("sdb", USB, "/media/sdb", "CIDATA") + "/seed")
    image.boot()
    assert "reason: its top folder has no file named meta-data" in receipt(image)


@pytest.mark.needs("ssh-keygen")
def test_an_erased_signed_stick_keeps_its_receipt(image, disks, signed):
    image.configure(ERASE)
    signed("own", folder=disks.cidata("sdb", USB, ""))
    for _ in range(2):
        booted(image)
        assert receipt(image).startswith("result: done\n")


def test_no_link_on_a_stick_is_followed(image, disks):
    disks.cidata("sdb", USB, "own")
    booted(image)
    (file,) = image.path(FOLDER).iterdir()
    disks.link(f"{FOLDER}/{file.name}", "/etc/hosts")
    before = image.snapshot()
    booted(image)
    assert image.snapshot() == before
    file.unlink()
    file.parent.rmdir()
    disks.link(FOLDER, "/etc")
    booted(image)
    assert not image.path(f"/etc/{file.name}").exists()


@pytest.mark.parametrize("number", [errno.EROFS, errno.ENOSPC])
def test_a_stick_that_takes_nothing_fails_no_boot(image, disks, monkeypatch, number):
    def put(self, path, *words, real=Disk.put, **options):
        if path.startswith("/media"):
            raise OSError(number, "no")
        real(self, path, *words, **options)

    monkeypatch.setattr(Disk, "put", put)
    disks.cidata("sdb", USB, "own")
    booted(image)
    assert image.cli("status").code == 0


def test_a_disk_that_is_not_on_usb_gets_none(image, disks):
    disks.cidata("sdb", SATA, "own")
    booted(image)
    assert not image.path(FOLDER).exists()


def test_a_boot_that_breaks_off_leaves_a_receipt(image, disks):
    disks.cidata("sdb", USB, "own")
    image.cli("init", "--local")
    image.add("/run/cloud-init/failed-network", "oom-kill\n")
    image.cli("modules", "--mode=final")
    assert receipt(image).startswith("result: error\nerror: init\n")
