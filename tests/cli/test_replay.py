"""Running the stored config again by hand leaves what people have done since."""

import json
import re
import signal

import pytest

from tests.support.image import KEY, needs_root, with_marker

pytestmark = needs_root

FIRST, SECOND = ("$6$salt$" + letter * 86 for letter in "ab")
OTHER_KEY = KEY.replace("k8znA owner", "k8znB other")
KEYS, SUDO = "/home/bob/.ssh/authorized_keys", "/etc/sudoers.d/90-cloud-init-users"
SSHD = "/etc/ssh/sshd_config.d/50-cloud-init.conf"
BOB = {
    "name": "bob",
    "shell": "/bin/bash",
    "groups": ["sudo"],
    "sudo": "ALL=(ALL) ALL",
    "hashed_passwd": FIRST,
    "lock_passwd": False,
    "ssh_authorized_keys": [KEY],
}
CONFIG = {"users": ["default", BOB], "ssh_pwauth": True, "ssh_genkeytypes": []}
# What an administrator does: the file, the pattern and its replacement.
EDITS = {
    "account bob": ("/etc/passwd", "bob:/bin/bash", "bob:/usr/sbin/nologin"),
    "bob's place in group sudo": ("/etc/group", "sudo:x:27:bob", "sudo:x:27:"),
    "bob's password": ("/etc/shadow", re.escape(FIRST), SECOND),
    "bob's key": (KEYS, ".*\n", ""),
    "bob's set of sudo rules": (SUDO, "bob ALL=.*", "bob ALL=(ALL) /bin/ls"),
    "sudo's reading of": ("/etc/sudoers", "\n#includedir.*\n", ""),
    "ssh_pwauth": (SSHD, "yes", "no"),
}


@pytest.fixture
def image(image):
    image.configure("network: {config: disabled}")
    image.add("/etc/sudoers", "root ALL=(ALL) ALL\n", 0o440)
    return image


def edit(image, path, pattern, replacement):
    before = image.read(path)
    image.add(path, re.sub(pattern, replacement, before), image.mode(path))
    assert image.read(path) != before


def password(image, name):
    return re.search(rf"(?m)^{name}:([^:]*)", image.read("/etc/shadow"))[1]


@pytest.mark.parametrize("thing", EDITS)
def test_a_changed_login_is_named_and_left_until_restore(image, thing):
    image.boot(json.dumps(CONFIG))
    assert image.cli("apply").err == ""
    path = EDITS[thing][0]
    as_booted = image.read(path)
    edit(image, *EDITS[thing])
    before = image.snapshot()

    for _ in range(2):
        run = image.cli("apply")
        assert (run.code, image.snapshot()) == (0, before)
        assert re.fullmatch(rf"notice: \w+: {thing}.* has been changed since; .*\n", run.err)
    assert image.cli("plan", "--exit-code").code == 2

    assert image.cli("apply", "--restore").code == 0
    assert image.read(path) == as_booted
    assert image.cli("apply").err == ""


def test_a_removed_account_stays_removed(image):
    image.boot(json.dumps({**CONFIG, "password": FIRST, "ssh_authorized_keys": [KEY]}))
    for path in ("/etc/passwd", "/etc/shadow"):
        edit(image, path, "(?m)^(bob|debian):.*\n", "")
    before = image.snapshot()

    run = image.cli("apply")

    assert (run.code, image.snapshot(), "warning" in run.err) == (0, before, False)


def test_an_edit_of_the_seed_is_applied_beside_a_revoked_key(image):
    image.boot(json.dumps(CONFIG))
    edit(image, *EDITS["bob's key"])
    bob = {**BOB, "hashed_passwd": SECOND, "ssh_authorized_keys": [KEY, OTHER_KEY]}
    image.seed(json.dumps({**CONFIG, "users": ["default", bob]}))

    assert image.cli("apply").code == 0

    assert (image.read(KEYS), password(image, "bob")) == (f"{OTHER_KEY}\n", SECOND)


def test_a_password_that_a_file_has_replaced_does_not_come_back(image):
    image.boot(f"password: '{FIRST}'")
    image.apply(f"password: '{SECOND}'")

    assert image.cli("apply").code == 0

    assert password(image, "debian") == SECOND


@pytest.mark.parametrize(
    ("called", "words"),
    [
        ("tiny-ci", ["apply"]),
        ("tiny-ci", ["single", "-n", "users_groups"]),
        ("cloud-init", ["single", "-n", "users_groups", "--frequency=always"]),
    ],
)
def test_a_password_of_which_the_config_says_nothing_is_locked_only_on_purpose(
    image, called, words
):
    image.boot("users: [default, bob]")
    edit(image, "/etc/shadow", r"(?m)^(bob|debian):\*", rf"\1:{SECOND}")

    assert image.cli(*words, called=called).code == 0
    assert password(image, "bob") == password(image, "debian") == SECOND

    assert image.cli(*words, "--restore", called=called).code == 0
    assert password(image, "bob") == password(image, "debian") == f"!{SECOND}"


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_what_an_interrupted_apply_made_is_known(image, tmp_path, number):
    image.boot("ssh_genkeytypes: []")
    file = tmp_path / "more"
    file.write_bytes(with_marker(json.dumps({"users": [BOB], "timezone": "UTC"})))
    hook = f"""
import os
sys.addaudithook(lambda event, words: event == "import" and words[0].endswith("modules.timezone")
    and os.kill(os.getpid(), {number.value}))
"""
    assert image.process("apply", file, before=hook).code in (130, -signal.SIGKILL)

    assert "user bob (created)" not in image.cli("apply", file).out
    assert image.cli("clean", "--all").code == 0
    assert (password(image, "bob"), image.read(KEYS)) == ("*", None)
    assert "bob" not in (image.read(SUDO) or "")


def test_every_module_knows_the_instances_default_user(image):
    image.add("/usr/bin/ssh-import-id", mode=0o755)
    image.boot("user: pve\nssh_genkeytypes: []")

    result = image.apply("users: [ann]\nssh_import_id: ['gh:a']\nauthkey_hash: md5")

    assert (result.problems, "gh:a for pve" in result.skipped[0]) == ([], True)
    assert "user pve" in result.out


def test_a_file_with_only_a_side_key_does_not_replay_the_stored_settings(image):
    image.seed(
        "manage_resolv_conf: true\nresolv_conf: {nameservers: [192.0.2.1]}\n"
        "rsyslog: {remotes: {a: 192.0.2.2}}"
    )
    image.boot()
    image.add("/etc/resolv.conf", "nameserver 192.0.2.9\n")
    before = image.snapshot()

    image.apply("manage_resolv_conf: true\nrsyslog_filename: other.conf")

    assert image.snapshot() == before
