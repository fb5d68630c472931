import pytest

MANAGE = "manage_resolv_conf: true\nresolv_conf: "


def settings(image):
    return image.read("/etc/resolv.conf").splitlines()[1:]


def test_a_resolvers_link_is_replaced_and_search_outranks_domain(image):
    image.add("/run/stub.conf", "nameserver 127.0.0.53\n")
    image.path("/etc/resolv.conf").symlink_to("../run/stub.conf")
    config = MANAGE + (
        "{nameservers: [192.0.2.1, '2001:db8::1'], searchdomains: [a.test, b.test], domain: c.test,"
        " sortlist: [10.0.0.2], options: {timeout: 1, rotate: true, edns0: no, ndots: 0}}"
    )

    assert image.apply(config).problems == []

    assert settings(image) == [
        "nameserver 192.0.2.1",
        "nameserver 2001:db8::1",
        "domain c.test",
        "search a.test b.test",
        "sortlist 10.0.0.2",
        "options ndots:0 rotate timeout:1",
    ]
    assert image.read("/run/stub.conf") == "nameserver 127.0.0.53\n"
    assert image.apply(config).changes == []


def test_without_nameservers_the_present_ones_stay(image):
    image.add("/etc/resolv.conf", "nameserver 192.0.2.9\nsearch old.test\n")

    image.apply(MANAGE + "{searchdomains: [new.test]}")

    assert settings(image) == ["nameserver 192.0.2.9", "search new.test"]


def test_a_file_that_would_name_no_server_is_not_written(image):
    image.path("/etc/resolv.conf").symlink_to("../run/not-made-yet.conf")

    result = image.boot(f"users: []\nssh_genkeytypes: []\n{MANAGE}{{searchdomains: [a.test]}}")

    assert "add nameservers" in result.errors[0]
    assert image.link("/etc/resolv.conf") == "../run/not-made-yet.conf"


@pytest.mark.parametrize("bad", ["{nameservers: [dns.test]}", '{options: {"a\\nb": true}}', "[a]"])
def test_a_mistake_leaves_the_file_alone(image, bad):
    assert len(image.apply(MANAGE + bad).errors) == 1
    assert image.read("/etc/resolv.conf") is None


def test_it_needs_manage_resolv_conf(image):
    result = image.apply("resolv_conf: {nameservers: [192.0.2.1]}")

    assert "manage_resolv_conf: true" in result.notices[0]
    assert image.read("/etc/resolv.conf") is None


def test_the_link_to_resolveds_stub_stays_and_resolved_gets_the_servers(image):
    stub = "../run/systemd/resolve/stub-resolv.conf"
    image.path("/etc/resolv.conf").symlink_to(stub)
    config = MANAGE + "{nameservers: [192.0.2.1, 192.0.2.2], searchdomains: [a.test]}"

    assert image.apply(config).problems == []

    assert image.link("/etc/resolv.conf") == stub
    lines = image.read("/etc/systemd/resolved.conf.d/cloud-init.conf").splitlines()
    assert lines[1:] == ["[Resolve]", "DNS=", "DNS=192.0.2.1 192.0.2.2", "Domains=a.test ~."]
    assert image.apply(config).changes == []
