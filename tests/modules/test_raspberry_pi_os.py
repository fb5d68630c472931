"""The placeholder account, the wizard and `enable_ssh`, on a tree like Raspberry Pi OS's."""

import itertools
import shutil
import subprocess

import pytest
import yaml

from tests.support import raspberry_pi as pi
from tests.support.accounts import fields, groups_of
from tests.support.image import KEY, STAGES, Image, needs_root
from tests.support.resetting import picture, reset
from tests.support.slots import Device
from tests.support.stopper import run_stopped

pytestmark = [needs_root, pytest.mark.needs("systemctl")]

UNITS, WANTS = "/usr/lib/systemd/system", "/etc/systemd/system/multi-user.target.wants"
GETTY = "/etc/systemd/system/getty@tty1.service.d/autologin.conf"
LIGHTDM = "/etc/lightdm/lightdm.conf"
ALICE = f"user: {{name: alice, ssh_authorized_keys: [{KEY}]}}\n"
BOB = ALICE.replace("alice", "bob")
PLACEHOLDER = ["pi", "x", "1000", "1000", "", "/home/pi", "/usr/sbin/nologin"]


def append(image, path, text):
    image.add(path, image.read(path) + text, image.mode(path))


def edit(image, path, old, new):
    assert old in image.read(path)
    image.add(path, image.read(path).replace(old, new), image.mode(path))


def add_unit(image, name, target="multi-user.target"):
    image.add(f"{UNITS}/{name}", f"[Install]\nWantedBy={target}\n")


def as_shipped(image):
    image.path("/etc/cloud/cloud.cfg.d/00-test.cfg").unlink()
    for path, text in {**pi.FILES, "/etc/cloud/cloud.cfg": pi.CLOUD_CFG}.items():
        image.add(path, text)
    image.configure("network: {config: disabled}", "10-test.cfg")
    append(image, "/etc/passwd", ":".join(PLACEHOLDER) + "\n")
    append(image, "/etc/shadow", "pi:!:20000:0:99999:7:::\n")
    append(image, "/etc/group", "pi:x:1000:\ngpio:x:990:pi\n")
    append(image, "/etc/gshadow", "pi:!::\ngpio:!::pi\n")
    for path in ("/etc/subuid", "/etc/subgid"):
        image.add(path, "pi:100000:65536\n")
    image.add("/home/pi/Bookshelf/guide", "read me")
    subprocess.run(["chown", "-R", "1000:1000", image.path("/home/pi")], check=True)
    for path in ("/bin/bash", "/bin/sh", "/usr/share/zoneinfo/Asia/Tokyo"):
        image.add(path, "TZif", 0o755)
    add_unit(image, "ssh.service")
    add_unit(image, "userconfig.service")
    add_unit(image, "getty@.service", "getty.target")
    image.path(WANTS).mkdir(parents=True)
    image.path(f"{WANTS}/userconfig.service").symlink_to(f"{UNITS}/userconfig.service")
    return image


@pytest.fixture
def image(image):
    return as_shipped(image)


def with_desktop(image, autologin):
    user = "rpi-first-boot-wizard"
    append(image, "/etc/passwd", f"{user}:x:112:100::/home/{user}:/bin/bash\n")
    image.add(LIGHTDM, f"[Seat:*]\nautologin-user={user}\nautologin-session=labwc\n")
    image.add(GETTY, f"[Service]\nExecStart=\nExecStart=-/sbin/agetty --autologin {user} %I\n")
    image.add("/etc/xdg/autostart/piwiz.desktop", "[Desktop Entry]\n")
    image.add("/etc/sudoers.d/010_wiz-nopasswd", f"{user} ALL=(ALL) NOPASSWD: ALL\n", 0o440)
    if autologin:
        image.add("/var/lib/userconf-pi/autologin")


def card(image, text, instance="card-1"):
    image.add("/boot/firmware/user-data", f"#cloud-config\n{text}")
    image.add("/boot/firmware/meta-data", f"instance-id: {instance}\n")


def boot(image, text, instance="card-1"):
    card(image, text, instance)
    result = image.boot()
    assert result.problems == []
    return result


def enabled(image):
    return {path.name for path in image.path("/etc/systemd/system").glob("*.wants/*")}


def uid(image, name):
    return int(fields(image, "passwd", name)[2])


def everything(image):
    """Less tiny-ci's own state, the seed, the tools' backups and the dates of passwords."""
    found = {}
    for path in (p for top in ("/etc", "/home") for p in image.path(top).rglob("*")):
        if not path.is_dir() and not path.name.endswith(("-", ".lock", "root-id")):
            text = str(path.readlink()) if path.is_symlink() else path.read_text()
            found[str(path.relative_to(image.root))] = text, path.lstat()[0], path.lstat().st_uid
    return found


@pytest.mark.parametrize("shape", pi.SEEDS)
def test_each_of_imagers_seeds_gives_its_user_the_first_account(image, shape):
    seed = pi.SEEDS[shape]
    image.add("/etc/apt/sources.list.d/debian.sources", "Types: deb\n")

    result = boot(image, seed)

    assert fields(image, "passwd", "alice")[2:] == ["1000", "1000", "", "/home/alice", "/bin/bash"]
    assert fields(image, "passwd", "pi") is None
    assert (fields(image, "shadow", "alice")[1] == pi.HASH) == (pi.HASH in seed)
    assert (KEY in (image.read("/home/alice/.ssh/authorized_keys") or "")) == (KEY in seed)
    assert groups_of(image, "alice") >= {"sudo", "gpio", "spi", "i2c"}
    assert enabled(image) == {"getty@tty1.service", *["ssh.service"] * ("enable_ssh" in seed)}
    rules = "".join(path.read_text() for path in image.path("/etc/sudoers.d").iterdir())
    assert ("\nalice ALL=(ALL) NOPASSWD" in f"\n{rules}") == ("sudo: null" not in seed)
    assert image.read(pi.BANNER) is None
    assert [path.name for path in image.path("/etc/apt/sources.list.d").iterdir()] == [
        "debian.sources"
    ]
    assert image.read("/etc/apt/sources.list.d/debian.sources") == "Types: deb\n"
    assert (result.notices, image.cli("status").code) == ([], 0)


def test_all_that_was_the_placeholders_follows(image):
    image.add(LIGHTDM, "autologin-user=pi\n#autologin-user=pi\n")
    image.add(GETTY, "ExecStart=-/sbin/agetty --autologin pi --noclear %I\n")
    image.add("/var/lib/systemd/linger/pi")
    append(image, pi.NOPASSWD, "pihole ALL=(ALL) /bin/true\n")

    boot(image, ALICE + "write_files: [{path: /home/alice/note, content: x}]")

    assert image.read("/home/alice/Bookshelf/guide") == "read me"
    assert (image.read("/home/alice/note"), image.owner("/home/alice")) == ("x", (1000, 1000))
    assert not image.path("/home/pi").exists()
    assert fields(image, "group", "alice")[2] == "1000"
    assert image.read("/etc/subuid") == image.read("/etc/subgid") == "alice:100000:65536\n"
    assert image.read(pi.NOPASSWD) == "alice ALL=(ALL) NOPASSWD: ALL\npihole ALL=(ALL) /bin/true\n"
    assert image.read(LIGHTDM) == "autologin-user=alice\n#autologin-user=pi\n"
    assert "--autologin alice --noclear" in image.read(GETTY)
    assert image.read("/var/lib/systemd/linger/alice") == ""
    assert subprocess.run(["grpck", "-r", "-R", image.root]).returncode == 0
    assert image.apply(ALICE).changes == []


@pytest.mark.parametrize(
    ("seed", "first"),
    [
        (ALICE.replace("alice", "pi"), "pi"),
        (f"ssh_authorized_keys: [{KEY}]", "pi"),
        ("password: long-enough\nchpasswd: {expire: false}", "pi"),
        (f"users: [bob]\nssh_authorized_keys: [{KEY}]", "bob"),
        (f"users: [default, svc, {{name: bob, ssh_authorized_keys: [{KEY}]}}]", "bob"),
        (f"users: [{{name: b, ssh_authorized_keys: [{KEY}]}}, {{name: c, uid: 1000}}]", "c"),
        (f"users: [{{name: git, shell: /bin/false, passwd: '{pi.HASH}'}}]\n{BOB}", "bob"),
        (f"users: [{{name: x, uid: 1500, passwd: '{pi.HASH}'}}]\n{BOB}", "bob"),
        (ALICE.replace("alice", "gpio"), "gpio"),
    ],
)
def test_the_first_user_who_can_log_in_gets_it_with_a_shell(image, seed, first):
    boot(image, seed)

    assert (uid(image, first), fields(image, "passwd", first)[6]) == (1000, "/bin/bash")
    assert image.owner(f"/home/{first}")[0] == 1000
    assert fields(image, "group", "gpio")[2] == "990"
    assert "userconfig.service" not in enabled(image)


def test_a_stated_home_and_group_are_obeyed(image):
    result = boot(image, ALICE.replace("alice,", "alice, homedir: /srv/a, primary_group: users,"))

    assert fields(image, "passwd", "alice")[2:6] == ["1000", "100", "", "/srv/a"]
    assert (image.read("/srv/a/Bookshelf/guide"), result.notices) == ("read me", [])


@pytest.mark.parametrize("seed", ["", pi.COMMON, "users: [svc]", "enable_ssh: true"])
def test_a_seed_that_gives_no_login_leaves_the_placeholder_and_the_wizard(image, seed):
    boot(image, seed)

    assert fields(image, "passwd", "pi") == PLACEHOLDER
    assert "userconfig.service" in enabled(image)
    assert image.read(pi.BANNER)

    boot(image, ALICE.replace("alice,", "alice, sudo: null,"), "card-2")

    assert uid(image, "alice") == 1000
    assert "NOPASSWD" not in (image.read("/etc/sudoers.d/90-cloud-init-users") or "")


def test_the_wizard_stays_while_the_login_does_not_work(image):
    boot(image, f"user: {{name: alice, passwd: '{pi.HASH}', lock_passwd: true}}")

    assert "userconfig.service" in enabled(image)

    boot(image, BOB, "card-2")

    assert (uid(image, "alice"), uid(image, "bob")) == (1000, 1001)
    assert "userconfig.service" not in enabled(image)


OWNERS = {
    "a password": lambda i: edit(i, "/etc/shadow", "pi:!", f"pi:{pi.HASH}"),
    "a locked password": lambda i: edit(i, "/etc/shadow", "pi:!", f"pi:!{pi.HASH}"),
    "a key": lambda i: i.add("/home/pi/.ssh/authorized_keys", KEY),
    "a shell that was used": lambda i: (
        edit(i, "/etc/passwd", "/usr/sbin/nologin", "/bin/bash"),
        i.add("/home/pi/.bash_history", "ls\n"),
    ),
    "no wizard": lambda i: i.path(f"{WANTS}/userconfig.service").unlink(),
    "another distro": lambda i: (
        edit(i, "/etc/cloud/cloud.cfg", "raspberry-pi-os", "debian"),
        i.path("/etc/rpi-issue").unlink(),
    ),
    "an earlier instance": lambda i: boot(i, ALICE.replace("alice", "pi"), "card-0"),
}


@pytest.mark.parametrize("sign", OWNERS)
def test_an_owners_account_is_never_taken(image, sign):
    OWNERS[sign](image)
    before = fields(image, "passwd", "pi"), fields(image, "shadow", "pi")

    boot(image, ALICE)

    assert (fields(image, "passwd", "pi"), fields(image, "shadow", "pi")) == before
    assert (uid(image, "alice"), image.read("/home/pi/Bookshelf/guide")) == (1001, "read me")


def test_a_user_that_an_earlier_release_made_keeps_their_uid(image):
    append(image, "/etc/passwd", "alice:x:1001:100::/home/alice:/bin/bash\n")
    append(image, "/etc/shadow", "alice:*:20000:0:99999:7:::\n")
    image.path("/home/alice").mkdir()

    boot(image, ALICE)

    assert (uid(image, "alice"), fields(image, "passwd", "pi")) == (1001, PLACEHOLDER)
    assert "userconfig.service" not in enabled(image)


@pytest.mark.parametrize("release", ["debian", "raspbian"])
def test_the_distro_is_known_without_a_cloud_cfg(image, release):
    image.path("/etc/cloud/cloud.cfg").unlink()
    image.add("/etc/os-release", f"ID={release}\nVERSION_CODENAME=trixie\n")
    mirror = "apt: {primary: [{arches: [default], uri: 'http://127.0.0.1/m'}]}"

    image.boot(f"ssh_genkeytypes: []\nssh_authorized_keys: [{KEY}]\n{mirror}")

    assert fields(image, "passwd", "pi")[6] == "/bin/bash"
    assert groups_of(image, "pi") >= {"sudo", "gpio", "spi", "i2c", "dialout"}
    assert "127.0.0.1/m" in image.read(f"/etc/apt/sources.list.d/{release}.sources")


@pytest.mark.parametrize("autologin", [True, False])
def test_a_desktop_no_longer_logs_in_as_the_wizard(image, autologin):
    with_desktop(image, autologin)

    boot(image, ALICE)

    line = "autologin-user=alice" if autologin else "#autologin-user="
    assert image.read(LIGHTDM).splitlines() == ["[Seat:*]", line, "autologin-session=labwc"]
    assert "--autologin alice %I" in image.read(GETTY) if autologin else not image.read(GETTY)
    assert image.read("/etc/xdg/autostart/piwiz.desktop") is None
    assert image.read("/etc/sudoers.d/010_wiz-nopasswd") is None
    assert fields(image, "passwd", "rpi-first-boot-wizard")[6] == "/usr/sbin/nologin"


def test_plan_shows_the_rename_and_apply_makes_it(image):
    before = image.snapshot()

    plan = image.apply(ALICE, dry=True)

    assert (plan.problems, image.snapshot()) == ([], before)
    assert "takes the place of pi" in plan.out
    assert image.apply(ALICE).problems == []
    assert (uid(image, "alice"), enabled(image)) == (1000, {"getty@tty1.service"})


@pytest.mark.parametrize("name", ["alice", "pi"])
def test_clean_all_gives_the_placeholder_and_the_wizard_back(image, name):
    with_desktop(image, autologin=True)
    image.configure("system_info: {default_user: {groups: [sudo]}}")
    image.add("/etc/hostname", "kitchen\n")
    shipped = everything(image)
    boot(image, f"user: {{name: {name}, passwd: '{pi.HASH}', lock_passwd: false, sudo: null}}")
    image.add(f"/home/{name}/.ssh/authorized_keys", KEY)
    image.path("/boot/firmware/user-data").unlink()

    done = image.cli("clean", "--all")

    assert (done.code, done.err) == (0, "")
    now = everything(image)
    assert {path for path in {*shipped, *now} if shipped.get(path) != now.get(path)} == {
        "etc/shadow"  # `*` in place of `!`, and the date
    }
    boot(image, BOB)
    assert uid(image, "bob") == 1000


def test_clean_all_leaves_the_account_of_a_login_that_is_kept(image):
    boot(image, ALICE)

    image.cli("clean", "--all", "--keep", "/home/alice/.ssh/authorized_keys")

    assert fields(image, "passwd", "alice")[6] == "/bin/bash"
    assert KEY in image.read("/home/alice/.ssh/authorized_keys")
    assert "userconfig.service" not in enabled(image)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.sweep
def test_a_boot_stopped_at_any_write_is_finished_by_the_next(image, tmp_path, capfd):
    def fresh():
        shutil.rmtree(tmp_path / "trial", ignore_errors=True)
        trial = as_shipped(Image(tmp_path / "trial", capfd))
        with_desktop(trial, autologin=True)
        trial.configure("cloud_init_modules: [users_groups]\ncloud_config_modules: []")
        trial.configure("cloud_final_modules: []", "60.cfg")
        card(trial, f"users: [{{name: alice, sudo: null, ssh_authorized_keys: [{KEY}]}}]")
        assert trial.cli(*STAGES[0]).code == 0
        return trial

    (trial := fresh()).boot()
    whole = everything(trial)
    for point in itertools.count():
        trial = fresh()
        if not run_stopped(point, lambda trial=trial: trial.cli(*STAGES[1])):
            break
        has_key = trial.read("/home/alice/.ssh/authorized_keys")
        assert has_key or "userconfig.service" in enabled(trial), point
        assert trial.boot().problems == [], point
        assert everything(trial) == whole, point
    assert point > 25


@pytest.mark.parametrize(
    ("installed", "on", "wanted"),
    [
        ("ssh.service ssh.socket", "", "ssh.service"),
        ("ssh.service ssh.socket", "ssh.socket", "ssh.socket"),
        ("sshd.socket", "", "sshd.socket"),
    ],
)
def test_enable_ssh_turns_on_one_unit(image, installed, on, wanted):
    image.path(f"{UNITS}/ssh.service").unlink()
    for unit in installed.split():
        add_unit(image, unit)
    if on:
        image.path(f"{WANTS}/{on}").symlink_to(f"{UNITS}/{on}")

    assert image.apply("enable_ssh: true").problems == []

    assert enabled(image) == {"userconfig.service", wanted}


def test_enable_ssh_without_a_server_is_an_error(image):
    image.path(f"{UNITS}/ssh.service").unlink()

    (error,) = image.apply("enable_ssh: true").errors

    assert "no SSH server" in error


def test_an_id_in_meta_data_that_the_kernel_line_outranks_is_named(image):
    image.add("/proc/cmdline", "rootwait ds=nocloud;i=card-1\n")
    boot(image, ALICE)
    assert image.boot().notices == []

    (notice,) = boot(image, BOB, "card-2").notices

    assert "/boot/firmware/meta-data has been edited" in notice
    assert fields(image, "passwd", "bob") is None


def test_a_key_whose_module_the_image_does_not_list_is_named(image):
    edit(image, "/etc/cloud/cloud.cfg", " raspberry_pi,", "")

    (notice,) = boot(image, "rpi: {interfaces: {spi: true}}").notices

    assert notice.startswith("rpi is ignored")


def test_imagers_wifi_is_handed_to_netplan_with_the_radio_on(image):
    image.path("/etc/cloud/cloud.cfg.d/10-test.cfg").unlink()
    image.add("/usr/sbin/netplan", mode=0o755)
    image.add("/lib/netplan/00-all.yaml", "network: {version: 2, renderer: NetworkManager}\n")
    image.add("/var/lib/systemd/rfkill/platform-mmc:wlan", "1\n")
    image.add("/var/lib/NetworkManager/NetworkManager.state", "[main]\nWirelessEnabled=false\n")
    image.add("/boot/firmware/network-config", pi.WIFI)

    boot(image, ALICE)

    radio = yaml.safe_load(image.read("/etc/netplan/50-cloud-init.yaml"))["network"]["wifis"]
    assert radio["wlan0"]["access-points"] == {"Café": {"hidden": True, "password": "0f" * 32}}
    assert "ieee80211_regdom=JP" in image.read("/etc/modprobe.d/cloud-init-wifi.conf")
    assert image.read("/var/lib/systemd/rfkill/platform-mmc:wlan") == "0\n"
    assert "WirelessEnabled=true" in image.read("/var/lib/NetworkManager/NetworkManager.state")


WIRED = "  ethernets:\n    eth0:\n      dhcp4: true\n      dhcp6: true\n      optional: true\n"
IMAGERS_ID = "rpi-imager-1765900000000"


def boot_with_netplan(image, network, instance):
    image.path("/etc/cloud/cloud.cfg.d/10-test.cfg").unlink()
    image.add("/usr/sbin/netplan", mode=0o755)
    image.add("/boot/firmware/network-config", network)
    card(image, ALICE, instance)
    return image.boot(), image.read("/etc/netplan/50-cloud-init.yaml") or ""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("  wifis:", f"{WIRED}  wifis:"),
        ('      regulatory-domain: "JP"\n', ""),
        ("password:", "hidden: true\n          password:"),
        ("\n", "\r\n"),
        ("optional: true\n", "optional: true \n\n"),
    ],
)
def test_an_early_imagers_empty_password_is_an_open_network(image, old, new):
    result, written = boot_with_netplan(image, pi.OPEN_WIFI.replace(old, new), IMAGERS_ID)

    point = yaml.safe_load(written)["network"]["wifis"]["wlan0"]["access-points"]["guests"]
    assert (point["auth"], "password" in point) == ({"key-management": "none"}, False)
    assert (result.problems, image.boot().problems) == ([], [])
    assert (image.cli("status").code, image.cli("schema", "--system").code) == (0, 0)


@pytest.mark.parametrize(
    ("old", "new", "instance"),
    [
        ("", "", "card-1"),
        ('""', "", IMAGERS_ID),
        ('"guests"', "guests", IMAGERS_ID),
        ("      optional", '        "home":\n          password: ""\n      optional', IMAGERS_ID),
    ],
)
def test_anyone_elses_empty_password_opens_no_network(image, old, new, instance):
    result, written = boot_with_netplan(image, pi.OPEN_WIFI.replace(old, new), instance)

    assert "password" in result.errors[0]
    assert "guests" not in written


@pytest.mark.parametrize("shared", [("data",), ("data", "home")])
def test_a_new_roots_placeholder_is_taken_again(tmp_path, capfd, shared):
    device = Device(tmp_path, capfd, shared)
    first, second = (as_shipped(device.flash(name)) for name in "ab")
    device.seed(f"ssh_authorized_keys: [{KEY}]\nuser: alice")

    assert [device.boot(slot).problems for slot in (first, second)] == [[], []]

    assert (uid(second, "alice"), fields(second, "passwd", "pi")) == (1000, None)
    assert KEY in second.read("/home/alice/.ssh/authorized_keys")
    assert "userconfig.service" not in enabled(second)


@pytest.mark.parametrize("name", ["alice", "pi"])
def test_reset_gives_the_image_back_and_the_next_owner_starts_afresh(image, name):
    with_desktop(image, autologin=True)
    shipped = everything(image)
    seed = pi.SEEDS["user and sudo: null"].replace("alice", name)
    boot(image, f"{seed}enable_ssh: true\nrpi: {{interfaces: {{i2c: true}}}}")

    done = image.cli("reset", "--yes")

    assert (done.code, done.err) == (0, "")
    now = everything(image)
    assert {path for path in {*shipped, *now} if shipped.get(path) != now.get(path)} == set()
    assert image.read(pi.CONFIG_TXT) == pi.CONFIG
    boot(image, BOB, "card-2")
    assert (uid(image, "bob"), enabled(image)) == (1000, {"getty@tty1.service"})


@pytest.mark.parametrize(
    "seed",
    [
        pi.SEEDS["user and enable_ssh"],
        pi.SEEDS["user and sudo: null"],
        ALICE.replace("alice", "pi"),
        ALICE + "write_files: [{path: /home/alice/note, content: x}]",
    ],
    ids=["renamed", "without sudo", "same name", "home begun"],
)
def test_a_reset_gives_back_the_placeholder_and_the_wizard(image, seed):
    with_desktop(image, autologin=True)
    image.add("/home/pi/.bashrc", "# as shipped\n")
    image.add("/var/spool/cron/crontabs/pi", "@daily true\n", 0o600)
    before = picture(image)
    boot(image, seed)
    assert fields(image, "passwd", "pi") != PLACEHOLDER
    home = "/home/pi" if fields(image, "passwd", "pi") else "/home/alice"
    for name in (".bash_history", ".bashrc", ".ssh/id_ed25519", "Bookshelf/diary"):
        image.add(f"{home}/{name}", "the owner's")

    reset(image)

    assert picture(image) == before
