import gzip
import json
import os
import pty
import random
import subprocess
import sys

import pytest

from tests.support.image import KEY, PROJECT, SEED, Image, needs_root, with_marker
from tests.support.privilege import without_privilege
from tests.support.user_data import multipart

A_FILE = "write_files: [{path: /etc/motd, content: hello}]\n"
HASH = "$6$salt$" + "h" * 86
CERTS = ["MIEt" + letter * 60 for letter in "AB"]  # DER sequences of 45 bytes
OTHER_KEY = KEY.replace("k8znA owner", "k8znB other")


@pytest.fixture
def given(tmp_path):
    def write(user_data):
        (tmp_path / "given").write_bytes(with_marker(user_data))
        return tmp_path / "given"

    return write


def shadow(image, name):
    rows = (line.split(":") for line in image.read("/etc/shadow").splitlines())
    return next(row[1] for row in rows if row[0] == name)


def test_plan_shows_a_diff_and_the_commands_and_changes_nothing(image, given):
    image.add("/etc/motd", "old\n")
    before = sorted(image.root.rglob("*")), image.snapshot(ignore=())

    run = image.cli("plan", given(A_FILE + "runcmd: [echo hi]"))

    assert run.out.splitlines() == [
        "write_files: would change",
        "  file /etc/motd (updated)",
        "    --- /etc/motd",
        "    +++ /etc/motd",
        "    @@ -1 +1 @@",
        "    -old",
        "    +hello",
        "    \\ No newline at end of file",
        "write_files_deferred: unchanged",
        "runcmd: skipped (no command runs under --root)",
        "  not run: command runcmd (no command runs under --root)",
        "    #!/bin/sh",
        "    echo hi",
        "1 would change, 1 unchanged, 0 would fail",
    ]
    assert (sorted(image.root.rglob("*")), image.snapshot(ignore=())) == before


def test_a_second_apply_touches_no_file_and_no_instance_is_made(image, given):
    file = given(A_FILE + "hostname: web1")
    assert image.cli("plan", file, "--exit-code").code == 2

    assert image.cli("apply", file).out.endswith("\n2 changed, 2 unchanged, 0 failed\n")
    before = image.snapshot(ignore=())

    assert image.cli("apply", file).out.endswith("\n0 changed, 4 unchanged, 0 failed\n")
    assert image.cli("plan", file, "--exit-code").code == 0
    assert image.snapshot(ignore=()) == before
    assert not image.path("/var/lib/cloud/instances").exists()


@pytest.mark.parametrize("form", ["text", "json"])
def test_no_secret_is_shown(image, given, form):
    image.add("/etc/was-private", "SECRET1", 0o600)
    image.add("/closed/x", "")
    image.path("/closed").chmod(0o700)
    key = "-----BEGIN OPENSSH PRIVATE KEY-----\nSECRET2\n-----END OPENSSH PRIVATE KEY-----\n"
    config = {
        "users": [{"name": "u", "plain_text_passwd": "SECRET3", "lock_passwd": False}],
        "write_files": [
            {"path": "/etc/was-private", "content": "x"},
            {"path": "/etc/key", "content": key + "shown\n"},
            {"path": "/etc/private", "content": "SECRET4", "permissions": "0640"},
            {"path": "/closed/y", "content": "SECRET5"},
            {"path": "/etc/app", "content": "db_password = SECRET6\nhttp://u:SECRET7@h/\nSECRET3"},
        ],
        "runcmd": ["echo u:SECRET8 | chpasswd", f"usermod -p '{HASH}' u", "echo \x1b[2J"],
    }

    run = image.cli("plan", given(json.dumps(config)), "--format", form)

    assert (run.code, "+shown" in run.out) == (0, True)
    assert not [text for text in ("SECRET", HASH, "\x1b") if text in run.out + run.err]


def test_colour_is_for_a_terminal(image, given):
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "tiny_ci", "plan", "--root", image.root, given(A_FILE)]

    subprocess.run(argv, stdout=theirs, cwd=PROJECT, env={**os.environ, "NO_COLOR": ""}, check=True)

    assert b"\x1b[32m+hello\x1b[0m" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


def test_any_kind_of_user_data_is_taken_and_its_scripts_are_commands(image, given, serve, tmp_path):
    web = serve({"/config": with_marker(A_FILE), "/script": f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
    file = given(gzip.compress(f"#include\n{web.url}/config\n{web.url}/script\n".encode()))

    planned, applied = image.cli("plan", file).out, image.cli("apply", file).out

    assert "+hello" in planned
    assert f"touch {tmp_path}/ran" in planned
    assert "  not run: command part-" in applied
    assert (image.read("/etc/motd"), (tmp_path / "ran").exists()) == ("hello", False)


def test_a_one_time_url_is_not_asked_by_a_plan_nor_again_after_the_boot(image, given, serve):
    web = serve({"/once": with_marker(A_FILE)})
    user_data = f"#include-once\n{web.url}/once\n"

    assert "is not fetched" in image.cli("plan", given(user_data)).err
    image.boot(user_data)
    image.path("/etc/motd").unlink()
    image.cli("apply")

    assert (web.paths, image.read("/etc/motd")) == (["/once"], "hello")


@pytest.mark.parametrize("command", ["plan", "apply"])
def test_a_file_that_cannot_be_read_applies_nothing(image, given, command):
    image.boot(A_FILE)
    image.path("/etc/motd").unlink()

    run = image.cli(command, given("write_files: [oops"))

    assert (run.code, run.out, image.read("/etc/motd")) == (1, "", None)
    assert image.cli(command, "/missing").err == "tiny-ci: /missing: No such file or directory\n"


def test_a_failure_of_apply_spoils_no_later_boot(image, given):
    image.boot(A_FILE)

    run = image.cli("apply", given("write_files: [{path: /etc}]\ntimezone: Nowhere"))

    assert (run.code, run.out.splitlines()[-1]) == (1, "0 changed, 1 unchanged, 2 failed")
    assert image.boot().problems == []


def test_an_applied_host_name_outlasts_a_reboot(image, given):
    image.boot("hostname: first\nfqdn: first.example.org")

    image.cli("apply", given("hostname: second\nmanage_etc_hosts: localhost"))
    assert "first" not in image.read("/etc/hosts")

    image.boot()
    assert image.read("/etc/hostname") == "second\n"


def test_a_key_whose_module_is_not_listed_is_named(image, given):
    image.configure("cloud_init_modules: [ssh]\ncloud_final_modules: []")

    assert "write_files is ignored" in image.cli("apply", given(A_FILE)).err
    assert image.read("/etc/motd") is None


@needs_root
def test_the_stored_user_datas_other_keys_are_not_applied_again(image, given):
    image.boot(f"password: first\nssh_authorized_keys: [{KEY}]\n{A_FILE}")
    image.cli("apply", given(f"password: '{HASH}'"))
    for path in ("/etc/motd", "/home/debian/.ssh/authorized_keys"):
        image.path(path).unlink()

    run = image.cli("apply", given(f"ssh_pwauth: true\nssh_authorized_keys: [{OTHER_KEY}]"))

    assert (run.code, shadow(image, "debian"), image.read("/etc/motd")) == (0, HASH, None)
    assert image.read("/home/debian/.ssh/authorized_keys") == f"{OTHER_KEY}\n"


@needs_root
@pytest.mark.parametrize(
    "config", ["users: [default, bob, eve]", "groups: [ops]", "users: [{name: bob, groups: adm}]"]
)
def test_a_files_users_lock_no_password_that_the_instance_has(image, given, config):
    bob = f"{{name: bob, hashed_passwd: '{HASH}', lock_passwd: false}}"
    image.boot(f"password: '{HASH}'\nusers: [default, {bob}]")

    assert image.cli("apply", given(config)).code == 0
    assert shadow(image, "debian") == shadow(image, "bob") == HASH

    image.cli("apply", given("users: [{name: bob, lock_passwd: true}]"))
    assert shadow(image, "bob") == f"!{HASH}"


@needs_root
@pytest.mark.parametrize("users", ["", "users: [default]", "users: [bob]"])
def test_the_default_user_is_the_one_that_the_instance_has(image, given, users):
    image.boot("user: pve")
    keys = image.snapshot()

    run = image.cli("apply", given(f"{users}\npassword: '{HASH}'\nssh_authorized_keys: [{KEY}]"))

    assert (run.code, run.err, shadow(image, "pve")) == (0, "", HASH)
    assert image.read("/home/pve/.ssh/authorized_keys") == f"{KEY}\n"
    assert "debian" not in image.read("/etc/passwd")
    assert all(image.snapshot()[path] == keys[path] for path in keys if "ssh_host" in path)


@needs_root
def test_without_a_file_the_seed_is_read_again_but_its_new_id_is_not_taken(image):
    image.add("/usr/lib/systemd/system/systemd-networkd.service", "[Service]\n")
    image.boot(A_FILE)
    assert image.cli("plan", "--exit-code").code == 0

    image.seed(A_FILE.replace("hello", "edited"), instance_id="i-2")
    network = "version: 2\nethernets: {eth0: {addresses: [192.0.2.7/24]}}\n"
    image.add("/var/lib/cloud/seed/nocloud/network-config", network)
    assert "+Address=192.0.2.7/24" in image.cli("plan").out
    run = image.cli("apply")

    assert "names a new instance, i-2" in run.err
    assert ("network: changed" in run.out, image.read("/etc/motd")) == (True, "edited")
    assert os.listdir(image.path("/var/lib/cloud/instances")) == ["i-1"]
    assert image.cli("apply").out.splitlines()[-1].startswith("0 changed")


def test_without_a_file_or_a_datasource_there_is_one_line(image):
    assert image.cli("plan").err == "tiny-ci: no datasource was found; give a FILE to use instead\n"


def test_without_a_file_a_seed_that_cannot_be_read_is_named_with_the_cause(image):
    image.boot(A_FILE)
    image.add("/var/lib/cloud/seed/nocloud/user-data", "#" * (17 << 20))

    run = image.cli("plan")

    assert run.code == 1
    assert "/var/lib/cloud/seed/nocloud/user-data" in run.err
    assert "limit" in run.err


@needs_root
def test_user_data_that_the_image_refuses_is_not_applied(image):
    image.configure("allow_userdata: false")
    image.boot(multipart(("cloud-config", A_FILE), ("x-shellscript", "#!/bin/sh")))

    run = image.cli("apply")

    assert (run.code, image.read("/etc/motd"), "command" in run.out) == (0, None, False)
    assert "allow_userdata is false" in run.err


@pytest.mark.parametrize(
    ("switch", "has_file", "has_script"),
    [
        ("enabled: true", True, True),
        ("enabled: false", False, False),
        ("disabled_handlers: [text/x-shellscript]", True, False),
        ("disabled_handlers: [text/cloud-config]", False, True),
        ("prefix: [/usr/bin/sandbox]", True, True),
    ],
)
def test_vendor_data_obeys_its_switches_as_at_boot(image, switch, has_file, has_script):
    vendor = multipart(("cloud-config", A_FILE), ("x-shellscript", "#!/bin/vendor"))
    image.add(f"{SEED}/vendor-data", vendor)
    image.seed(f"vendor_data: {{{switch}}}")

    planned = image.cli("plan").out

    assert ("+hello" in planned, "#!/bin/vendor" in planned) == (has_file, has_script)


def test_vendor_data_of_no_known_kind_does_not_hold_back_the_user_data(image):
    image.add(f"{SEED}/vendor-data", "some words.")
    image.seed(A_FILE)

    run = image.cli("plan")

    assert (run.code, "+hello" in run.out) == (0, True)
    assert "warning: vendor-data:1: of no known kind" in run.err


@pytest.mark.parametrize("command", ["plan", "apply"])
def test_a_file_before_the_commands_name_is_its_file(image, given, command):
    image.seed("hostname: seeded")
    file = given(A_FILE)

    for words in (["--file", file, command, "other"], ["-f", file, "-f", "other", command]):
        refused = image.cli(*words)
        assert (refused.code, refused.out, "takes one FILE" in refused.err) == (2, "", True)
    run = image.cli("--file", file, command)

    assert (run.code, "/etc/motd" in run.out, "hostname" in run.out) == (0, True, False)
    assert image.cli("--file", file, command, file).code == 0


def test_a_plan_is_shown_in_a_locale_that_lacks_its_characters(image, given):
    file = given(A_FILE.replace("hello", "café"))

    run = image.process("plan", file, env={**os.environ, "PYTHONIOENCODING": "ascii"})

    assert (run.code, "+caf\\xe9" in run.out) == (0, True)


def random_config(chance):
    names = chance.sample(["ann", "bob", "cy"], chance.randint(1, 3))

    def some(**choices):
        return {key: chance.choice(of) for key, of in choices.items() if chance.random() < 0.5}

    def user(name):
        options = some(
            groups=["adm", "ops,sudo"],
            shell=["/bin/sh", "/bin/bash"],
            sudo=["ALL=(ALL) ALL", "ALL=(ALL) NOPASSWD:ALL"],
            ssh_authorized_keys=[[KEY], [KEY, OTHER_KEY]],
            hashed_passwd=[HASH],
            lock_passwd=[True, False],
        )
        return {"name": name, **options}

    def file(path):
        options = some(
            permissions=["0600", "0755"],
            owner=[names[0], f"{names[0]}:adm"],
            append=[True],
            defer=[True],
        )
        return {"path": path, "content": chance.choice(["a\n", "b\nc\n"]), **options}

    paths = ["/etc/motd", "/srv/deep/x", "/srv/y", f"/home/{names[0]}/.cfg/z", "/etc/hosts/x"]
    return {
        "users": ["default", *map(user, names)],
        "write_files": list(map(file, chance.sample(paths, 2))),
        **some(
            hostname=["web1", "db.example.org"],
            manage_etc_hosts=[True, "localhost"],
            timezone=["Asia/Tokyo", "UTC", "Nowhere"],
            ssh_pwauth=[True, False],
            password=["plain text", HASH],
            ssh_authorized_keys=[[KEY]],
            groups=[["ops"], [{"dev": names}]],
            mounts=[[["LABEL=data", "/data"]], [["tmpfs", "/scratch", "tmpfs"]]],
            packages=[["jq"]],
            runcmd=[["true"]],
            ntp=[{"servers": ["a.example"]}, {"pools": ["b.example"]}],
            apt=[{"proxy": "http://127.0.0.1:1"}, {"conf": 'APT::Install-Recommends "0";'}],
            keyboard=[{"layout": "de"}],
            rsyslog=[{"remotes": {"logs": "127.0.0.1:514"}}],
            yum_repos=[{"local": {"baseurl": "file:///repo", "name": "Local"}}],
            final_message=["done"],
        ),
    }


@pytest.mark.parametrize("seed", range(8))
def test_plan_predicts_just_the_changes_that_apply_makes(tmp_path, capfd, given, seed):
    chance, image = random.Random(seed), Image(tmp_path / "tree", capfd)
    for zone in ("Asia/Tokyo", "UTC"):
        image.add(f"/usr/share/zoneinfo/{zone}", zone)
    for _ in range(3):  # each config meets what the earlier ones left
        config = random_config(chance)
        if os.geteuid():  # a plan shows what root would do
            entries = [{**entry, "owner": "root:root"} for entry in config["write_files"]]
            config = {"write_files": entries, "hostname": config.get("hostname")}
        file, before = given(json.dumps(config)), image.snapshot()
        plan = json.loads(image.cli("plan", file, "--format=json").out)
        assert image.snapshot() == before

        lines = image.cli("apply", file).out.splitlines()

        changes = [c for module in plan["modules"] for c in module["changes"] if not c["skipped"]]
        told = [line[2:] for line in lines if line[0] == " " and not line.split()[0].endswith(":")]
        assert [line for line in told if not line.startswith("not run")] == [
            f"{c['kind']} {c['subject']}" + f" ({c['detail']})" * bool(c["detail"]) for c in changes
        ]
        assert lines[-1] == "{changed} changed, {unchanged} unchanged, {failed} failed".format(
            **plan
        )
        after = image.snapshot()
        touched = {f"/{path}" for path in {*before, *after} if before.get(path) != after.get(path)}
        files = {c["subject"] for c in changes if c["kind"] in ("file", "link")}
        by_useradd = ("/etc/passwd", "/etc/shadow", "/etc/group", "/etc/gshadow", "/etc/.pwd.lock")
        assert {p for p in touched if not p.startswith(by_useradd) and ".profile" not in p} == files
        assert image.cli("apply", file).out.splitlines()[-1].startswith("0 changed")
        assert image.snapshot() == after


@needs_root
def test_without_a_file_an_administrators_password_is_not_locked(image):
    image.boot("users: [default, bob]")
    rows = (line.split(":") for line in image.read("/etc/shadow").splitlines())
    image.add("/etc/shadow", "".join(":".join([r[0], HASH, *r[2:]]) + "\n" for r in rows), 0o600)

    assert image.cli("apply").code == 0
    assert shadow(image, "debian") == shadow(image, "bob") == HASH


def test_stored_settings_that_share_a_file_with_the_applied_ones_stay(image, given):
    first, second = (f"-----BEGIN CERTIFICATE-----\n{x}\n-----END CERTIFICATE-----" for x in CERTS)
    image.add("/usr/sbin/update-ca-certificates", "", 0o755)
    image.add("/usr/sbin/rsyslogd", "", 0o755)
    stored = {"rsyslog": {"remotes": {"a": "127.0.0.1"}}, "ca_certs": {"trusted": [first]}}
    assert image.boot(json.dumps(stored)).errors == []

    more = {"rsyslog": {"remotes": {"b": "127.0.0.2"}}, "ca_certs": {"trusted": [second]}}
    assert image.cli("apply", given(json.dumps(more))).code == 0

    assert all(f"127.0.0.{n}" in image.read("/etc/rsyslog.d/20-cloud-config.conf") for n in (1, 2))
    assert sorted(path.read_text().split()[2] for path in image.root.rglob("*.crt")) == CERTS


@pytest.mark.parametrize("command", [["plan"], ["schema", "-c"]])
@pytest.mark.parametrize("path", ["/etc/cloud/cloud.cfg.d/00-test.cfg", "/etc/cloud/cloud.cfg.d"])
def test_system_config_that_cannot_be_read_is_named(image, given, command, path):
    image.path(path).chmod(0)
    run = image.process(*command, given(A_FILE), preexec_fn=without_privilege)
    image.path(path).chmod(0o755)

    assert run.code == 0
    assert f"{path}: its settings are left out: only root can read it" in run.err


def test_a_looping_or_broken_system_file_is_named_and_the_rest_is_used(image, given):
    image.path("/etc/cloud/cloud.cfg.d/loop.cfg").symlink_to("loop.cfg")
    image.configure("a: [")

    run = image.cli("apply", given(A_FILE))

    assert (run.code, image.read("/etc/motd")) == (0, "hello")
    assert "loop.cfg: its settings are left out" in run.err and "50-test.cfg:" in run.err
