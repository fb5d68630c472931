"""A reset reaches a slot that cloud-init or an older release set up, and that has no originals."""

import shutil
import subprocess
from functools import partial

import pytest

from tests.support import stored
from tests.support.accounts import HASHES, fields
from tests.support.image import KEY, needs_root
from tests.support.resetting import OTHER_KEY, add_account, holding, reset, users
from tests.support.slots import Device
from tests.support.stopper import run_stopped

pytestmark = [needs_root, pytest.mark.needs("ssh-keygen")]
HOST_KEY = "/etc/ssh/ssh_host_ed25519_key"
INSTANCE = "/data/cloud/instances/i-stored"
NEXT_KEY = KEY.replace("k8znA", "k8znC")
CAUGHT_UP = "reset: this root is from before a reset, and is now reset too"


@pytest.fixture
def device(tmp_path, capfd, image):
    return Device(tmp_path, capfd)


def flash(device, name):
    slot = device.flash(name)
    slot.add("/usr/share/zoneinfo/Asia/Tokyo", b"TZif")
    slot.configure("network: {config: disabled}")
    return slot


def set_up_by(predecessor, device):
    """Slot A with the logins and the private file of ops, and its state on the data partition."""
    slot = flash(device, "a")
    stored.unpack(f"{predecessor.replace('cloud-init', '1.1.0')}-finished", slot.path)
    slot.path("/data").mkdir()
    slot.path("/var/lib/cloud").rename(slot.path("/data/cloud"))
    slot.path("/data/cloud/seed/nocloud").rename(slot.path("/data/seed"))
    slot.path("/data/cloud/instance").unlink()
    slot.path("/data/cloud/instance").symlink_to(INSTANCE)
    if predecessor == "cloud-init":
        for path in (
            *slot.path(INSTANCE).glob("*.json*"),
            slot.path("/data/cloud/data/ledger.jsonl"),
        ):
            path.unlink()
        slot.add(f"{INSTANCE}/obj.pkl")
    add_account(slot, "ops", 1000, HASHES[2])
    subprocess.run(["chown", "-R", "1000:1000", slot.path("/home/ops")], check=True)
    slot.add("/etc/hostname", "web1\n")
    slot.add("/etc/done", "done", 0o600)
    slot.add("/opt/late", "late")
    slot.add(HOST_KEY, "the first owner's", 0o600)
    return slot


def next_owner(device, name="next"):
    user = f"{{name: {name}, sudo: 'ALL=(ALL) ALL', ssh_authorized_keys: ['{NEXT_KEY}']}}"
    device.seed(f"users: [{user}]", "dev-2")


def play(device, old, steps, name="next"):
    new = flash(device, "b")
    for step in steps.split():
        if step in ("a", "b"):
            assert device.boot(old if step == "a" else new).errors == []
        elif step == "seed":
            next_owner(device, name)
        elif step == "apply":
            device.slot.apply("users: [ops, later]")
        elif step == "clean":
            assert device.slot.cli("clean").code == 0
        elif step == "file":
            device.slot.add("/data/seed/tiny-ci-reset")
        else:
            reset(device.slot)


def assert_only_the_next_owner_is_in(slot, name="next"):
    assert users(slot) == ["root", name]
    assert NEXT_KEY in slot.read(f"/home/{name}/.ssh/authorized_keys")
    assert f"{name} ALL" in slot.read("/etc/sudoers.d/90-cloud-init-users")
    secrets = (KEY.split()[1], HASHES[2], "the first owner's", *{"ops"} - {name})
    holders = {path for text in secrets for path in holding(slot, text)}
    assert holders <= {"/data/cloud/made/ledger.jsonl"}  # which only `clean` fills
    assert (slot.read("/etc/done"), slot.read("/etc/hostname")) == (None, "localhost\n")
    assert "PRIVATE KEY" in slot.read(HOST_KEY)


@pytest.mark.parametrize(
    ("predecessor", "steps"),
    [
        ("1.0.0", "a b seed reset b"),
        ("1.1.0", "a b seed reset"),
        ("1.1.0", "apply a b seed reset b"),
        ("1.1.0", "a b seed b a b reset b"),  # a rollback has withdrawn the logins already
        ("1.1.0", "a b seed clean b reset b"),
        ("1.1.0", "a b seed file b reset b file b"),
        ("1.1.0", "b a b seed reset b"),
        ("1.1.0", "b seed reset b reset b"),  # this release first boots on A after the resets
        ("1.1.0", "b seed clean b reset"),
        ("cloud-init", "a b seed file b"),
        ("cloud-init", "b seed reset b"),
    ],
)
def test_a_rollback_after_a_reset_leaves_nothing_of_the_first_owner(device, predecessor, steps):
    old = set_up_by(predecessor, device)
    play(device, old, steps)

    booted = device.boot(old)

    assert (booted.problems, CAUGHT_UP in booted.notices) == ([], True)
    assert_only_the_next_owner_is_in(old)
    assert device.boot().notices == []


@pytest.mark.parametrize("shared", [("data",), ("data", "home")])
@pytest.mark.parametrize("steps", ["a b seed reset b", "b seed reset b"])
def test_the_next_owner_may_have_the_same_name(device, steps, shared):
    device.shared = shared
    old = set_up_by("1.1.0", device)
    old.add("/root/.ssh/authorized_keys", OTHER_KEY)  # added by hand
    play(device, old, steps, "ops")

    assert device.boot(old).problems == []

    assert_only_the_next_owner_is_in(old, "ops")
    assert holding(old, OTHER_KEY.split()[1]) == []


@pytest.mark.parametrize("predecessor", ["1.1.0", "cloud-init"])
def test_a_secret_beside_the_state_may_be_the_next_owners(device, predecessor):
    old = set_up_by(predecessor, device)
    for path in (*old.path(INSTANCE).glob("*.*"), old.path("/data/seed/user-data")):
        path.write_text(path.read_text().replace("/etc/done", "/data/done"))
    old.add("/data/done", "done", 0o600)
    play(device, old, "a b seed reset b")
    assert device.slot.read("/data/done") is None
    device.slot.add("/data/done", "the next owner's")

    device.boot(old)

    assert old.read("/data/done") == "the next owner's"


def test_a_fresh_image_is_not_taken_for_such_a_root(device):
    play(device, set_up_by("1.1.0", device), "b seed reset b")
    other, fresh = device.slot, flash(device, "c")
    add_account(fresh, "ops", 1005, HASHES[0])
    fresh.add("/root/.ssh/authorized_keys", OTHER_KEY)

    assert CAUGHT_UP not in device.boot(fresh).notices
    device.boot(other)
    reset(other)
    assert CAUGHT_UP in device.boot(fresh).notices

    assert fields(fresh, "shadow", "ops")[1] == HASHES[0]
    assert OTHER_KEY in fresh.read("/root/.ssh/authorized_keys")


def test_the_list_has_one_line_for_each_path(device):
    old = set_up_by("1.1.0", device)
    device.boot()
    old.apply("write_files: [{path: /opt/late, content: changed}]")
    new = flash(device, "b")
    new.add("/opt/late", "the image's")
    new.add(HOST_KEY, "baked into the image")

    for slot, verb in ((old, "kept:"), (new, "restore:")):
        device.boot(slot)
        lines = [line.split() for line in reset(slot, "--dry-run").splitlines()]
        verbs = {
            path: [words[0] for words in lines if path in words] for path in ("/opt/late", HOST_KEY)
        }
        assert verbs == {"/opt/late": [verb], HOST_KEY: ["remove:"]}


@pytest.mark.sweep
@pytest.mark.parametrize(("steps", "first"), [("a b seed reset b", 0), ("b seed reset b", 2)])
def test_a_catch_up_that_is_cut_short_anywhere_is_finished_by_the_next_boot(device, steps, first):
    old = set_up_by("1.1.0", device)
    play(device, old, steps)
    device.switch(old)
    shutil.rmtree(old.path("/run"), ignore_errors=True)
    number = first
    while run_stopped(number, partial((cut := device.copy("cut").slot).cli, "init", "--local")):
        assert cut.boot().problems == [], number
        assert_only_the_next_owner_is_in(cut)
        number += 5
    assert number > 30
