import random
import ssl
import subprocess

import pytest

pytestmark = pytest.mark.needs("openssl")

ANCHORS = "/usr/local/share/ca-certificates"
FIRST, SECOND = (f"{ANCHORS}/cloud-init-ca-cert-{number}.crt" for number in (1, 2))
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


@pytest.fixture(scope="module")
def certificates():
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout /dev/null -subj /CN="
    return [subprocess.check_output(f"{make}{name}".split(), text=True) for name in "ab"]


def trusting(*texts, more=""):
    return f"ca_certs:\n  trusted: {list(texts)}\n  {more}".replace("'", '"')


@pytest.mark.parametrize(
    ("distro", "folder", "tool"),
    [
        ("debian", ANCHORS, "update-ca-certificates"),
        ("amzn", "/usr/share/pki/ca-trust-source/anchors", "update-ca-trust"),
        ("sles", "/usr/share/pki/trust/anchors", "update-ca-certificates"),
        ("arch", "/etc/ca-certificates/trust-source/anchors", "update-ca-trust"),
    ],
)
def test_each_family_gets_its_anchor_and_its_tool(image, certificates, distro, folder, tool):
    image.add("/etc/os-release", f"ID={distro}\n")
    image.add(f"/usr/sbin/{tool}", mode=0o755)

    result = image.apply(trusting(certificates[0]))

    assert image.read(f"{folder}/cloud-init-ca-cert-1.crt") == certificates[0]
    assert [tool in line for line in result.skipped] == [True]
    assert image.apply(trusting(certificates[0])).changes == []


def test_without_the_tool_the_bundle_follows_the_list(image, certificates):
    image.add(BUNDLE, "# the image's own")
    image.apply(trusting(*certificates))
    assert image.read(BUNDLE) == "# the image's own\n" + "".join(certificates)

    image.apply(trusting(certificates[1]))

    assert image.read(BUNDLE) == "# the image's own\n" + certificates[1]
    assert (image.read(FIRST), image.read(SECOND)) == (certificates[1], None)
    assert image.apply(trusting(certificates[1])).changes == []


def test_any_way_of_pasting_gives_the_same_file(image, certificates):
    chance = random.Random(1)
    for _ in range(10):
        gaps = (chance.choice(["\r\n", " ", "\n  ", "\n\n"]) for _ in range(99))
        image.apply(trusting("".join(line + next(gaps) for line in certificates[0].splitlines())))
        assert image.read(FIRST) == certificates[0]


def test_a_damaged_certificate_fails_alone_and_spoils_no_bundle(image, certificates):
    lines = certificates[0].splitlines(keepends=True)

    result = image.boot(trusting("".join(lines[:2] + lines[3:]), certificates[1]))

    assert ["trusted[0]: is no PEM certificate" in error for error in result.errors] == [True]
    assert (image.read(FIRST), image.read(SECOND)) == (None, certificates[1])
    ssl.create_default_context(cafile=image.path(BUNDLE))


def test_debians_defaults_are_deselected_once(image):
    image.add("/usr/sbin/update-ca-certificates", mode=0o755)
    image.add("/etc/ca-certificates.conf", "# note\nmozilla/a.crt\n\n!mozilla/b.crt\n")

    for _ in range(2):
        image.apply("ca-certs: {remove-defaults: true}")

    assert image.read("/etc/ca-certificates.conf") == "# note\n!mozilla/a.crt\n\n!mozilla/b.crt\n"


def test_removing_defaults_spares_an_administrators_anchors(image):
    image.add("/etc/os-release", "ID=fedora\n")
    top = "/usr/share/pki/ca-trust-source"
    image.add(f"{top}/ca-bundle.trust.p11-kit", "vendor")
    image.add(f"{top}/anchors/own.crt", "own")

    image.apply("ca_certs: {remove_defaults: true}")

    assert image.read(f"{top}/ca-bundle.trust.p11-kit") is None
    assert image.read(f"{top}/anchors/own.crt") == "own"
