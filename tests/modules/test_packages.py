import pytest

from tiny_ci.errors import ToolFailure, Transient
from tiny_ci.host import Host
from tiny_ci.host.packages import installers, package_db

MODULE = "package_update_upgrade_install"
STATUS = """\
Package: dpkg
Status: install ok installed
Architecture: arm64
Version: 1.22

Package: held
Status: hold ok installed
Architecture: all
Version: 1.10-3
Description: not a field
 Version: 9

Package: removed
Status: deinstall ok config-files
Architecture: arm64
Version: 1

Package: broken
Status: install ok half-installed
Architecture: arm64
Version: 1

Package: foreign
Status: install ok installed
Architecture: armhf
Version: 1
"""


def listed(result):
    return [line.split()[1] for line in result.skipped if line.startswith("package ")]


def test_only_what_the_database_lacks_is_listed(image):
    image.add("/var/lib/dpkg/status", STATUS)

    result = image.apply(
        "packages: [dpkg, [held, 1.10], held=1.10-3, [held, 9], removed, broken, foreign, "
        "'foreign:armhf', removed, {apt: [a b]}]"
    )

    assert result.problems == []
    assert listed(result) == ["held=9", "removed", "broken", "foreign", "a", "b"]


def test_what_is_installed_is_unchanged(image):
    image.add("/var/lib/dpkg/status", STATUS)

    assert image.apply("packages: held").states == {MODULE: "unchanged"}


@pytest.mark.parametrize(
    ("distro", "expected"),
    [("amazon", ["a-1.10", "b-c"]), ("sles", ["a=1.10", "b-c"]), ("arch", ["a=1.10"])],
)
def test_each_family_has_its_own_pins_and_database(image, distro, expected):
    image.configure(f"system_info: {{distro: {distro}}}")
    image.add("/var/lib/pacman/local/b-c-2.0-1/desc")

    assert listed(image.apply("packages: [[a, 1.10], b-c]")) == expected


def test_a_url_is_no_pin_and_its_password_is_not_shown(image):
    image.add("/etc/os-release", "ID=fedora\n")

    assert listed(image.apply("packages: ['http://u:p@127.0.0.1/?a=b']")) == [
        "http://127.0.0.1/?a=b"
    ]


@pytest.mark.parametrize(
    "config",
    [
        "apt: {sources: {a: {source: deb file:/a ./, keyid: 0123ABCD, keyserver: '%s'}}}",
        "apt: {primary: [{arches: [default], search: ['%s']}]}",
        "puppet: {install_type: aio, aio_install_url: '%s'}",
        "chef: {server_url: a, validation_name: b, install_type: omnibus, omnibus_url: '%s'}",
    ],
)
def test_a_tree_leaves_keyservers_mirrors_and_installers_to_the_boot(image, serve, config):
    web = serve({})

    result = image.apply(config % web.url)

    assert (result.problems, web.requests) == ([], [])
    assert result.skipped


def test_an_image_with_no_package_manager_gets_one_line_and_the_rest_runs(image):
    image.add("/etc/os-release", "ID=buildroot\n")

    result = image.apply("packages: [a, b]\npackage_upgrade: true\nwrite_files: [{path: /a}]")

    assert result.errors == [
        f"{MODULE}: this image has no package manager; build the packages into the image"
    ]
    assert image.read("/a") == ""
    assert image.apply("package_update: true").states == {MODULE: "skipped"}


@pytest.mark.parametrize("bad", ["--purge", "[a, 1, 2]", "{a: b}", "[a, '1 2']", "{snap: [--x]}"])
def test_a_bad_item_fails_alone(image, bad):
    result = image.apply(f"packages: [first, {bad}, last]")

    assert len(result.errors) == 1
    assert result.errors[0].startswith("user-data:2: packages[1]")
    assert listed(result) == ["first", "last"]


def test_old_spellings_work_with_a_notice(image):
    result = image.apply("apt_upgrade: yes")

    assert result.problems == []
    assert result.notices == ["user-data:2: apt_upgrade: is an old spelling of package_upgrade"]
    assert listed(result) == ["(all)"]


def test_what_a_tree_left_out_is_still_due(image):
    image.boot("packages: [a]")

    assert any("package a" in line for line in image.cli("modules", "--mode=final").out.split("\n"))


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("E: Unable to locate package a", ToolFailure),
        ("E: Failed to fetch http://u:secret@127.0.0.1/a  404  Not Found", ToolFailure),
        ("E: Failed to fetch http://u:secret@127.0.0.1/a  503  Service Unavailable", Transient),
        ("E: Release file for http://127.0.0.1/InRelease is not valid yet", Transient),
        ("error: failed to init transaction (unable to lock database)", Transient),
    ],
)
def test_only_passing_causes_are_tried_again_and_no_password_is_quoted(said, kind):
    failure = installers.failure_of("tool", 100, f"Reading...\n{said}\n")

    assert type(failure) is kind
    assert str(failure) == f"tool exited with 100: {said.replace('u:secret@', '')}"


def test_output_that_is_no_error_is_not_quoted():
    failure = installers.failure_of("dnf", 1, "Problem repository: [a]\nusername: secret\n")

    assert str(failure) == "dnf exited with 1: see its output"


def test_a_daemon_that_holds_the_output_open_is_not_waited_for(tmp_path):
    script = f"(until [ ! -e {tmp_path}/on ]; do sleep 0.1; done) & echo said >&2; exit 3"
    (tmp_path / "on").touch()
    shown = []

    assert installers.run_shown(["sh", "-c", script], shown.append) == (3, "said\n")

    (tmp_path / "on").unlink()
    assert shown == ["said\n"]


def test_changes_come_from_the_database(image):
    image.add("/var/lib/dpkg/status", STATUS)
    before = package_db.dpkg(Host(str(image.root)))
    after = {"dpkg": {"1.22"}, "held": {"2"}, "new": {"1"}}

    assert package_db.differences(before, after) == [
        ("foreign:armhf", "removed"),
        ("held", "1.10-3 to 2"),
        ("new", "installed 1"),
    ]


OPKG_STATUS = """\
Package: busybox
Version: 1.36.1-r0
Status: install user installed
Architecture: cortexa53
Conffiles:
 /etc/busybox.conf 0123

Package: cut-short
Version: 1-r0
Status: install ok unpacked

Package: gone
Version: 1-r0
Status: deinstall hold,user not-installed
"""


@pytest.mark.parametrize("folder", ["/var/lib/opkg", "/usr/lib/opkg", "/data/opkg"])
def test_opkgs_database_is_read_where_the_image_keeps_it(image, folder):
    image.add("/etc/os-release", "ID=poky\n")
    image.add("/usr/bin/opkg", mode=0o755)
    image.add(f"{folder}/status", OPKG_STATUS)
    image.add(f"{folder}/info/busybox.list", "/etc/busybox.conf\t0100644\n")
    options = f"option status_file {folder}/status\noption  info_dir  {folder}/info\n"
    image.add("/etc/opkg/opkg.conf", options if "data" in folder else "# option status_file /x\n")

    result = image.apply("packages: [busybox, [busybox, 1.36.1], [busybox, 2-r0], cut-short, gone]")

    assert (result.problems, listed(result)) == ([], ["busybox=2-r0", "cut-short", "gone"])
    owned = package_db.owned(Host(str(image.root)), {"/etc/busybox.conf", "/etc/hosts"})
    assert owned == {"/etc/busybox.conf"}
