"""`apply --root` as image builders run it: with no privilege, and reproducibly."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import time

import pytest

from tests.support import builders
from tests.support.accounts import HASHES, fields, groups_of, is_password
from tests.support.image import KEY, PROJECT, Image, needs_root
from tiny_ci.host import Host
from tiny_ci.state.lock import HOLDER, RunLock

pytestmark = needs_root
EPOCH = 1700000000
CONFIG = f"""#cloud-config
hostname: board
manage_etc_hosts: true
groups: {{staff: [root]}}
users:
- default
- name: ann
  groups: [4, docker]
  sudo: ALL=(ALL) ALL
  plain_text_passwd: "two: words"
  lock_passwd: false
  ssh_authorized_keys: [{KEY}]
- {{name: daemon, system: true, expiredate: 2030-01-02}}
- {{name: bob, uid: 1500, gecos: Bob, primary_group: users, inactive: 5, shell: /bin/ash}}
- {{name: clash, uid: 27, homedir: /srv/clash, hashed_passwd: '{HASHES[0]}'}}
- {{name: plain, no_user_group: true, no_create_home: true}}
ssh_pwauth: false
ssh_deletekeys: true
ssh_genkeytypes: [ed25519]
write_files:
- {{path: /home/ann/notes, content: a, owner: "ann:staff", permissions: "0640"}}
- {{path: /etc/issue, content: b, backup: true}}
- {{path: /etc/motd, content: c, append: true}}
packages: [less]
runcmd: [date]
"""
ACCOUNT_FILES = ("passwd", "shadow", "group", "gshadow", "subuid", "subgid")
APPLY = "import sys, tests.support.guard, tiny_ci.cli; sys.exit(tiny_ci.cli.main())"
# Each builder has to pack the tree before its made-up owners are forgotten.
SCRIPT = '"$@" >&2; code=$?; tar --sort=name --numeric-owner -cC "$ROOT" .; exit $code'


def prepare(image):
    image.add("/etc/issue", "a")
    image.add("/etc/subuid", "old:100000:65536\n")
    image.add("/etc/subgid")
    image.add("/etc/default/useradd", "SHELL=/bin/dash\n")
    more = "UID_MIN 2000\nSYS_UID_MAX 499\nSYS_GID_MAX 499\nPASS_MAX_DAYS 90\n"
    image.add("/etc/login.defs", image.read("/etc/login.defs").replace("UID_MIN 1000\n", more))
    return image


def build(image, wrapper, config=CONFIG, umask=0o022, **env):
    """Apply as an ordinary user. Gives the result, whose output is a tarball of the tree."""
    home = image.root.parent
    (home / "user-data").write_text(config)
    subprocess.run(["chown", "-hR", f"{builders.BUILDER}:{builders.BUILDER}", home], check=True)
    subprocess.run(["find", image.root, "-exec", "touch", "-hd@1000", "{}", "+"], check=True)
    env = {**os.environ, "ROOT": image.root, **env}
    script = SCRIPT
    if wrapper == "pseudo":
        env.update(PSEUDO_PREFIX="/usr", PSEUDO_LOCALSTATEDIR=home / "pseudo")
        script = f'chown -hR 0:0 "$ROOT"; {script}'
    apply = [sys.executable, "-Bc", APPLY, "apply", home / "user-data", "--root", image.root]
    argv = [*builders.AS_BUILDER, builders.program(wrapper), "sh", "-c", script, "sh", *apply]
    return subprocess.run(argv, cwd=PROJECT, env=env, umask=umask, capture_output=True)


def members(done):
    assert done.returncode == 0, done.stderr.decode()
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as tarball:
        return {member.name[1:]: member for member in tarball}


def accounts(image):
    """All but the salted hash."""
    text = "".join(image.read(f"/etc/{name}") for name in ACCOUNT_FILES)
    return text.replace(fields(image, "shadow", "ann")[1], "HASH").splitlines()


@pytest.mark.parametrize("wrapper", ["fakeroot", "pseudo"])
def test_an_ordinary_user_makes_the_accounts_that_useradd_makes(image, tmp_path, capfd, wrapper):
    by_useradd = prepare(Image(tmp_path / "other", capfd))
    assert by_useradd.apply(CONFIG).errors == []
    homes = [path for top in ("home", "srv") for path in by_useradd.path(top).rglob("*")]
    wanted = {
        f"/{path.relative_to(by_useradd.root)}": (info.st_uid, info.st_gid, info.st_mode & 0o7777)
        for path, info in zip(homes, map(os.lstat, homes))
    }

    found = members(build(prepare(image), wrapper))

    assert accounts(image) == accounts(by_useradd)
    assert {path: (found[path].uid, found[path].gid, found[path].mode) for path in wanted} == wanted
    assert wanted["/home/ann/.ssh/authorized_keys"][::2] == (2000, 0o600)
    assert (found["/etc/shadow"].uid, found["/etc/shadow"].mode) == (0, 0o600)
    for checker in (["pwck", "-qr"], ["grpck", "-r"]):
        assert subprocess.run([*checker, "-R", image.root]).returncode == 0
    assert is_password(image, "ann", "two: words")
    assert fields(image, "shadow", "daemon")[7] == "21916"


@pytest.mark.parametrize(
    ("path", "more"),
    [
        ("/etc/passwd", "+::::::\n"),
        ("/etc/group", "+:::\n"),
        ("/etc/login.defs", "UID_MIN 0x7d0\nGID_MIN 05670\n"),
        ("/etc/default/useradd", "SKEL=/etc/other\n"),
    ],
)
def test_a_trees_own_settings_count_as_for_useradd(tmp_path, capfd, monkeypatch, path, more):
    def made(place):
        image = prepare(Image(tmp_path / place, capfd))
        image.add("/etc/other/notes")
        image.add(path, image.read(path) + more)
        edited = image.read("/etc/gshadow").replace("sudo:*::", "sudo:*::root")
        image.add("/etc/gshadow", edited.replace("sudo:!::", "sudo:!::root"))
        assert image.apply("users: [{name: ann, groups: [sudo]}]").errors == []
        assert fields(image, "gshadow", "sudo")[3] == "root,ann"
        files = [image.read(f"/etc/{name}") for name in ACCOUNT_FILES]
        return files, sorted(os.listdir(image.path("/home/ann")))

    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)
    by_useradd = made("a")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", str(int(time.time())))

    assert made("b") == by_useradd


def test_default_groups_and_given_subordinate_ids_count_as_for_a_recent_useradd(image, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", str(EPOCH))
    image.add("/etc/default/useradd", "GROUPS=adm,absent\n")
    image.add("/etc/subuid", "ann:5:10\n")

    assert image.apply("users: [ann, {name: bob, groups: [sudo]}]").errors == []

    assert (groups_of(image, "ann"), groups_of(image, "bob")) == ({"adm"}, {"sudo"})
    assert image.read("/etc/subuid") == "ann:5:10\nbob:100000:65536\n"


@pytest.mark.parametrize(
    "key",
    ["uid: -5", "uid: 4294967295", "inactive: -3", "inactive: -12", "expiredate: 1969-01-01"],
)
@pytest.mark.parametrize("name", ["ann", "root"])
def test_a_number_that_would_spoil_an_accounts_line_is_refused(image, monkeypatch, name, key):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", str(EPOCH))

    (error,) = image.apply(f"users: [{{name: {name}, {key}}}]").errors

    assert key.partition(":")[0] in error
    assert subprocess.run(["pwck", "-qr", "-R", image.root]).returncode == 0


def test_root_under_pseudo_makes_accounts_too(image, tmp_path):
    (tmp_path / "user-data").write_text("#cloud-config\nusers: [{name: ann, groups: [only-here]}]")
    env = {**os.environ, "PSEUDO_PREFIX": "/usr", "PSEUDO_LOCALSTATEDIR": tmp_path / "pseudo"}
    apply = [sys.executable, "-Bc", APPLY, "apply", tmp_path / "user-data", "--root", image.root]

    subprocess.run([builders.program("pseudo"), *apply], cwd=PROJECT, env=env, check=True)

    assert groups_of(image, "ann") == {"only-here"}


def test_a_user_namespace_that_has_no_uid_for_a_home_fails_the_run(image, tmp_path):
    (tmp_path / "user-data").write_text("#cloud-config\nusers: [ann]")
    apply = [sys.executable, "-Bc", APPLY, "apply", tmp_path / "user-data", "--root", image.root]

    done = subprocess.run(["unshare", "-r", *apply], cwd=PROJECT, capture_output=True, text=True)

    assert (done.returncode, "cannot give /home/ann to uid 1000" in done.stderr) == (1, True)


def test_no_link_leads_the_accounts_out_of_the_tree(image, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    inside = image.path(str(outside))
    inside.mkdir(parents=True)
    shutil.copy(image.path("/etc/passwd"), outside)
    for path in map(image.path, ("/etc/passwd", "/home")):
        path.rename(inside / path.name)
        path.symlink_to(outside / path.name)

    found = members(build(image, "fakeroot", "#cloud-config\nusers: [ann]"))

    assert found[f"{outside}/home/ann"].uid == 1000
    assert (os.listdir(outside), "ann" in (outside / "passwd").read_text()) == (["passwd"], False)


@pytest.mark.parametrize(
    "config", ["users: [ann]", "groups: [staff]", "write_files: [{path: /a, owner: '7:7'}]"]
)
def test_work_that_needs_root_fails_the_run_and_the_rest_is_done(image, config):
    done = build(image, "env", f"#cloud-config\nhostname: board\n{config}")

    assert (done.returncode, image.read("/etc/hostname")) == (1, "board\n")
    assert b"needs root; run it as root, or with --root under fakeroot" in done.stderr


def test_work_that_no_tree_can_do_does_not_fail_the_run(image):
    done = build(image, "env", "#cloud-config\nwrite_files: [{path: /a}]\nruncmd: [date]")

    assert "/a" in members(done)


def test_a_service_that_also_has_a_sysv_script_is_enabled(image):
    unit = "[Service]\nExecStart=/usr/sbin/chronyd\n[Install]\nWantedBy=multi-user.target\n"
    image.add("/usr/lib/systemd/system/chrony.service", unit)
    for path in ("/etc/init.d/chrony", "/usr/sbin/chronyd"):
        image.add(path, "", 0o755)

    found = members(build(image, "fakeroot", "#cloud-config\nntp: {ntp_client: chrony}"))

    assert "/etc/systemd/system/multi-user.target.wants/chrony.service" in found


def test_two_builds_are_the_same_tarball(tmp_path, capfd):
    builds = []
    for place, umask, zone in (("a", 0o022, "UTC"), ("longer", 0o077, "JST-9")):
        image = prepare(Image(tmp_path / place / "root", capfd))
        env = {"SOURCE_DATE_EPOCH": str(EPOCH), "TZ": zone, "PYTHONHASHSEED": str(umask)}
        builds.append(build(image, "fakeroot", umask=umask, **env))

    found = members(builds[0])

    assert builds[0].stdout == builds[1].stdout
    assert {member.mtime for member in found.values()} == {1000, EPOCH}
    assert found["/etc/login.defs"].mtime == 1000
    assert "/etc/issue.20231114T221320Z" in found
    assert [
        path for path in found if path.startswith(("/run", "/var/log")) or "_key." in path
    ] == []
    assert fields(image, "shadow", "ann")[2] == "19675"
    assert is_password(image, "ann", "two: words")


def test_other_commands_obey_the_date_too(image, monkeypatch):
    image.add("/etc/machine-id", "id")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", str(EPOCH))

    assert image.cli("clean", "--all").code == 0

    assert image.path("/etc/machine-id").stat().st_mtime == EPOCH
    assert not image.path("/run").exists()


def test_a_salt_is_shared_by_no_other_user_password_or_build(tmp_path, capfd, monkeypatch):
    config = "users: [a, b]\nchpasswd: {expire: false, list: ['a:one', 'b:one']}\n"
    builds = [(EPOCH, config), (EPOCH + 1, config), (EPOCH, f"{config}hostname: other")]
    builds += [(EPOCH, config.replace("one", "two"))]
    salts = set()

    for number, (epoch, text) in enumerate(builds):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(epoch))
        image = Image(tmp_path / str(number), capfd)
        assert image.apply(text).errors == []
        salts.update(fields(image, "shadow", name)[1].split("$")[2] for name in "ab")

    assert len(salts) == 8
    assert image.apply(text).changes == []


@pytest.mark.parametrize(
    ("user", "said"),
    [
        ("uid: 0", "uid 0 is in use"),
        ("groups: [daemon], create_groups: false", "there is no group 'daemon'"),
        ("primary_group: 1", "there is no group '1'"),
        ("expiredate: soon", "expiredate is no date"),
    ],
)
def test_a_user_that_useradd_would_refuse_fails_alone(image, monkeypatch, user, said):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")

    errors = image.apply(f"users: [{{name: a, {user}}}, b]").errors

    assert [said in error for error in errors] == [True]
    assert (fields(image, "passwd", "a"), fields(image, "group", "a")) == (None, None)
    assert fields(image, "shadow", "b")[2] == "1"  # day 0 would expire the password


def test_a_date_that_is_no_number_changes_nothing(image, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "today")
    before = image.snapshot(ignore=())

    result = image.cli("install")

    assert result.err == "tiny-ci: SOURCE_DATE_EPOCH is 'today'; give it the seconds since 1970\n"
    assert (result.code, image.snapshot(ignore=())) == (1, before)


def test_what_was_in_the_trees_run_stays(image):
    image.add("/run/lock/a")

    image.apply("hostname: board")

    assert os.listdir(image.path("/run")) == ["lock"]


def test_a_run_that_waited_takes_a_new_lock_when_the_old_one_is_tidied_away(image, tmp_path):
    (tmp_path / "user-data").write_text("#cloud-config\nhostname: board")
    argv = [sys.executable, "-c", APPLY, "apply", tmp_path / "user-data", "--root", image.root]
    with RunLock(Host(str(image.root))):
        image.add(HOLDER, "")  # or the run would count as a command of this one
        waiting = subprocess.Popen(argv, cwd=PROJECT, stderr=subprocess.PIPE, text=True)
        assert waiting.stderr.readline() == "tiny-ci: waiting for another run\n"

    assert (waiting.communicate()[1], waiting.returncode) == ("", 0)
    assert (image.read("/etc/hostname"), image.path("/run").exists()) == ("board\n", False)
