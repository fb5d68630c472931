import json
import os
import subprocess

import pytest

from tests.support.accounts import new_key, without_programs
from tests.support.image import KEY, needs_root

ED25519, ECDSA = (f"/etc/ssh/ssh_host_{kind}_key" for kind in ("ed25519", "ecdsa"))
OTHER = "ssh-rsa AAAAB3NzaC1yc2E= other"


def key_files(image):
    names = sorted(name for name in os.listdir(image.path("/etc/ssh")) if "ssh_host" in name)
    return {name: image.read(f"/etc/ssh/{name}") for name in names}


def is_pair(image, path):
    derived = subprocess.check_output(["ssh-keygen", "-yf", image.path(path)], text=True)
    return derived.split()[:2] == image.read(f"{path}.pub").split()[:2]


@pytest.mark.needs("ssh-keygen")
def test_each_instance_gets_its_own_host_keys_once(image):
    image.add("/etc/ssh/ssh_host_rsa_key", "baked")
    assert image.boot("users: []").problems == []
    first = key_files(image)

    image.boot()
    image.cli("single", "--name", "ssh")
    image.apply("ssh_deletekeys: true")

    assert key_files(image) == first
    assert len(first) == 4
    assert is_pair(image, ED25519) and is_pair(image, ECDSA)
    assert (image.mode(ED25519), image.mode(f"{ED25519}.pub")) == (0o600, 0o644)
    image.boot("users: []", instance_id="i-2")
    assert not set(key_files(image).values()) & set(first.values())


@pytest.mark.parametrize(("types", "count"), [("[ed25519]", 2), ("[dsa, ECDSA]", 2), ("", 0)])
@pytest.mark.needs("ssh-keygen")
def test_only_the_types_asked_for_are_made(image, types, count):
    assert image.boot(f"users: []\nssh_genkeytypes: {types}").problems == []
    assert len(key_files(image)) == count


@pytest.mark.needs("ssh-keygen")
def test_old_keys_stay_when_deleting_is_off(image):
    private, _ = new_key("ed25519")
    image.add(ED25519, private, 0o600)

    image.boot("users: []\nssh_deletekeys: false")

    assert image.read(ED25519) == private
    assert is_pair(image, ED25519) and is_pair(image, ECDSA)


@pytest.mark.parametrize("left", ["", "\0" * 9, "-----BEGIN OPENSSH PRIVATE KEY-----\n"])
@pytest.mark.needs("ssh-keygen")
def test_a_damaged_key_is_made_again_and_a_good_one_stays(image, left):
    image.boot("users: []")
    good = image.read(ECDSA)
    image.add(ED25519, left, 0o600)
    image.add(f"{ECDSA}.pub", "")

    assert image.boot().problems == []

    assert image.read(ECDSA) == good
    assert is_pair(image, ED25519) and is_pair(image, ECDSA)


@pytest.mark.needs("ssh-keygen")
def test_given_keys_are_the_only_ones_and_a_certificate_is_named_once(image):
    private, _ = new_key("ecdsa")
    given = {"ecdsa_private": private, "ecdsa_certificate": "cert"}
    config = f"users: []\nssh_keys: {json.dumps(given)}"

    assert image.boot(config).problems == []
    image.boot(config, instance_id="i-2")

    assert (image.read(ECDSA), len(key_files(image))) == (private, 3)
    assert is_pair(image, ECDSA)
    drop_in = image.read("/etc/ssh/sshd_config.d/50-cloud-init.conf")
    assert drop_in == f"HostCertificate {ECDSA}-cert.pub\n"


@pytest.mark.needs("ssh-keygen")
def test_a_given_key_that_is_no_key_is_an_error_and_the_machine_stays_reachable(image):
    result = image.boot("users: []\nssh_keys: {ed25519_private: s3cret}")

    assert result.errors == [
        "ssh: ssh_keys.ed25519_private: ssh-keygen cannot read the key; "
        "give it whole, with no passphrase"
    ]
    assert "s3cret" not in result.out
    assert is_pair(image, ED25519)


@needs_root
@pytest.mark.needs("ssh-keygen")
def test_without_ssh_keygen_a_tree_leaves_its_host_keys_to_its_boot(image):
    image.seed(f"ssh_authorized_keys: [{KEY}]")
    image.cli("init", "--local")

    run = without_programs(image, ["ssh-keygen"], "init")

    assert "ssh-keygen is not installed" in run.out
    assert image.read("/home/debian/.ssh/authorized_keys") == f"{KEY}\n"
    image.boot()
    assert is_pair(image, ED25519)


@needs_root
def test_default_user_gets_all_keys_and_root_is_sent_there(image):
    keys = json.dumps([f"{KEY}\r\n{OTHER}\n"])

    result = image.boot("users: [default]", meta_data=f"public-keys: {keys}\n")

    assert result.problems == []
    assert image.read("/home/debian/.ssh/authorized_keys") == f"{KEY}\n{OTHER}\n"
    assert image.mode("/home/debian/.ssh") == 0o700
    assert image.mode("/home/debian/.ssh/authorized_keys") == 0o600
    lines = image.read("/root/.ssh/authorized_keys").splitlines()
    assert [line.startswith("no-port-forwarding,") for line in lines] == [True, True]


@needs_root
@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("disable_root: false", ""),
        (
            "disable_root_opts: 'command=\"echo $USER $DISABLE_USER\"'",
            'command="echo debian root" ',
        ),
        (f"users: [default, {{name: root, ssh_authorized_keys: [{KEY}]}}]", ""),
    ],
)
def test_what_root_may_do_with_the_keys(image, config, options):
    config = f"ssh_authorized_keys: [{KEY}]\nallow_public_ssh_keys: false\n{config}"

    assert image.boot(config, meta_data=f"public-keys: [{OTHER}]\n").problems == []
    assert image.read("/root/.ssh/authorized_keys") == f"{options}{KEY}\n"


@needs_root
def test_keys_go_where_sshd_reads_them(image):
    image.add("/etc/ssh/sshd_config.d/keys.conf", 'AuthorizedKeysFile /etc/all "/etc/keys/%u"\n')
    config = f"users: [default]\nssh_authorized_keys: [{KEY}, not a key]"

    assert len(image.apply(config).warnings) == 1
    assert image.read("/etc/keys/debian") == f"{KEY}\n"
    assert image.apply(config).changes == []
