import configparser

import pytest

REPO = "/etc/yum.repos.d/a.repo"


@pytest.fixture(autouse=True)
def amazon(image):
    image.add("/etc/os-release", "ID=amzn\n")


def test_a_repository_is_written_once_and_follows_the_config(image):
    image.apply("yum_repos: {a: {baseurl: 'file:/old'}}")
    config = r"""
        yum_repos:
          a: {baseurl: ['file:/a', 'file:/b'], GPG-Check: no, name: "x\nenabled=0", password: p}
    """

    assert image.apply(config).problems == []

    parser = configparser.ConfigParser()
    parser.read_string(image.read(REPO))
    assert dict(parser["a"]) == {
        "baseurl": "file:/a\nfile:/b",
        "gpg_check": "0",
        "name": "x\nenabled=0",
        "password": "p",
    }
    assert image.mode(REPO) == 0o600
    assert image.apply(config).states == {"yum_add_repo": "unchanged"}


def test_in_the_images_own_file_only_the_given_options_change(image):
    other = "[b]\nbaseurl=file:/b\n"
    image.add(REPO, f"[a]\nmetalink=file:/m\ngpgkey=file:/1\n  file:/2\ngpgcheck=1\n{other}")
    config = "yum_repos: {a: {baseurl: 'file:/a', gpgkey: 'file:/k'}}"

    assert image.apply(config).problems == []

    assert image.read(REPO) == f"[a]\nbaseurl = file:/a\ngpgkey = file:/k\ngpgcheck=1\n{other}"
    assert image.apply(config).changes == []


@pytest.mark.parametrize(
    "bad", ["../b: {baseurl: x}", "b: {name: x}", "b: [x]", r'b: {baseurl: "x\n[c]"}']
)
def test_a_bad_repository_fails_alone(image, bad):
    result = image.apply(f"yum_repos: {{{bad}, a: {{metalink: x}}}}")

    assert len(result.problems) == 1
    assert [path.name for path in image.path("/etc").rglob("*.repo")] == ["a.repo"]


def test_variables_keep_their_spelling(image):
    result = image.apply("yum_variables: {releasever: 2023.10, ../x: y}")

    assert len(result.errors) == 1
    assert image.read("/etc/dnf/vars/releasever") == "2023.10\n"
    assert image.apply("yum_variables: {releasever: 2023.10}").changes == []


def test_keys_for_another_family_are_skipped(image):
    assert image.apply("apt: {proxy: 'http://127.0.0.1'}").states == {"apt_configure": "skipped"}
    image.add("/etc/os-release", "ID=debian\n")
    assert image.apply("yum_repos: {a: {baseurl: x}}").states == {"yum_add_repo": "skipped"}
