"""What a clone of a cleaned image keeps of its builder."""

import os
import pickle
import shutil

import pytest

from tests.support.accounts import HASHES, fields, groups_of
from tests.support.image import KEY, SEED, needs_root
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


@pytest.mark.needs("ssh-keygen")
def test_host_keys_are_renewed_once_without_a_datasource(image):
    image.configure("datasource_list: [NoCloud, ConfigDrive]")
    image.boot("")
    keys = [image.read(HOST_KEY)]
    image.cli("clean", "--seed")

    for _ in range(2):
        image.boot()
        keys.append(image.read(HOST_KEY))

    assert keys[0] != keys[1] == keys[2]


@pytest.mark.needs("ssh-keygen")
def test_host_keys_are_made_and_removed_through_links_which_stay(image):
    image.path(HOST_KEY).symlink_to("/data/key")
    image.boot("")
    assert "PRIVATE" in image.read("/data/key")

    image.cli("clean", "--all")

    assert (image.read("/data/key"), image.link(HOST_KEY)) == (None, "/data/key")


def still_there(run):
    return [line.split()[-1] for line in run.out.splitlines() if line.startswith("still there")]


@pytest.mark.parametrize("ageing", ["0:0:99999", "100:0:30"])
@pytest.mark.parametrize("more", ["", "chpasswd: {users: [{name: debian, password: '!'}]}"])
def test_a_locked_password_need_not_be_changed(image, ageing, more):
    image.apply("users: [default]")
    image.cli("clean", "--all")
    image.add("/etc/shadow", f"root:*:1::::::\ndebian:{HASHES[0]}:{ageing}:7:::\n", 0o600)

    assert image.boot(f"ssh_authorized_keys: [{OWNER}]\n{more}").problems == []

    _, password, changed, *_ = fields(image, "shadow", "debian")
    assert (password[0], changed in ("0", "100")) == ("!", False)


@pytest.mark.parametrize("key", [KEY[:40], f'command="true" {KEY}'])
@pytest.mark.parametrize(
    "config",
    [
        "users: [{name: debian, passwd: '%s', ssh_authorized_keys: ['%s']}]",
        "user: {passwd: '%s'}\nssh_authorized_keys: ['%s']",
    ],
)
def test_a_key_that_gives_no_shell_does_not_lock_the_password(image, key, config):
    image.boot(config % (HASHES[0], key))

    assert fields(image, "shadow", "debian")[1] == HASHES[0]


@pytest.mark.parametrize("flags", [["--all"], []])
def test_logins_that_were_written_as_files_go_and_the_images_stay(image, flags):
    stock = "root ALL=(ALL) ALL\n%sudo ALL=(ALL) ALL\n@includedir /etc/sudoers.d\n"
    image.add("/etc/sudoers", stock, 0o440)
    image.add("/etc/sudoers.d/extra", "ops ALL=(ALL) ALL\n")
    image.add("/etc/ssh/sshd_config.d/k.conf", "AuthorizedKeysFile .ssh/k /etc/keys/%u /etc/all\n")
    image.boot(rf"""write_files:
- {{path: /etc/keys/root, content: {KEY}}}
- {{path: /etc/all, content: {KEY}}}
- {{path: /etc/doas.conf, content: permit nopass b}}
- {{path: /etc/sudoers, content: "b ALL=(ALL) ALL\n%sudo ALL=(ALL) ALL\n", append: true}}
- {{path: /etc/sudoers.d/extra, content: "b ALL=/bin/a, \\\n /bin/b\n", append: true}}""")

    assert image.cli("clean", *flags).code == 0
    image.boot(f"ssh_authorized_keys: [{OWNER}]", instance_id="i-2")

    assert [image.read(path) for path in ("/etc/all", "/etc/doas.conf")] == [None, None]
    assert image.read("/etc/keys/root") is None
    assert image.read("/etc/sudoers") == f"{stock}%sudo ALL=(ALL) ALL\n"
    assert image.read("/etc/sudoers.d/extra") == "ops ALL=(ALL) ALL\n"


def test_seeds_without_an_id_withdraw_each_others_logins(image):
    for key in (KEY, OWNER, OWNER):
        image.cli("clean", "--seed")
        image.add(f"{SEED}/user-data", f"#cloud-config\nssh_authorized_keys: [{key}]")

        assert (image.boot().problems, image.read(KEYS)) == ([], f"{key}\n")


def test_all_deletes_only_what_a_seed_made(image):
    image.path("/root").chmod(0o700)
    image.add("/etc/pam.d/sshd", "the image's")
    image.add("/etc/svc.env", "the image's", 0o640)
    for number in "12":
        image.boot(
            f"""write_files:
- {{path: /etc/pam.d/sshd, content: s, permissions: '0640'}}
- {{path: /etc/svc.env, content: s}}
- {{path: /etc/cloud/cloud.cfg.d/9.cfg, content: "chpasswd: {{list: ['root:*']}}"}}
- {{path: /etc/cloud/cloud.cfg.d/8.cfg, content: "ssh_pwauth: false"}}
- {{path: /srv/token, content: s{number}, permissions: '0600', backup: true}}
- {{path: /root/.git-credentials, content: 'https://u:p@h'}}
- {{path: /root/notes, content: stays}}""",
            instance_id=f"i-{number}",
        )
    assert len(os.listdir(image.path("/srv"))) == 2

    run = image.cli("clean", "--all")

    named = ["/etc/cloud/cloud.cfg.d/9.cfg", "/etc/pam.d/sshd", "/etc/svc.env"]
    assert (run.code, still_there(run)) == (1, named)
    assert (os.listdir(image.path("/srv")), os.listdir(image.path("/root"))) == ([], ["notes"])


def test_all_takes_cloud_inits_secrets_and_names_what_may_be_the_images(image):
    image.apply("users: [{name: low, uid: 501, groups: sudo}, {name: www, uid: 33, groups: adm}]")
    image.cli("clean", "--all")
    paths = ("/etc/edited", "/etc/made", "/etc/packaged")
    entries = ", ".join(f"{{path: {path}, content: s, permissions: '0600'}}" for path in paths)
    config = f"#cloud-config\nwrite_files: [{entries}]\nusers: [{{name: low, uid: 501}}, www]\n"
    config += "apt: {proxy: 'http://u:p@127.0.0.1'}\n"
    left_by_cloud_init(image, config, config)
    image.add(f"{INSTANCE}/obj.pkl", pickle.dumps(["text"]))
    image.add(f"{INSTANCE}/sem/config_apt_configure")
    image.add(proxy := "/etc/apt/apt.conf.d/90cloud-init-aptproxy", "http://u:p@127.0.0.1")
    image.add("/var/lib/dpkg/info/a.list", "/etc\n/etc/packaged\n")
    for path, text in zip(paths, ("s and more", "s", "s")):
        image.add(path, text, 0o600)

    assert still_there(image.cli("clean", "--all")) == ["/etc/edited", "/etc/packaged"]
    assert (image.read("/etc/made"), image.read(proxy)) == (None, None)
    assert (groups_of(image, "low"), groups_of(image, "www")) == (set(), {"adm"})


@pytest.mark.parametrize("config", ["users: [default]", "users: [a]\nssh_authorized_keys: [%s]"])
def test_all_fails_where_a_boots_state_is_gone(image, config):
    image.boot(config.replace("%s", KEY))
    shutil.rmtree(image.path("/var/lib/cloud"))

    assert [image.cli("clean", "--all").code for _ in range(2)] == [1, 1]


def test_a_spared_key_stays_on_a_clone_and_goes_with_the_next_all(image):
    image.boot(BUILD)
    assert image.cli("clean", "--all", "--keep", "/home/debian").code == 0
    image.boot(f"ssh_authorized_keys: [{OWNER}]", instance_id="i-2")
    assert image.read(KEYS).splitlines() == [KEY, OWNER]

    assert (image.cli("clean", "--all").code, image.read(KEYS)) == (0, None)


def test_a_privileged_primary_group_goes_until_a_config_gives_it_again(image):
    image.boot(config := "users: [{name: a, primary_group: sudo}]")

    assert (image.cli("clean", "--all").code, fields(image, "passwd", "a")[3]) == (0, "100")

    image.boot(config)
    assert groups_of(image, "a") == {"sudo"}


@needs_root
def test_nothing_but_its_hash_tells_one_baked_password_from_another(image):
    def state_after(password):
        shutil.rmtree(image.path("/var/lib/cloud"), ignore_errors=True)
        image.apply(f"chpasswd: {{users: [{{name: root, password: {password}, type: text}}]}}")
        lines = image.read("/var/lib/cloud/data/no-instance/ledger.jsonl").splitlines()
        return [line for line in lines if "password of root" in line and '"entry"' in line]

    assert state_after("first-secret") == state_after("second-secret") != []
