"""A reset that a boot does: on request, after a power cut, and on the other of two roots."""

import shutil
import subprocess
from functools import partial

import pytest

from tests.support.image import KEY, Image, needs_root
from tests.support.resetting import (
    FROM_CARD,
    MANY,
    ON_DATA,
    OWNER,
    card,
    furnish,
    holding,
    mounted,
    picture,
    reset,
    users,
)
from tests.support.signing import SIGNERS, new_key, public, sign
from tests.support.slots import Device
from tests.support.stopper import run_stopped

pytestmark = needs_root
TOKEN = "write_files: [{path: /etc/token, content: s3cret}]\n"


@pytest.fixture
def device(image):
    image.configure(FROM_CARD)
    card(image, OWNER + TOKEN)
    image.boot()
    card(image, "users: [next]\n")
    return image


def resets_at_boot(image):
    """Whether a boot takes away the home that the last one left."""
    image.add(mark := f"/home/{users(image)[-1]}/mark")
    assert image.boot().problems == []
    return image.read(mark) is None


def without_new_keys(image):
    """A boot makes host keys even if it finds no seed, and records that."""
    new = ("/etc/ssh/ssh_host_", "/etc/.tiny-ci-originals")
    return {path: state for path, state in picture(image).items() if not path.startswith(new)}


def copy_of(image, folder):
    subprocess.run(["cp", "-a", image.root, folder], check=True)
    twin = Image.__new__(Image)
    twin.root, twin.capfd = folder, image.capfd
    return twin


@pytest.mark.parametrize("name", ["tiny-ci-reset", "tiny-ci-reset.txt", "TINY-CI-RESET.TXT"])
def test_a_file_beside_the_seed_resets_once_and_the_same_boot_sets_up(device, name):
    device.add(f"/boot/firmware/{name}")

    assert resets_at_boot(device)

    assert (users(device), holding(device, "s3cret")) == (["root", "next"], [])
    assert "reset: this device was returned to its image" in device.status()["notices"]
    assert device.read(f"/boot/firmware/{name}") is None
    assert not resets_at_boot(device)
    device.add(f"/boot/firmware/{name}")
    assert resets_at_boot(device)


def test_a_file_beside_a_seed_with_a_new_id_resets_too(device):
    card(device, "users: [next]\n", "dev-2")
    device.add("/boot/firmware/tiny-ci-reset")

    assert resets_at_boot(device)
    assert users(device) == ["root", "next"]


def test_a_file_on_a_read_only_partition_counts_once(device):
    device.add("/boot/firmware/tiny-ci-reset")
    with mounted(device, "/boot/firmware", "-o", "bind,ro", device.path("/boot/firmware")):
        assert [resets_at_boot(device) for _ in range(2)] == [True, False]
    with mounted(device, "/boot/firmware"):  # a boot on which the partition does not come
        assert not resets_at_boot(device)
    assert not resets_at_boot(device)


def test_the_kernels_word_counts_once_while_it_stays(device, monkeypatch):
    def with_line(line):
        monkeypatch.setenv("DEBUG_PROC_CMDLINE", line)
        return resets_at_boot(device)

    lines = ["tiny-ci.reset=0", "ro tiny-ci.reset", "tiny-ci.reset", "ro", "tiny-ci.reset=1"]

    assert [with_line(line) for line in lines] == [False, True, False, False, True]
    device.cli("clean")
    assert not with_line("tiny-ci.reset")


def test_a_request_on_the_first_boot_does_not_reset_the_second(image):
    image.configure(FROM_CARD)
    card(image, OWNER)
    image.add("/boot/firmware/tiny-ci-reset")
    assert image.boot().problems == []

    assert not resets_at_boot(image)


def test_a_request_waits_while_there_is_no_seed(device):
    device.add("/boot/firmware/user-data", "")
    device.add("/boot/firmware/tiny-ci-reset")

    assert "tiny-ci-reset waits for a seed" in device.boot().warnings[0]
    assert "owner" in users(device)
    card(device, "users: [next]\n")
    assert resets_at_boot(device)


def test_a_usb_stick_cannot_ask_for_it(device, monkeypatch):
    """No tree has a USB bus, so the one function that asks sysfs is replaced."""
    monkeypatch.setattr("tiny_ci.sources.media.is_plugged_in", lambda _, at: at == "/boot/firmware")
    device.add("/boot/firmware/tiny-ci-reset")

    device.boot()

    assert (users(device), device.read("/etc/token")) == (["root", "owner"], "s3cret")


@pytest.mark.parametrize(("settings", "stride"), [("", 7), (ON_DATA, 17)])
@pytest.mark.sweep
def test_a_reset_that_is_cut_short_anywhere_is_finished_by_the_next_boot(
    image, tmp_path, settings, stride
):
    furnish(image)
    image.configure(f"{FROM_CARD}{settings}ssh_genkeytypes: []")
    image.path("/etc/ssh/ssh_host_rsa_key").unlink()  # which each boot would make again
    card(image, MANY)
    before = without_new_keys(image)
    image.boot()
    shutil.rmtree(image.path("/boot/firmware"))  # so that the boot adds nothing to the picture
    image.add("/etc/cloud/ds-identify.cfg", "policy: disabled\n")
    ends = []
    for number in range(0, 1000, stride):
        cut = copy_of(image, tmp_path / "cut")
        if not run_stopped(number, partial(cut.cli, "reset", "--yes", "--force")):
            break
        shutil.rmtree(cut.path("/run"))
        cut.cli("init", "--local")
        cut.path("/etc/cloud/ds-identify.cfg").unlink()
        ends.append("untouched" if "owner" in users(cut) else "reset")
        if ends[-1] == "reset":
            assert without_new_keys(cut) == before, number
            assert holding(cut, "s3cret") == [], number
        else:
            assert cut.read("/etc/app/deep/token") == "s3cret", number
        shutil.rmtree(cut.root)
    assert ends.count("untouched") <= 1 and ends.count("reset") > 8


@pytest.mark.sweep
def test_a_first_boot_that_is_cut_short_anywhere_loses_no_original(image, tmp_path):
    furnish(image)
    image.seed(MANY)
    before, number = picture(image), 3
    while run_stopped(number, (cut := copy_of(image, tmp_path / "cut")).boot):
        cut.boot()
        reset(cut)
        assert picture(cut) == before, number
        shutil.rmtree(cut.root)
        number += 31
    assert number > 100


def test_each_root_gives_back_its_own_image_and_a_rollback_brings_no_login_back(image, tmp_path):
    slots = image, Image(tmp_path / "b", image.capfd)
    shared = {point: tmp_path / "disk" / point[1:] for point in ("/data", "/home", "/boot")}

    def using(slot, action):
        def bound(point):
            return mounted(slot, point, "--bind", shared[point])

        with bound("/data"), bound("/home"), bound("/boot"):
            return action(slot)

    def homes(slot):
        return sorted(path.name for path in slot.path("/home").iterdir())

    for slot, version in zip(slots, "ab"):
        slot.configure(FROM_CARD + ON_DATA)
        slot.add("/etc/motd", version)
    (tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "disk", tmp_path / "disk"], check=True)
    try:
        for folder in shared.values():
            folder.mkdir()
        first = "users: [owner, admin]\nwrite_files: [{path: /etc/motd, content: s3cret}, "
        first += "{path: /boot/line, content: ' quiet', append: true}]"
        using(slots[0], lambda slot: (card(slot, first), slot.add("/boot/line", "root=a")))
        for slot in slots:
            using(slot, Image.boot)
            assert (users(slot), slot.read("/etc/motd")) == (["root", "owner", "admin"], "s3cret")
        (shared["/boot"] / "line").write_text("root=b")
        using(slots[1], lambda slot: (card(slot, "users: [admin]"), reset(slot)))
        assert (shared["/boot"] / "line").read_text() == "root=b"
        assert (slots[1].read("/etc/motd"), using(slots[1], homes)) == ("b", [])
        using(slots[1], lambda slot: (slot.boot(), slot.add("/home/admin/work", "next")))

        assert using(slots[0], Image.boot).errors == []

        assert (users(slots[0]), slots[0].read("/etc/motd")) == (["root", "admin"], "a")
        assert using(slots[0], lambda slot: slot.read("/home/admin/work")) == "next"
        assert not using(slots[0], resets_at_boot)
    finally:
        subprocess.run(["umount", tmp_path / "disk"], check=True)


@pytest.mark.parametrize("state", ["data", "var/lib/cloud"])
def test_so_it_does_where_the_updater_copies_the_state_and_the_homes(tmp_path, capfd, image, state):
    device = Device(tmp_path, capfd, shared={"data", "home", state})
    old, new = device.flash("a"), device.flash("b")
    for slot, version in ((old, "a"), (new, "b")):
        slot.add("/etc/motd", version)
        slot.add("/var/lib/other")
        slot.configure(
            f"system_info: {{paths: {{cloud_dir: /{state.replace('data', 'data/cloud')}}}}}"
        )
    beside = ", {path: /data/token, content: s3cret}" if state == "data" else ""
    device.seed(f"{OWNER}write_files: [{{path: /etc/motd, content: s3cret}}{beside}]")
    assert device.boot().errors == device.boot(new).errors == []
    assert new.read("/etc/motd") == "s3cret"

    reset(new)

    assert (new.read("/etc/motd"), users(new)) == ("b", ["root"])
    assert holding(new, "s3cret") == holding(new, KEY.split()[1]) == ["/data/seed/user-data"]


@pytest.mark.needs("ssh-keygen")
@pytest.mark.parametrize(
    ("resets", "trusted"),
    [
        (["file"], "new"),
        (["file", "file"], "new"),
        (["command"], "image"),
        (["command", "file"], "image"),
        (["file", "command"], "image"),
        (["file", "rollback", "command"], "image"),
    ],
)
def test_on_either_root_only_the_command_gives_back_the_images_signers(
    tmp_path, capfd, image, resets, trusted
):
    device = Device(tmp_path, capfd)
    slots = device.flash("a"), device.flash("b")
    keys = {name: new_key(tmp_path / f"{name}-key") for name in ("image", "new")}
    lines = {name: f"fleet {public(key).strip()}" for name, key in keys.items()}
    for slot in slots:
        slot.add(SIGNERS, lines["image"])

    def signed_seed(user_data, signer, year):
        device.seed(user_data, f"dev-{year}")
        sign(device.slot.path("/data/seed"), keys[signer], year)

    signed_seed(f"write_files: [{{path: {SIGNERS}, content: {lines['new']}}}]", "image", 2030)
    for slot in slots:
        device.boot(slot)
        assert slot.read(SIGNERS) == lines["new"]
    signer = "new"
    for year, how in enumerate(resets, 2031):
        if how == "rollback":
            device.switch(slots[0])
        elif how == "command":
            reset(device.slot, "--force")
            signer = "image"
        else:
            device.slot.add("/data/seed/tiny-ci-reset")
        signed_seed(OWNER, signer, year)
        assert device.boot().problems == []
        assert device.slot.read("/data/seed/tiny-ci-reset") is None

    for slot in slots:
        booted = device.boot(slot)
        assert (slot.read(SIGNERS), booted.problems) == (lines[trusted], [])
        assert users(slot) == ["root", "owner"]


@pytest.mark.sweep
@pytest.mark.needs("ssh-keygen")
@pytest.mark.parametrize("where", ["the slot in use", "the other slot"])
def test_a_reset_without_a_login_that_is_cut_short_keeps_the_signers_and_their_original(
    tmp_path, capfd, image, where
):
    device = Device(tmp_path, capfd)
    slots = device.flash("a"), device.flash("b")
    keys = {name: new_key(tmp_path / f"{name}-key") for name in ("image", "new")}
    lines = {name: f"fleet {public(key).strip()}" for name, key in keys.items()}
    files = f"[{{path: {SIGNERS}, content: {lines['new']}}}, {{path: /etc/token, content: s3cret}}]"
    device.seed(f"write_files: {files}")
    sign(device.slot.path("/data/seed"), keys["image"], 2030)
    for slot in slots:
        slot.add(SIGNERS, lines["image"])
        slot.configure("ssh_genkeytypes: []")
        device.boot(slot)
    device.seed("users: []", "dev-2")
    sign(device.slot.path("/data/seed"), keys["new"], 2031)
    device.slot.add("/data/seed/tiny-ci-reset")
    if where == "the other slot":
        device.boot()
        device.switch(slots[0])
    shutil.rmtree(device.slot.path("/run"))
    number, gaps, dropped = 0, 0, "/etc/.tiny-ci-originals~"
    while run_stopped(number, partial((cut := device.copy("cut").slot).cli, "init", "--local")):
        has_no_records = cut.path(dropped).exists() and not cut.path(dropped[:-1]).exists()
        number, gaps = number + (13 if gaps else 1), gaps + has_no_records
        if not gaps and number % 11:  # only a sample is booted, but that moment always is
            continue
        assert cut.boot().problems == [], number
        assert (cut.read(SIGNERS), holding(cut, "s3cret")) == (lines["new"], []), number
        assert not cut.path(dropped).exists(), number
        reset(cut, "--force")
        assert cut.read(SIGNERS) == lines["image"], number
    assert gaps
