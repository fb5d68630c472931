import random

import pytest

from tiny_ci.modules.update_etc_hosts import with_entry

DEBIAN, RED_HAT = "ID=debian", "ID=fedora"


@pytest.mark.parametrize(
    ("release", "config", "offered", "name", "hosts_line"),
    [
        (DEBIAN, "", "db.example.org", "db", "127.0.1.1 db.example.org db"),
        (DEBIAN, "", "10.0.0.5", "ip-10-0-0-5", "127.0.1.1 ip-10-0-0-5 ip-10-0-0-5"),
        (DEBIAN, "hostname: 0123", "db", "0123", "127.0.1.1 db 0123"),
        (DEBIAN, "hostname: web.example.org", "db", "web", "127.0.1.1 web.example.org web"),
        (DEBIAN, "hostname: web.", "db", "web", "127.0.1.1 web web"),
        (DEBIAN, "fqdn: a.example.org\nhostname: b", "db", "b", "127.0.1.1 a.example.org b"),
        (DEBIAN, "fqdn: a.b\nprefer_fqdn_over_hostname: yes", "db", "a.b", "127.0.1.1 a.b a"),
        (DEBIAN, "preserve_hostname: true", "db", "localhost", "127.0.1.1 db db"),
        (DEBIAN, "fqdn: vm.a.example b.example", "db", "vm", "127.0.1.1 vm.a.example vm"),
        (DEBIAN, "", "vm.a.example b.example", "vm", "127.0.1.1 vm.a.example vm"),
        (RED_HAT, "", "db.example.org", "db.example.org", "127.0.0.1 db.example.org db"),
        (RED_HAT, "hostname: web", "db.example.org", "web", "127.0.0.1 db.example.org web"),
    ],
)
def test_the_name_comes_from_the_config_or_the_datasource(
    image, release, config, offered, name, hosts_line
):
    image.add("/etc/os-release", release)

    booted = image.boot(f"{config}\nmanage_etc_hosts: true", meta_data=f"local-hostname: {offered}")

    assert (booted.problems, image.read("/etc/hostname")) == ([], f"{name}\n")
    assert hosts_line in image.read("/etc/hosts").splitlines()


@pytest.mark.parametrize("name", [r'"a\n192.0.2.1 bank"', "'-F/etc/shadow'", "'a b'", "'a:b'"])
def test_a_name_cannot_add_a_line_or_become_an_option(image, name):
    booted = image.boot(f"hostname: {name}\nmanage_etc_hosts: localhost")

    assert len(booted.errors) == 1
    assert booted.errors[0].startswith("user-data:2: hostname: is no host name")
    assert image.read("/etc/hosts") == "127.0.0.1 localhost\n127.0.1.1\tseeded\tseeded\n"


def test_no_file_is_made_when_asked_not_to(image):
    image.path("/etc/hostname").unlink()

    image.boot("create_hostname_file: false")

    assert image.read("/etc/hostname") is None


def test_the_images_own_template_for_hosts_is_used(image):
    image.add("/etc/cloud/templates/hosts.debian.tmpl", "## template:jinja\n::1 {{hostname}}\n")

    image.boot("manage_etc_hosts: true")

    assert image.read("/etc/hosts") == "::1 seeded\n"


@pytest.mark.parametrize("seed", range(5))
def test_the_hosts_editor_keeps_other_lines_and_settles_at_once(seed):
    chance = random.Random(seed)
    words = ["127.0.1.1", "::1", "a", "a.b", "#", " ", "\t", "\n", "\r\n", "\udcff", "\x0b", ""]
    for _ in range(300):
        text = "".join(
            chance.choice(words) + chance.choice(" \t") for _ in range(chance.randrange(12))
        )

        edited = with_entry(text, "127.0.1.1", "a.b", "a")

        assert edited.startswith(text)
        assert ["127.0.1.1", "a.b"] in [
            line.split()[:2] for line in edited.replace("#", " ").split("\n")
        ]
        assert with_entry(edited, "127.0.1.1", "a.b", "a") == edited


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_line_can_be_appended_to_the_hosts_template(image, is_installed):
    path = "/etc/cloud/templates/hosts.debian.tmpl"
    if is_installed:
        image.cli("install")
        assert "{{fqdn}}" in image.read(path)
    entry = f'{{path: {path}, append: true, content: "192.0.2.9 db\\n"}}'

    image.boot(f"hostname: vm\nmanage_etc_hosts: true\nwrite_files: [{entry}]")

    assert {"localhost", "vm", "db"} <= set(image.read("/etc/hosts").split())
    image.cli("install")
    assert image.read(path).endswith("db\n")


@pytest.mark.parametrize("how", ["true", "localhost"])
def test_a_name_set_by_hand_still_resolves(image, how):
    image.boot(f"hostname: first\nmanage_etc_hosts: {how}")
    image.add("/etc/hostname", "second.example\n")

    image.boot()

    assert image.read("/etc/hosts").endswith("127.0.1.1\tsecond.example\tsecond\n")
    assert image.boot().states["update_etc_hosts"] == "unchanged"
