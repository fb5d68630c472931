import re

import pytest

from tests.support.accounts import HASHES, fields, is_password
from tests.support.image import needs_root

pytestmark = needs_root


@pytest.mark.parametrize(
    "config",
    [
        "password: 0123",
        "chpasswd: {users: [{name: debian, password: 0123, type: text}]}",
        "chpasswd: {users: [{name: debian, password: '0123'}]}",
        "chpasswd: {list: ['debian:0123']}",
        "chpasswd: {list: [debian: 0123]}",
        "chpasswd:\n  list: |\n    root:other\n    debian:0123\n",
    ],
)
def test_each_spelling_sets_an_expired_password_once(image, config):
    config = f"users: [default]\n{config}"

    assert image.apply(config).problems == []

    assert is_password(image, "debian", "0123")
    assert fields(image, "shadow", "debian")[2] == "0"
    assert image.apply(config).changes == []


@pytest.mark.parametrize("hashed", HASHES)
@pytest.mark.parametrize("form", ["list: ['root:HASH']", "users: [{name: root, password: 'HASH'}]"])
def test_a_hash_is_never_taken_as_text(image, form, hashed):
    image.apply(f"chpasswd: {{expire: false, {form.replace('HASH', hashed)}}}")

    assert fields(image, "shadow", "root")[1] == hashed
    assert fields(image, "shadow", "root")[2] != "0"


def test_random_password_is_shown_works_and_is_in_no_file(image):
    result = image.boot("chpasswd: {list: ['root:R']}")

    password = re.search(r"^root:(\S{20})$", result.out, re.M)[1]
    assert is_password(image, "root", password)
    for path in image.root.rglob("*"):
        assert not path.is_file() or password.encode() not in path.read_bytes()
    assert image.apply("chpasswd: {list: ['root:R']}").changes == []


@pytest.mark.parametrize("bad", ["nobody:s3cret", "s3cret", "-e:s3cret"])
def test_a_bad_line_fails_alone_and_is_not_quoted(image, bad):
    result = image.apply(f"chpasswd: {{list: ['{bad}', 'root:fine']}}")

    assert len(result.errors) == 1
    assert "s3cret" not in result.out
    assert is_password(image, "root", "fine")


def test_dry_run_sets_and_shows_no_password(image):
    before = image.snapshot()

    result = image.apply("{chpasswd: {list: ['root:R']}, ssh_pwauth: true}", dry=True)

    assert result.states["set_passwords"] == "changed"
    assert (image.snapshot(), "random" in result.out) == (before, False)


def test_password_and_chpasswd_both_apply_and_an_erased_seed_leaves_few_copies(image):
    image.configure("tiny_ci: {erase_seed: true}")

    result = image.boot("""
        users: [default, {name: a, plain_text_passwd: s3cret-a}]
        password: s3cret-d
        chpasswd: {users: [{name: root, password: s3cret-r, type: text}]}""")

    assert result.problems == []
    assert all(is_password(image, name, f"s3cret-{name[0]}") for name in ("a", "debian", "root"))
    copies = [p for p in image.root.rglob("*") if p.is_file() and b"s3cret" in p.read_bytes()]
    assert {path.stat().st_mode & 0o077 for path in copies} == {0}
    assert {path.name for path in copies} == {"user-data.txt"}
    assert "for root alone" in result.notices[-1]
    assert image.cli("single", "--name", "set_passwords").code == 0
    assert is_password(image, "root", "s3cret-r")
