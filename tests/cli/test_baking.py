"""What a clone of a cleaned image keeps of its builder."""

import os
import pickle

import pytest

from tests.support.accounts import HASHES, fields, groups_of
from tests.support.image import KEY, needs_root
from tests.test_takeover import INSTANCE, left_by_cloud_init

pytestmark = needs_root
OWNER, BAKED, IMAGES = (KEY.replace("8znA", f"8zn{letter}") for letter in "BCD")
KEYS, SUDOERS = "/home/debian/.ssh/authorized_keys", "/etc/sudoers.d/90-cloud-init-users"
HOST_KEY = "/etc/ssh/ssh_host_ed25519_key"
BUILD = f"""
users: [default, {{name: bob, sudo: ALL=(ALL) ALL, groups: [sudo, users], passwd: '{HASHES[0]}'}}]
ssh_authorized_keys: [{KEY}]
"""


def test_a_clone_withdraws_the_seeds_logins_and_keeps_the_baked_ones(image):
    image.configure(f"user: {{ssh_authorized_keys: [{IMAGES}]}}")
    image.boot(BUILD + "write_files: [{path: /etc/sudoers.d/b, content: bob ALL=(ALL) ALL}]")
    image.apply(f"ssh_authorized_keys: [{BAKED}]\npassword: '{HASHES[1]}'")
    for _ in range(2):
        image.cli("clean")

    assert image.boot(f"ssh_authorized_keys: [{OWNER}]", instance_id="i-2").problems == []

    assert image.read(KEYS).splitlines() == [IMAGES, BAKED, OWNER]
    assert KEY not in image.read("/root/.ssh/authorized_keys")
    assert [fields(image, "shadow", name)[1] for name in ("bob", "debian")] == ["*", HASHES[1]]
    assert ("bob" in image.read(SUDOERS), "debian" in image.read(SUDOERS)) == (False, True)
    assert image.read("/etc/sudoers.d/b") is None


@pytest.mark.parametrize(
    ("config", "instance_id", "stays"),
    [
        (f"ssh_authorized_keys: [{OWNER}]", "i-1", True),
        (f"ssh_authorized_keys: [{OWNER}, {KEY}]", "i-2", True),
        ("timezone: ''", "i-2", True),
        (f"ssh_authorized_keys: [{OWNER[:40]}]", "i-2", True),
        (f"users: [{{name: o, uid: 0, ssh_authorized_keys: [{OWNER}]}}]", "i-2", True),
        (f"users: [{{name: o, shell: /bin/false, ssh_authorized_keys: [{OWNER}]}}]", "i-2", True),
        (f"users: [{{name: o, passwd: '{HASHES[1]}', lock_passwd: true}}]", "i-2", True),
        (f"password: '{HASHES[1]}'", "i-2", False),
    ],
)
def test_the_builders_key_goes_only_for_another_login_that_works(image, config, instance_id, stays):
    image.configure("ssh_genkeytypes: []")
    image.boot(BUILD)
    image.cli("clean")

    image.boot(config, instance_id=instance_id)

    assert (KEY in (image.read(KEYS) or "")) == stays


@pytest.mark.parametrize("flags", [["--all"], []])
def test_cloud_inits_logins_go_too(image, flags):
    image.apply("users: [default]")
    image.cli("clean", "--all")
    image.add(KEYS, f"{KEY}\n")
    image.add("/root/.ssh/authorized_keys", f"no-pty {KEY}\n{BAKED}\n")
    image.add(
        SUDOERS, "# Created by cloud-init v. 1\n" + "\n# User rules for b\nb ALL=(b) ALL\n" * 2
    )
    left_by_cloud_init(image, "", "")
    image.add(f"{INSTANCE}/obj.pkl", pickle.dumps({"public-keys": [KEY]}))

    assert image.cli("clean", *flags).code == 0
    image.boot(f"ssh_authorized_keys: [{OWNER}]", instance_id="i-2")

    assert image.read(KEYS) == f"{OWNER}\n"
    assert image.read("/root/.ssh/authorized_keys").startswith(BAKED)
    assert "b ALL" not in image.read(SUDOERS)


def test_all_removes_the_seeds_secrets_and_names_what_it_cannot(image):
    image.add("/etc/tokens", "the image's\n", 0o600)
    image.boot(f"""{BUILD}write_files:
- {{path: /etc/token, content: s, permissions: '0600'}}
- {{path: /etc/wanted, content: s, permissions: '0600'}}
- {{path: /etc/tokens, content: s, permissions: '0600', append: true}}""")
    image.add("/etc/fstab", "a / b c\n//s/x /x cifs password=s,comment=cloudconfig 0 0\n")
    image.add("/home/bob/.ssh/authorized_keys", OWNER)
    image.add("/var/log/journal/id/system.journal")

    run = image.cli("clean", "--all", "--keep", "/etc/wanted")

    assert (run.code, run.out.count("still there")) == (1, 1)
    assert "still there: private file /etc/tokens" in run.out
    gone = ("/etc/token", "/home/bob/.ssh/authorized_keys", "/var/log/journal/id/system.journal")
    assert [image.read(path) for path in gone] == [None] * 3
    assert (image.read("/etc/fstab"), groups_of(image, "bob")) == ("a / b c\n", {"users"})
    assert image.read("/home/bob/.profile")
    assert image.cli("clean", "--all", "--keep", "/etc/wanted", "--keep", "/etc/tokens").code == 0
    assert (image.read("/etc/wanted"), image.read("/etc/tokens")) == ("s", "the image's\ns")


def test_all_rewrites_a_file_of_many_keys_once(image, monkeypatch):
    image.boot(f"ssh_authorized_keys: [{', '.join(f'ssh-rsa AAAA{n}' for n in range(300))}]")
    image.add("/root/.ssh/authorized_keys", image.read("/root/.ssh/authorized_keys") + KEY)
    renamed, rename = [], os.rename
    monkeypatch.setattr(os, "rename", lambda a, b, **kw: (renamed.append(b), rename(a, b, **kw)))

    assert image.cli("clean", "--all").code == 0

    assert (renamed.count("authorized_keys"), image.read("/root/.ssh/authorized_keys")) == (1, KEY)


@pytest.mark.parametrize(
    ("called", "flags", "left"),
    [("tiny-ci", [], ""), ("tiny-ci", ["--reboot"], "id"), ("cloud-init", [], "id")],
)
def test_which_clean_empties_the_machine_id(image, called, flags, left):
    image.add("/etc/machine-id", "id")

    image.cli("clean", *flags, called=called)

    assert image.read("/etc/machine-id") == left


def test_host_keys_are_renewed_once_without_a_datasource(image):
    image.configure("datasource_list: [NoCloud, ConfigDrive]")
    image.boot("")
    keys = [image.read(HOST_KEY)]
    image.cli("clean", "--seed")

    for _ in range(2):
        image.boot()
        keys.append(image.read(HOST_KEY))

    assert keys[0] != keys[1] == keys[2]


def test_host_keys_are_made_and_removed_through_links_which_stay(image):
    image.path(HOST_KEY).symlink_to("/data/key")
    image.boot("")
    assert "PRIVATE" in image.read("/data/key")

    image.cli("clean", "--all")

    assert (image.read("/data/key"), image.link(HOST_KEY)) == (None, "/data/key")
