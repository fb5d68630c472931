import os

import pytest

from tests.modules.test_dropbear import DEFAULTS, install
from tests.support.image import KEY, SEED, needs_root

HASH = "$6$salt$" + "h" * 86
BUILDERS_KEY = KEY.replace("k8znA owner", "k8znB builder")
DROP_IN = "/etc/ssh/sshd_config.d/50-cloud-init.conf"
CONFIG = f"""
users: [default, {{name: bob, doas: [permit bob]}}]
password: '{HASH}'
ssh_pwauth: true
ssh_authorized_keys: [{KEY}]
write_files: [{{path: /etc/motd, content: stays}}]
"""
SCRIPTS = """\
#cloud-config-archive
- {type: text/x-shellscript-per-boot, filename: from-user-data, content: "#!/bin/sh\\ntrue"}
"""


def everything(image):
    files = (path for path in image.root.rglob("*") if path.is_file() and not path.is_symlink())
    return {f"/{path.relative_to(image.root)}": path.read_bytes() for path in files}


def test_plain_clean_forgets_the_instance_and_its_scripts_but_not_the_builders(image):
    image.add("/var/lib/cloud/scripts/per-boot/baked", "#!/bin/sh\n", 0o755)
    image.boot(SCRIPTS)
    assert len(os.listdir(image.path("/var/lib/cloud/scripts/per-boot"))) == 2

    run = image.cli("clean")

    assert (run.code, run.out, image.status()["status"]) == (0, "", "not started")
    assert os.listdir(image.path("/var/lib/cloud/scripts/per-boot")) == ["baked"]
    assert not {"instance", "instances", "data"} & {*os.listdir(image.path("/var/lib/cloud"))}
    assert image.read(f"{SEED}/user-data")
    assert image.read("/var/log/cloud-init.log")


@pytest.mark.parametrize(
    ("flags", "gone"),
    [
        (["--logs"], {"/var/log/cloud-init.log", "/var/log/cloud-init-output.log.1.gz"}),
        (["-s"], {f"{SEED}/user-data"}),
        (["-c", "ssh_config", "datasource"], {DROP_IN}),
        (["--machine-id"], {"/etc/machine-id"}),
    ],
)
def test_each_flag_removes_its_own_files(image, flags, gone):
    paths = {"/var/log/cloud-init.log", "/var/log/cloud-init-output.log.1.gz", "/var/log/other"}
    paths |= {f"{SEED}/user-data", DROP_IN, "/etc/machine-id"}
    for path in paths:
        image.add(path, "x")

    assert image.cli("clean", *flags).code == 0
    assert {path for path in paths if image.read(path) is None} == gone


def test_configs_removes_our_mounts_and_network_files(image):
    image.add("/etc/fstab", "/dev/sda1 / ext4 defaults 0 1\n")
    image.add("/usr/lib/systemd/system/systemd-networkd.service", "[Service]\n")
    image.add("/etc/systemd/network/builder.network", "")
    image.add(f"{SEED}/network-config", "version: 2\nethernets: {eth0: {dhcp4: true}}\n")
    image.boot("mounts: [[tmpfs, /scratch, tmpfs]]")
    assert "/scratch" in image.read("/etc/fstab")
    assert len(os.listdir(image.path("/etc/systemd/network"))) > 1

    image.cli("clean", "--configs", "all")

    assert image.read("/etc/fstab") == "/dev/sda1 / ext4 defaults 0 1\n"
    assert os.listdir(image.path("/etc/systemd/network")) == ["builder.network"]


@pytest.mark.parametrize(("flag", "left"), [("--machine-id", "uninitialized\n"), ("--all", "")])
def test_the_machine_id_is_reset_and_dbus_cannot_bring_it_back(image, flag, left):
    image.add("/usr/lib/systemd/systemd")
    for path in ("/etc/machine-id", "/var/lib/dbus/machine-id"):
        image.add(path, "a" * 32 + "\n")

    image.cli("clean", flag)

    assert image.read("/etc/machine-id") == image.read("/var/lib/dbus/machine-id") == left


@needs_root
@pytest.mark.parametrize("cleaned_before", [False, True])
@pytest.mark.needs("ssh-keygen")
def test_all_leaves_no_credential_and_everything_of_the_builders(image, cleaned_before):
    builders = {
        "/root/.ssh/authorized_keys": f"{BUILDERS_KEY}\n",
        "/etc/sudoers.d/builder": "ops ALL=(ALL) ALL\n",
        "/etc/ssh/sshd_config.d/10-builder.conf": "Port 22\n",
    }
    for path, text in builders.items():
        image.add(path, text)
    for path in ("/var/lib/systemd/random-seed", "/var/lib/systemd/credential.secret"):
        image.add(path, "PRIVATE KEY")
    assert image.boot(CONFIG).errors == []
    image.boot("users: [eve]", instance_id="i-2")
    if cleaned_before:
        image.cli("clean")

    before, listed = everything(image), image.cli("clean", "--all", "--dry-run")
    assert everything(image) == before
    run = image.cli("clean", "--all")

    assert (run.code, run.err) == (0, "")
    assert listed.out.replace("would remove", "removed").replace("would edit", "edited") == run.out
    assert "removed: /etc/ssh/ssh_host_ed25519_key\n" in run.out
    assert "still there" not in run.out
    assert "/run/" not in run.out
    assert run.out.count("/etc/sudoers.d/90-cloud-init-users") == 1
    left = everything(image)
    for secret in (HASH, KEY.split()[1], "PRIVATE KEY", "debian ALL", "permit bob", "i-1"):
        assert [path for path in left if secret.encode() in left[path]] == []
    assert [path for path in left if path.startswith(("/var/", "/run/", DROP_IN))] == []
    assert {path: image.read(path) for path in builders} == builders
    assert image.read("/etc/motd") == "stays"
    assert "\ndebian:*::" in image.read("/etc/shadow")


@needs_root
def test_all_undoes_what_was_baked_in_with_apply(image, tmp_path):
    (tmp_path / "config").write_text(CONFIG)
    image.cli("apply", tmp_path / "config")

    assert image.cli("clean", "--all").code == 0
    assert HASH not in image.read("/etc/shadow")


@needs_root
def test_what_could_not_be_removed_is_an_error_and_is_remembered(image):
    image.boot(CONFIG)
    folder = image.path("/home/debian/.ssh")
    folder.rename(folder.with_name("moved"))
    folder.symlink_to("moved")
    os.lchown(folder, 1000, 1000)

    assert image.cli("clean", "--all").code == 1

    os.lchown(folder, 0, 0)
    assert image.cli("clean", "--all").code == 0
    assert os.listdir(folder) == []


@pytest.mark.parametrize(
    ("text", "is_secret"),
    [
        ("# password: x\nssh_pwauth: false", False),
        (f"ssh_authorized_keys: [{KEY}]", True),
        ("ssh_authorized_keys:\n- >-\n  " + KEY.replace(" ", "\n  "), True),
        ('ssh_authorized_keys: ["' + KEY.replace(" ", "\\x20") + '"]', True),
        ("write_files: [{path: /a, encoding: b64, content: cGFzc3dvcmQ9eA==}]", True),
    ],
)
def test_all_empties_a_seed_that_lies_elsewhere_if_it_holds_a_secret(image, text, is_secret):
    image.configure("datasource_list: [NoCloud]\ndatasource: {NoCloud: {seedfrom: /boot/seed/}}")
    image.add("/boot/seed/meta-data", "instance-id: i-1\n")
    image.add("/boot/seed/user-data", f"#cloud-config\n{text}")
    image.boot()
    image.cli("clean")

    assert image.cli("clean", "--all").code == 0
    assert (image.read("/boot/seed/user-data") == "") == is_secret


@pytest.mark.parametrize("cleaned_before", [False, True])
def test_all_names_the_logins_of_cloud_init_where_its_data_is_lost(image, cleaned_before):
    image.add("/var/lib/cloud/instances/i-0/obj.pkl")
    image.add("/etc/shadow", f"root:!{HASH}:1::::::\nbin:!*:1::::::\n", 0o600)
    image.add("/root/.ssh/authorized_keys", KEY)
    image.add("/etc/sudoers.d/90-cloud-init-users", "debian ALL=(ALL) ALL\n")
    if cleaned_before:
        image.cli("clean")

    run = image.cli("clean", "--all")
    lines = run.out.splitlines()

    assert run.code == 1
    assert [line.split(",")[0] for line in lines if line.startswith("still there")] == [
        "still there: password of user root",
        "still there: keys in /root/.ssh/authorized_keys",
        "still there: rules in /etc/sudoers.d/90-cloud-init-users",
    ]


def test_hooks_and_the_reboot_are_only_listed_in_a_tree(image):
    image.add("/etc/cloud/clean.d/hook", "#!/bin/sh\n", 0o755)

    run = image.cli("clean", "--dry-run", "--reboot")

    assert run.out == "not run: /etc/cloud/clean.d/hook\nnot run: systemctl reboot\n"


def test_all_removes_a_fetched_config_and_its_private_files(image):
    image.add("/fetched", "#cloud-config\nwrite_files: [{path: /key, permissions: '0600'}]\n")
    image.add("/proc/cmdline", "cloud-config-url=file:///fetched\n")
    image.boot("")
    saved = "/etc/cloud/cloud.cfg.d/91_kernel_cmdline_url.cfg"
    image.cli("clean")
    assert image.read(saved)

    assert "removed: /key\n" in image.cli("clean", "--all").out
    assert (image.read(saved), image.read("/key")) == (None, None)


@pytest.mark.parametrize(("before", "allow"), [("-w -s", "true"), ("-w", "false")])
def test_all_gives_dropbear_back_the_images_choice_of_passwords(image, before, allow):
    install(image)
    image.add(DEFAULTS, line := f'EXTRA_ARGS="{before}"\n')
    image.boot(f"users: []\nssh_pwauth: {allow}")
    image.cli("clean")
    assert image.read(DEFAULTS) != line

    assert f"edited: {DEFAULTS}\n" in image.cli("clean", "--all").out
    assert image.read(DEFAULTS) == line


def test_all_empties_what_a_seed_includes_from_its_own_folder(image):
    image.configure("datasource_list: [NoCloud]\ndatasource: {NoCloud: {seedfrom: /boot/seed/}}")
    image.add("/boot/seed/meta-data", "instance-id: i-1\n")
    image.add("/boot/seed/user-data", "#include\nfile:///boot/seed/more\n")
    image.add("/boot/seed/more", f"#cloud-config\nssh_authorized_keys: [{KEY}]")
    image.boot()

    assert (image.cli("clean", "--all").code, image.read("/boot/seed/more")) == (0, "")
