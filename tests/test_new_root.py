"""An update replaces the root filesystem, and the state stays. Real boots are in tests/boot."""

import itertools
import os
import shutil

import pytest

from tests.modules import test_dropbear
from tests.network.samples import enable
from tests.support import stored
from tests.support.accounts import fields, groups_of, is_password
from tests.support.image import KEY, STAGES, needs_root
from tests.support.slots import STATE, Device
from tests.support.stopper import run_stopped
from tiny_ci.state import roots

pytestmark = needs_root
NEXT_KEY = KEY.replace("k8znA", "k8znB")
OWNER = f"users: [{{name: owner, sudo: 'ALL=(ALL) ALL', ssh_authorized_keys: [{KEY}]}}]\n"
FILES = """
hostname: gw1
write_files:
  - {path: /etc/app.conf, content: from the seed}
  - {path: /etc/hosts, content: "192.0.2.1 db\\n", append: true}
"""
KEYS = "/home/owner/.ssh/authorized_keys"
HOST_KEY = "/etc/ssh/ssh_host_ed25519_key"
SUDO = "/etc/sudoers.d/90-cloud-init-users"
NEW_ROOT = "this boot sets up a new root from the stored config"


@pytest.fixture
def device(tmp_path, capfd, image):
    return Device(tmp_path, capfd)


def first_boot(device, user_data=OWNER + FILES):
    slot = device.flash("a")
    device.seed(user_data)
    assert device.boot().problems == []
    return slot


def update(device, slot=None):
    slot = slot or device.flash("b")
    result = device.boot(slot)
    assert result.problems == []
    assert is_new(result)
    return slot


def is_new(result):
    return any(text.startswith(NEW_ROOT) for text in result.notices)


def assert_quiet(device, slot):
    device.switch(slot)
    before = slot.snapshot(STATE)
    result = device.boot()
    assert (result.problems, is_new(result), slot.snapshot(STATE)) == ([], False, before)


def add_account(slot, name, number):
    for path, line in {
        "passwd": f"{name}:x:{number}:{number}::/var/lib/{name}:/bin/sh",
        "group": f"{name}:x:{number}:",
        "shadow": f"{name}:*:20000::::::",
        "gshadow": f"{name}:!::",
    }.items():
        with slot.path(f"/etc/{path}").open("a") as file:
            print(line, file=file)


@pytest.mark.needs("ssh-keygen")
def test_what_was_lost_is_done_again_without_the_seed(device):
    a = device.flash("a")
    enable(a)
    device.seed(f"{OWNER}{FILES}ssh_pwauth: false\nmounts: [[tmpfs, /srv/t, tmpfs]]\n")
    a.add("/data/seed/network-config", "version: 2\nethernets: {e0: {addresses: [192.0.2.7/24]}}")
    assert device.boot().problems == []
    shutil.rmtree(a.path("/data/seed"))
    enable(b := device.flash("b"))
    b.add("/etc/ssh/ssh_host_rsa_key", "baked into the image")

    result = device.boot(b)

    assert (result.errors, is_new(result)) == ([], True)
    assert NEW_ROOT in b.cli("status", "--long").out
    assert b.snapshot((*STATE, "data")).keys() == a.snapshot((*STATE, "data")).keys()
    for path in a.snapshot(STATE).keys() - {roots.MARKER[1:], roots.LOGINS[1:]}:
        if not a.path(path).is_symlink():
            assert (b.read(f"/{path}"), b.mode(path)) == (a.read(f"/{path}"), a.mode(path)), path
    assert b.read("/etc/hosts").count("db") == 1
    assert not is_new(device.boot())


def test_a_rollback_changes_nothing_and_the_same_slot_can_be_new_again(device):
    a = first_boot(device)
    a.add("/etc/app.conf", "edited")
    a.add("/etc/hostname", "renamed\n")
    b = update(device)
    assert_quiet(device, b)

    assert_quiet(device, a)
    assert_quiet(device, b)
    assert_quiet(device, a)

    assert update(device, device.flash("b")).read("/etc/app.conf") == "from the seed"


def test_an_image_with_a_stale_marker_is_new_each_time(device):
    for name in "abc":
        slot = device.flash(name)
        slot.add(roots.MARKER, "0123456789abcdef0123456789abcdef\n")
        device.seed(OWNER)
        assert is_new(device.boot(slot)) == (name != "a")
        assert KEY in slot.read(KEYS)


def test_nothing_that_acts_or_erases_is_repeated(device, serve):
    first_boot(device, f"{OWNER}runcmd: [date]\n")
    device.slot.path("/data/cloud/instances/dev-1/scripts/runcmd").unlink()
    for name in ("runcmd", "disk_setup", "phone_home", "power_state_change", "puppet"):
        device.slot.add(f"/data/cloud/instances/dev-1/sem/config_{name}")
    b = device.flash("b")
    b.configure(f"""
        fs_setup: [{{device: /dev/vdb, filesystem: ext4, overwrite: true}}]
        phone_home: {{url: '{serve({}).url}'}}
        power_state: {{mode: reboot}}
        puppet: {{}}
    """)

    result = device.boot(b)

    left = "disk_setup, runcmd, puppet, phone_home, power_state_change"
    assert f"{NEW_ROOT}; not repeated: {left}" in result.notices
    assert not result.states.keys() & {*left.split(", ")}


def test_ids_stay_when_the_image_has_given_them_away(device):
    device.shared = ("data", "home")
    a = first_boot(device, "groups: [ops]\nusers: [{name: owner, groups: ops}, second]\n")
    ids = {name: fields(a, "passwd", name)[2:4] for name in ("owner", "second")}
    ops, (uid, gid) = fields(a, "group", "ops")[2], map(int, ids["owner"])
    a.add("/home/owner/diary")
    os.chown(a.path("/home/owner/diary"), uid, gid)
    b = device.flash("b")
    add_account(b, "app", uid)
    add_account(b, "second", 1500)
    b.add("/usr/bin/app")
    b.path("/usr/bin/link").symlink_to("/home/owner/diary")
    for path in ("/usr/bin/app", "/usr/bin/link"):
        os.chown(b.path(path), uid, uid, follow_symlinks=False)
    b.path("/usr/bin/app").chmod(0o4755)

    update(device, b)

    assert {name: fields(b, "passwd", name)[2:4] for name in ids} == ids
    assert fields(b, "group", "ops")[2] == ops
    assert b.owner("/home/owner/diary") == (uid, gid)
    app = tuple(map(int, fields(b, "passwd", "app")[2:4]))
    assert (b.owner("/usr/bin/app"), b.mode("/usr/bin/app")) == (app, 0o4755)
    assert b.path("/usr/bin/link").lstat().st_uid == app[0]
    assert fields(b, "group", "app")[2] == str(app[1])
    for file in ("passwd", "group"):
        numbers = [line.split(":")[2] for line in b.read(f"/etc/{file}").splitlines()]
        assert len(numbers) == len(set(numbers))


def test_passwords_stay_whether_random_erased_or_changed(device):
    a = first_boot(
        device,
        """
        tiny_ci: {erase_seed: true}
        users: [ann, bob, {name: cy, plain_text_passwd: secret, lock_passwd: false}]
        chpasswd: {users: [{name: ann, type: RANDOM}, {name: bob, password: first, type: text}]}
        """,
    )
    bob = fields(a, "shadow", "bob")
    changed = f"bob:$6$own${'h' * 86}:20100:"
    a.add("/etc/shadow", a.read("/etc/shadow").replace(f"bob:{bob[1]}:0:", changed), 0o600)
    device.boot()
    assert not a.read("/data/seed/user-data")

    result = device.boot(b := device.flash("b"))

    assert (result.errors, "random" in result.out) == ([], False)
    assert b.read("/etc/shadow") == a.read("/etc/shadow")
    assert changed in b.read("/etc/shadow")
    assert is_password(b, "cy", "secret")


def keep(slot):
    """As at a shutdown."""
    assert slot.cli("devel", "keep").code == 0


def replace_in(slot, path, old, new=""):
    text = slot.read(path)
    assert old in text
    slot.path(path).write_text(text.replace(old, new))


def remove_account(slot, name):
    for path in (f"/etc/{file}" for file in ("passwd", "shadow", "group", "gshadow")):
        lines = slot.read(path).splitlines(keepends=True)
        slot.path(path).write_text("".join(x for x in lines if not x.startswith(f"{name}:")))
    shutil.rmtree(slot.path(f"/home/{name}"))


@pytest.mark.parametrize("given_by", ["the seed", "apply"])
@pytest.mark.parametrize("shared", [("data",), ("data", "home")])
def test_logins_that_were_taken_away_by_hand_do_not_come_back(device, shared, given_by):
    device.shared = shared
    rest = f"sudo: 'ALL=(ALL) ALL', ssh_authorized_keys: [{KEY}]"
    config = f"""
        groups: [{{ops: [gone]}}]
        users:
          - {{name: owner, {rest}}}
          - {{name: gone, {rest}}}
          - {{name: shut, groups: [adm], {rest}}}
        chpasswd: {{users: [{{name: gone, type: RANDOM}}, {{name: shut, type: RANDOM}}]}}
        write_files:
          - {{path: /home/gone/notes, content: x, owner: gone}}
          - {{path: /etc/sudoers.d/a, content: "gone ALL=(ALL) ALL\\n"}}
          - {{path: /etc/sudoers.d/b, content: "gone ALL=(ALL) ALL\\nshut ALL=/bin/ls\\n"}}
    """
    a = first_boot(device, config if given_by == "the seed" else "users: []")
    if given_by == "apply":
        assert a.apply(config).errors == []
    remove_account(a, "gone")
    replace_in(a, KEYS, KEY, NEXT_KEY)
    replace_in(a, "/home/shut/.ssh/authorized_keys", KEY, f"restrict {KEY}")
    replace_in(a, SUDO, "shut ALL=(ALL) ALL", "shut ALL=/bin/true")
    replace_in(a, "/etc/sudoers.d/b", "gone ALL=(ALL) ALL\n")
    a.path("/etc/sudoers.d/a").unlink()
    replace_in(a, "/etc/group", ":shut\n", ":\n")
    replace_in(a, "/etc/passwd", f"shut:{fields(a, 'passwd', 'shut')[6]}\n", "shut:/bin/false\n")
    shadow = fields(a, "shadow", "shut")
    replace_in(a, "/etc/shadow", ":".join(shadow), ":".join([*shadow[:7], "1", ""]))
    keep(a)

    for name in "bc":
        result = device.boot(slot := device.flash(name))

        assert result.problems == []
        assert any("by hand" in text and "account gone" in text for text in result.notices)
        assert "gone" not in slot.read("/etc/passwd") + slot.read(SUDO)
        assert not slot.path("/home/gone").exists()
        assert slot.read(KEYS).split() == NEXT_KEY.split()
        assert slot.read("/home/shut/.ssh/authorized_keys") == f"restrict {KEY}\n"
        assert "owner ALL=(ALL) ALL\n" in slot.read(SUDO)
        assert slot.read(SUDO).endswith("for shut\nshut ALL=/bin/true\n")
        assert slot.read("/etc/sudoers.d/a") is None
        assert slot.read("/etc/sudoers.d/b") == "shut ALL=/bin/ls\n"
        assert "adm" not in groups_of(slot, "shut")
        assert fields(slot, "passwd", "shut")[6] == "/bin/false"
        assert fields(slot, "shadow", "shut")[7] == "1"

    assert slot.apply(f"users: [{{name: gone, {rest}}}]").errors == []
    assert KEY in update(device, device.flash("d")).read("/home/gone/.ssh/authorized_keys")


def test_a_removed_account_that_the_next_image_has_gets_no_login(device):
    add_account(a := device.flash("a"), "pi", 1000)
    device.seed(f"users: [{{name: pi, sudo: 'ALL=(ALL) ALL', ssh_authorized_keys: [{KEY}]}}]")
    device.boot()
    a.path("/home/pi").mkdir()
    remove_account(a, "pi")
    device.boot()
    add_account(b := device.flash("b"), "pi", 1000)
    replace_in(b, "/etc/shadow", "pi:*", "pi:$6$stock$hash")

    update(device, b)

    assert fields(b, "shadow", "pi")[1] == "*"
    assert (b.read("/var/lib/pi/.ssh/authorized_keys"), b.read(SUDO)) == (None, None)


@pytest.mark.parametrize("edit", ["removed", "expired", "no key", "other rules"])
def test_an_edit_that_would_lock_the_owner_out_is_undone_and_named(device, edit):
    a = first_boot(device, OWNER)
    if edit == "other rules":
        a.path(SUDO).rename(a.path("/etc/sudoers.d/mine"))
    else:
        add_account(a, "mine", 1500)
        a.add("/var/lib/mine/.ssh/authorized_keys", NEXT_KEY)
    if edit == "removed":
        remove_account(a, "owner")
    elif edit == "no key":
        a.path(KEYS).unlink()
    elif edit == "expired":
        shadow = fields(a, "shadow", "owner")
        replace_in(a, "/etc/shadow", ":".join(shadow), ":".join([*shadow[:7], "1", ""]))
    keep(a)

    (warning,) = device.boot(b := device.flash("b")).problems

    assert "so these are back: " in warning
    assert (KEY in b.read(KEYS), "owner ALL" in b.read(SUDO)) == (True, True)
    assert fields(b, "shadow", "owner")[7] == ""


@pytest.mark.parametrize("keys", ["[]", f"[{KEY}]"])
def test_an_owner_with_only_a_password_is_reason_enough_to_keep_a_removal(device, keys):
    owner = f"plain_text_passwd: x, lock_passwd: false, ssh_authorized_keys: {keys}"
    gone = f"{{name: gone, ssh_authorized_keys: [{KEY}]}}"
    a = first_boot(device, f"users: [{{name: owner, {owner}}}, {gone}]")
    remove_account(a, "gone")
    a.path(KEYS).unlink(missing_ok=True)
    device.boot()

    assert "gone" not in update(device).read("/etc/passwd")


def test_an_error_of_every_boot_does_not_fail_the_update(device):
    enable(a := device.flash("a"))
    device.seed(OWNER)
    a.add("/data/seed/network-config", "version: 2\nethernets: {e0: {addresses: [192.0.2.777/24]}}")
    errors = device.boot().errors
    enable(b := device.flash("b"))

    result = device.boot(b)

    assert errors
    assert (result.errors, result.warnings) == ([], errors)


@pytest.mark.parametrize("case", ["another key file", "a pipe", "a link", "a lost home"])
def test_what_only_looks_like_an_edit_revokes_nothing(device, case):
    a = first_boot(device, f"users: [{{name: owner, groups: ['4'], ssh_authorized_keys: [{KEY}]}}]")
    if case == "another key file":
        a.add("/etc/ssh/sshd_config", "AuthorizedKeysFile /etc/keys/%u .ssh/authorized_keys\n")
    elif case == "a lost home":
        shutil.rmtree(a.path("/home/owner"))
    else:
        a.path(KEYS).unlink()
        os.mkfifo(a.path(KEYS)) if case == "a pipe" else a.path(KEYS).symlink_to("/etc/shadow")
        os.chown(a.path(KEYS), *a.owner("/home/owner"), follow_symlinks=False)
    keep(a)

    b = update(device)

    assert (KEY in b.read(KEYS), "adm" in groups_of(b, "owner")) == (True, True)


def test_keys_in_a_written_file_are_no_edit(device):
    written = f"write_files: [{{path: {KEYS}, owner: owner, content: {NEXT_KEY}}}]"
    a = first_boot(device, OWNER + written)

    result = device.boot(b := device.flash("b"))

    assert (result.problems, b.read(KEYS)) == ([], a.read(KEYS))
    assert not any("by hand" in text for text in result.notices)


def test_what_single_was_given_comes_too(device):
    a = first_boot(device, OWNER)
    a.add("/f", "#cloud-config\nhostname: no\nwrite_files: [{path: /etc/single, content: x}]")
    assert a.cli("single", "--name", "write_files", "--file", str(a.path("/f"))).code == 0

    b = update(device)

    assert (b.read("/etc/single"), b.read("/etc/hostname")) == ("x", a.read("/etc/hostname"))


def test_a_rollback_names_the_logins_that_it_brings_back(device):
    a = first_boot(device, OWNER + "chpasswd: {users: [{name: owner, type: RANDOM}]}")
    b = update(device)
    replace_in(b, KEYS, KEY, NEXT_KEY)
    replace_in(b, "/etc/shadow", fields(b, "shadow", "owner")[1], "$6$new$hash")
    keep(b)

    (warning,) = device.boot(a).warnings

    assert f"owner's key ...{KEY.split()[1][-20:]}, owner's password;" in warning
    assert a.read(KEYS).split() == KEY.split()
    result = device.boot()
    assert (result.problems, len(result.notices)) == ([], 1)
    assert "a rollback has brought back: owner's key" in result.notices[0]
    assert "owner's key" in device.boot(c := device.flash("c")).warnings[0]
    assert (device.boot().notices, KEY in c.read(KEYS)) == ([], True)


def test_a_restored_etc_cloud_is_no_new_root(device):
    a = device.flash("a")
    shutil.copytree(a.path("/etc/cloud"), device.folder / "backup")
    device.seed(OWNER + FILES)
    device.boot()
    a.add("/etc/app.conf", "edited")
    shutil.rmtree(a.path("/etc/cloud"))
    (device.folder / "backup").rename(a.path("/etc/cloud"))

    assert (is_new(device.boot()), a.read("/etc/app.conf")) == (False, "edited")


def test_an_update_that_carries_etc_cloud_over_is_a_new_root(device):
    device.shared = ("data", "etc/cloud")
    first_boot(device)

    assert KEY in update(device).read(KEYS)


def test_host_keys_are_private_in_the_state_and_go_with_clean(device):
    a = device.flash("a")
    test_dropbear.install(a)
    a.add("/usr/sbin/sshd", "", 0o755)
    device.seed(OWNER)
    device.boot()
    test_dropbear.install(b := device.flash("b"))
    b.add("/usr/sbin/sshd", "", 0o755)
    b.add("/etc/dropbear/dropbear_rsa_host_key", "baked")

    update(device, b)

    assert test_dropbear.public_keys(b) == test_dropbear.public_keys(a)
    assert (b.read(HOST_KEY), b.mode(HOST_KEY)) == (a.read(HOST_KEY), 0o600)
    secret = b.path(HOST_KEY).read_bytes().hex()

    def holders():
        files = filter(os.path.isfile, b.path("/data").rglob("*"))
        return [path.stat().st_mode & 0o777 for path in files if secret in path.read_text()]

    assert holders() == [0o600]
    assert b.cli("clean").code == 0
    assert (holders(), b.read(roots.MARKER), b.read(roots.LOGINS)) == ([], None, None)


def test_a_state_on_the_root_holds_no_copy_of_a_secret(image):
    image.boot(OWNER)
    image.apply("password: secret")

    names = {path.name for path in image.path("/var/lib/cloud").rglob("*")}
    assert not names & {"kept.json", roots.APPLIED_FILES}


def test_losing_only_the_marker_undoes_no_edit(image):
    image.boot(OWNER + FILES)
    image.add("/etc/app.conf", "edited")
    image.path(roots.MARKER).unlink()

    assert not is_new(image.boot())
    assert image.read("/etc/app.conf") == "edited"


def test_what_survived_is_left_as_the_owner_edited_it(device):
    device.shared = ("data", "home")
    a = first_boot(
        device,
        f"""{OWNER}write_files:
          - {{path: /data/edited, content: seed}}
          - {{path: /data/removed, content: seed}}
          - {{path: /data/log, content: "line\\n", append: true}}
          - {{path: /home/owner/.vimrc, content: seed, owner: owner}}
          - {{path: /etc/motd, content: seed}}
        """,
    )
    edited = ("/data/edited", "/data/log", "/home/owner/.vimrc", "/home/owner/.profile", KEYS)
    for path in edited:
        a.path(path).write_text("mine\n")
    a.path("/data/removed").unlink()
    (b := device.flash("b")).add("/etc/motd", "the image's")

    update(device, b)

    assert {b.read(path) for path in edited} == {"mine\n"}
    assert (b.read("/data/removed"), b.read("/etc/motd")) == (None, "seed")


def test_what_an_update_moves_to_the_data_partition_is_written_there(device):
    first_boot(device, f"{OWNER}write_files: [{{path: /etc/app/conf, content: seed}}]\n")
    b = device.flash("b")
    device.switch(b)
    b.path("/home").rmdir()
    for link, folder in (("/home", "/data/home"), ("/etc/app", "/data/app")):
        b.path(folder).mkdir()
        b.path(link).symlink_to(os.path.relpath(folder, os.path.dirname(link)))

    update(device, b)
    assert (b.read("/data/app/conf"), KEY in b.read(f"/data{KEYS}")) == ("seed", True)

    shutil.rmtree(b.path("/data/home/owner"))
    b.add("/data/app/conf", "mine")
    (c := device.flash("c")).path("/home").rmdir()
    c.path("/home").symlink_to("data/home")
    c.path("/etc/app").symlink_to("../data/app")
    update(device, c)
    assert (c.read("/data/app/conf"), KEY in c.read(KEYS)) == ("mine", True)


def test_the_config_from_the_kernels_url_comes_too(device, serve, monkeypatch):
    web = serve({"/c": f"#cloud-config\n{OWNER}"})
    monkeypatch.setenv("DEBUG_PROC_CMDLINE", f"cloud-config-url={web.url}/c")
    first_boot(device, "")

    assert (KEY in update(device).read(KEYS), web.paths) == (True, ["/c"])


def test_a_fetched_file_needs_its_server_no_more(device, serve):
    web = serve({"/blob": "fetched"})
    first_boot(device, f"write_files: [{{path: /etc/blob, source: {{uri: '{web.url}/blob'}}}}]")

    assert (update(device).read("/etc/blob"), web.paths) == ("fetched", ["/blob"])


def test_what_apply_added_comes_too_and_reaches_the_old_slot(device):
    a = first_boot(device)
    a.apply(f"""
        hostname: gw2
        users: [{{name: extra, groups: [adm], ssh_authorized_keys: [{NEXT_KEY}]}}]
        chpasswd: {{users: [{{name: extra, type: RANDOM}}]}}
        write_files: [{{path: /etc/app.conf, content: applied}}]
    """)
    b = update(device)

    assert fields(b, "passwd", "extra") == fields(a, "passwd", "extra")
    assert fields(b, "shadow", "extra") == fields(a, "shadow", "extra")
    assert "adm" in groups_of(b, "extra")
    assert NEXT_KEY in b.read("/home/extra/.ssh/authorized_keys")
    assert (b.read("/etc/app.conf"), b.read("/etc/hostname")) == ("applied", "gw2\n")
    assert_quiet(device, b)

    b.apply("write_files: [{path: /etc/later, content: x}]")
    a.add("/etc/app.conf", "edited")
    assert device.boot(a).problems == []
    assert (a.read("/etc/later"), a.read("/etc/app.conf")) == ("x", "edited")
    assert NEXT_KEY in a.read("/home/extra/.ssh/authorized_keys")
    assert_quiet(device, a)


def test_a_failure_is_an_error_until_it_is_mended(device):
    a = first_boot(device)
    b = device.flash("b")
    b.path("/etc/app.conf").mkdir()

    for _ in range(4):
        assert "/etc/app.conf" in device.boot(b).errors[0]
    assert KEY in b.read(KEYS)
    assert_quiet(device, a)

    b.path("/etc/app.conf").rmdir()
    device.boot(b)
    assert b.cli("single", "--name", "write_files").code == 0
    assert device.boot().problems == []
    assert_quiet(device, b)


def test_an_old_mistake_does_not_fail_the_update(device):
    a = device.flash("a")
    device.seed(f"{OWNER}timezone: Mars/Base\nwrite_files: [{{content: x}}, {{content: y}}]\n")
    assert len(device.boot().errors) == 3
    assert a.apply("users: [extra]\nlocale: [1, 2]\nwrite_files: [{path: /etc}]").errors

    for name in "bc":
        result = device.boot(slot := device.flash(name))
        assert (result.errors, is_new(result)) == ([], True)
        assert any("Mars/Base" in text for text in result.warnings)
        assert fields(slot, "passwd", "extra")
        assert not is_new(device.boot())


@pytest.mark.parametrize("how", ["new id", "clean", "reset", "clean, then the old slot"])
def test_a_rollback_brings_back_no_earlier_owner(device, how):
    both = f"users: [default, {{name: owner, sudo: 'ALL=(ALL) ALL', ssh_authorized_keys: [{KEY}]}}]"
    a = first_boot(device, f"{both}\npassword: old\nssh_authorized_keys: [{KEY}]\n")
    by_hand = KEY.replace("k8znA", "k8znC")
    a.path("/home/debian/.ssh/authorized_keys").write_text(f"{KEY}\n{by_hand}\n")
    b = update(device)
    if how != "new id":
        assert b.cli(*(["reset", "--yes"] if how == "reset" else ["clean"])).code == 0
    if how == "reset":
        assert ("owner" in b.read("/etc/passwd"), b.read(HOST_KEY)) == (False, None)
    device.seed(f"ssh_authorized_keys: [{NEXT_KEY}]\n", "dev-2" if how == "new id" else "dev-1")
    if "old slot" not in how:
        device.boot()

    result = device.boot(a)

    assert result.problems == []
    assert a.read("/home/debian/.ssh/authorized_keys").split() == NEXT_KEY.split()
    assert (a.read(KEYS), "owner" in a.read(SUDO)) == (None, False)
    assert not is_password(a, "debian", "old")
    assert KEY.split()[1] not in a.read("/root/.ssh/authorized_keys")
    assert a.read(HOST_KEY) == b.read(HOST_KEY) or "old slot" in how
    assert_quiet(device, a)


def test_a_rollback_follows_a_seed_that_was_edited_meanwhile(device):
    a = device.flash("a")
    b = device.flash("b")
    for slot in (a, b):
        slot.configure("tiny_ci: {reapply: true}")
    device.seed(OWNER + FILES)
    device.boot()
    a.add("/etc/app.conf", "edited")
    update(device, b)
    device.seed(OWNER.replace(KEY, NEXT_KEY) + FILES)
    device.boot()

    assert device.boot(a).problems == []

    assert (a.read(KEYS).split(), a.read("/etc/app.conf")) == (NEXT_KEY.split(), "edited")


def test_a_wiped_state_with_no_seed_locks_nobody_out(device):
    a = first_boot(device)
    shutil.rmtree(a.path("/data/cloud"))
    device.seed("")

    device.boot()

    assert KEY in a.read(KEYS)


def as_release_left_it(device, release):
    """A fresh root, with that release's state and seed on the data partition."""
    slot = device.flash("a")
    old_root = device.folder / "old"
    stored.unpack(f"{release}-finished", lambda path: old_root / path[1:])
    slot.path("/data").mkdir()
    (old_root / "var/lib/cloud").rename(slot.path("/data/cloud"))
    slot.path("/data/cloud/instance").unlink()
    slot.path("/data/cloud/instance").symlink_to("/data/cloud/instances/i-stored")
    slot.configure("datasource: {NoCloud: {seedfrom: null}}", "60-own-seed.cfg")
    slot.add("/usr/share/zoneinfo/Asia/Tokyo", b"TZif")
    enable(slot)
    return slot


@pytest.mark.parametrize("release", ["1.0.0", "1.1.0"])
@pytest.mark.needs("ssh-keygen")
def test_the_first_update_may_be_the_one_that_brings_this_release(device, release):
    slot = as_release_left_it(device, release)
    slot.add("/home/ops/diary")
    os.chown(slot.path("/home/ops"), 1234, 1235)
    slot.add(HOST_KEY, "baked into the image")

    result = device.boot()

    assert (result.errors, is_new(result)) == ([], True)
    assert fields(slot, "passwd", "ops")[2:4] == ["1234", "1235"]
    assert slot.read("/etc/hostname") == "web1\n"
    assert "PRIVATE KEY" in slot.read(HOST_KEY)
    assert "runcmd" not in result.states


@pytest.mark.needs("ssh-keygen")
def test_a_root_that_an_earlier_release_set_up_is_not_new(device):
    a = first_boot(device)
    ledger = a.path("/data/cloud/instances/dev-1/ledger.jsonl")
    lines = ledger.read_text().splitlines(keepends=True)
    ledger.write_text("".join(line for line in lines if '"root"' not in line))
    for path in (roots.MARKER, roots.LOGINS, KEYS, SUDO, "/etc/app.conf"):
        a.path(path).unlink()
    a.add("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\n")

    result = device.boot()

    assert (result.problems, is_new(result)) == ([], False)
    assert (a.read("/etc/app.conf"), "owner" in a.read("/etc/passwd")) == (None, False)
    assert update(device).read("/etc/app.conf") == "from the seed"


def stopped_boot(slot, number):
    shutil.rmtree(slot.path("/run"), ignore_errors=True)
    return run_stopped(number, lambda: [slot.cli(*stage) for stage in STAGES])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("then", ["the same slot", "a rollback"])
@pytest.mark.sweep
def test_a_new_root_stopped_at_any_point_is_finished_or_left(device, then):
    a = first_boot(device, f"{OWNER}{FILES}chpasswd: {{users: [{{name: owner, type: RANDOM}}]}}\n")
    a.apply("write_files: [{path: /etc/applied, content: x}]")
    a.add("/etc/app.conf", "edited")
    device.switch(device.flash("b"))
    same = (KEYS, SUDO, HOST_KEY, "/etc/shadow", "/etc/hosts", "/etc/hostname", "/etc/applied")

    for number in itertools.count(then == "a rollback", 4):
        cut = device.copy("cut")
        if not stopped_boot(cut.slot, number):
            break
        if then == "a rollback":
            assert_quiet(cut, a)
            shutil.rmtree(a.path("/data"))
        else:
            assert cut.boot().problems == [], number
            assert list(map(cut.slot.read, same)) == list(map(a.read, same)), number
            assert cut.slot.read("/etc/app.conf") == "from the seed"
    assert number > 50


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.sweep
def test_a_first_boot_that_is_stopped_is_no_new_root(device):
    device.flash("a")
    device.seed(OWNER)
    for number in itertools.count(0, 7):
        cut = device.copy("cut")
        if not stopped_boot(cut.slot, number):
            break
        result = cut.boot()
        assert (result.problems, is_new(result)) == ([], False), number
    assert number > 30
