import sys

import pytest

CHRONY = "/etc/chrony/chrony.conf"
VENDOR = "pool vendor.test iburst\nconfdir /etc/chrony/conf.d\n"


def active(image, path):
    return [line for line in image.read(path).splitlines() if not line.startswith("#")]


def test_only_the_vendors_servers_give_way_and_the_original_is_kept(image):
    image.add(CHRONY, VENDOR)
    image.apply("ntp: {servers: [old.test], allow: [10.0.0.0/8]}")
    config = "ntp: {servers: [a.test], pools: [b.test], peers: [c.test]}"

    assert image.apply(config).problems == []

    assert active(image, CHRONY) == [
        "confdir /etc/chrony/conf.d",
        "pool b.test iburst",
        "server a.test iburst",
        "peer c.test",
    ]
    assert image.read(f"{CHRONY}.dist") == VENDOR
    assert image.apply(config).changes == []


def test_chrony_reads_its_directives_in_any_case_and_so_do_we(image):
    image.add(CHRONY, "Pool vendor.test\n")

    image.apply("ntp: {servers: [a.test]}")

    assert active(image, CHRONY) == ["server a.test iburst"]


def test_with_no_servers_the_vendors_stay(image):
    image.add(CHRONY, VENDOR)

    image.apply("ntp:")

    assert image.read(CHRONY) == VENDOR


@pytest.mark.parametrize(
    ("distro", "path", "zone", "unit"),
    [
        ("ubuntu", CHRONY, "ubuntu.", "chrony"),
        ("fedora", "/etc/chrony.conf", "fedora.", "chronyd"),
        ("sles", "/etc/chrony.conf", "opensuse.", "chronyd"),
        ("arch", "/etc/chrony.conf", "arch.", "chronyd"),
        ("poky", "/etc/chrony.conf", "", "chronyd"),
    ],
)
def test_each_family_has_its_file_unit_and_pools(image, distro, path, zone, unit):
    image.add("/etc/os-release", f"ID={distro}\n")
    image.add("/usr/sbin/chronyd", mode=0o755)

    result = image.apply("ntp: {enabled: true}")

    assert active(image, path)[-4:] == [f"pool {n}.{zone}pool.ntp.org iburst" for n in range(4)]
    assert unit in result.skipped[-1].replace(":", " ").split()
    assert image.apply("ntp: {enabled: true}").changes == []


def test_an_installed_timesyncd_is_used(image):
    image.add("/usr/lib/systemd/systemd-timesyncd", mode=0o755)

    result = image.apply("ntp: {pools: [p.test], servers: [s.test], peers: [x.test]}")

    path = "/etc/systemd/timesyncd.conf.d/cloud-init.conf"
    assert image.read(path) == "[Time]\nNTP=s.test p.test\n"
    assert "no use for peers" in result.notices[0]


def test_ntpsec_can_follow_a_single_server(image):
    image.add("/usr/sbin/ntpd", mode=0o755)
    image.add("/etc/ntpsec/ntp.conf", "tos minclock 4 minsane 3\nserver 127.127.1.0\npool v.test\n")

    image.apply("ntp: {servers: [a.test]}")

    assert active(image, "/etc/ntpsec/ntp.conf") == ["server 127.127.1.0", "server a.test iburst"]


def test_a_client_of_ones_own_needs_a_description(image):
    own = "config: {confpath: /etc/my.conf, service_name: my, template: 'use $servers'}"

    assert "must be auto or one of" in image.apply("ntp: {ntp_client: my}").errors[0]
    assert image.apply(f"ntp: {{ntp_client: my, servers: [a, b], {own}}}").problems == []
    assert image.read("/etc/my.conf") == "use a b"


@pytest.mark.parametrize("config", ["ntp: {enabled: false, servers: [a]}", "ntp: false"])
def test_it_can_be_turned_off(image, config):
    assert image.apply(config).out == "0 changed, 0 unchanged, 0 failed\n"
    assert image.read(CHRONY) is None


def test_openntpd_is_not_taken_for_ntp_by_its_ntpd(image):
    for program in ("ntpd", "ntpctl"):
        image.add(f"/usr/sbin/{program}", mode=0o755)

    image.apply("ntp: {pools: [p.test]}")

    assert active(image, "/etc/openntpd/ntpd.conf") == ["servers p.test"]


def test_a_jinja_template_gets_the_lists(image):
    pytest.importorskip("jinja2")
    loop = r"## template:jinja\n{% for one in servers %}\nserver {{one}}\n{% endfor %}\n"

    result = image.apply(f'ntp: {{servers: [a, b], config: {{template: "{loop}"}}}}')

    assert (result.problems, image.read(CHRONY)) == ([], "server a\nserver b\n")


def test_sources_in_included_files_and_from_dhcp_give_way(image):
    includes = "sourcedir /etc/chrony/s.d\nconfdir /etc/chrony/c.d\ninclude /etc/chrony/*.inc\n"
    image.add(CHRONY, f"sourcedir /run/chrony-dhcp\n{includes}")
    paths = [f"/etc/chrony/{name}" for name in ("s.d/a.sources", "c.d/a.conf", "a.inc")]
    for path in paths:
        image.add(path, "pool vendor.test nts prefer\n")
    own = "/etc/chrony/s.d/own.sources"
    config = f"ntp: {{servers: [a.test]}}\nwrite_files: [{{path: {own}, content: server b.test}}]"

    assert image.apply(config).problems == []

    assert active(image, CHRONY) == [*includes.splitlines(), "server a.test iburst"]
    assert [active(image, path) for path in (*paths, own)] == [[], [], [], ["server b.test"]]
    assert image.apply(config).changes == []


def test_timesyncds_other_servers_give_way(image):
    image.add("/etc/systemd/timesyncd.conf", "[Time]\nNTP=vendor.test\n")

    image.apply("ntp: {ntp_client: systemd-timesyncd, servers: [a.test]}")

    ours = image.read("/etc/systemd/timesyncd.conf.d/cloud-init.conf")
    assert ours == "[Time]\nNTP=\nNTP=a.test\n"


def test_the_images_template_is_used_or_else_named(image, monkeypatch):
    loop = "## template:jinja\n{% for s in servers %}\nserver {{s}} maxpoll 4\n{% endfor %}\n"
    image.add("/etc/cloud/templates/chrony.conf.debian.tmpl", loop)

    image.apply("ntp: {servers: [a.test]}")
    assert active(image, CHRONY) == ["server a.test maxpoll 4"]

    monkeypatch.setitem(sys.modules, "jinja2", None)
    result = image.apply("ntp: {servers: [b.test]}")
    assert active(image, CHRONY) == ["server b.test iburst"]
    assert "chrony.conf.debian.tmpl:2" in result.notices[0]
