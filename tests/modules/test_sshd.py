import json
import random

import pytest

from tiny_ci.host import Host
from tiny_ci.support.ssh import sshd

LINES = [
    "", "  ", "# PasswordAuthentication yes", "passwordauthentication=YES", "Port 22\r",
    '\tPasswordAuthentication "no" # why', "PasswordAuthentication yes\r", "Match User a",
    "match all", "PasswordAuthenticationX yes", "=", '"', "Include x/*", "\udcff\x0c\x85", "Match",
]  # fmt: skip


@pytest.mark.parametrize(("typed", "value"), [("false", "no"), ("'yes'", "yes"), ("1", "yes")])
def test_setting_goes_to_the_drop_in_once(image, typed, value):
    assert image.apply(f"ssh_pwauth: {typed}").problems == []

    assert image.read(sshd.DROP_IN) == f"PasswordAuthentication {value}\n"
    assert image.apply(f"ssh_pwauth: {typed}").changes == []
    assert image.apply("ssh_pwauth: unchanged").changes == []


def test_without_drop_ins_the_setting_stays_out_of_a_match_block(image):
    block = "Match User a\n  PasswordAuthentication yes\n"
    image.add(sshd.MAIN, f"Port 22\n{block}")

    image.apply("ssh_pwauth: false")

    assert image.read(sshd.MAIN) == f"Port 22\nPasswordAuthentication no\n{block}"


@pytest.mark.parametrize("name", ["_config.d/10-a.conf", "_config.d/00-a.conf", "_config"])
def test_the_setting_wins_over_the_images_and_clean_gives_that_back(image, name):
    other = f"/etc/ssh/sshd{name}"
    image.add(other, text := "PasswordAuthentication yes\n" + (image.read(other) or ""))

    assert image.boot("ssh_pwauth: false").problems == image.boot().problems == []
    assert sshd.effective(Host(str(image.root)), "PasswordAuthentication")[0] == "no"

    image.cli("clean", "--all")
    assert (image.read(other), image.read(sshd.FIRST_DROP_IN)) == (text, None)


def test_the_next_boot_says_that_an_edit_by_hand_has_no_effect(image):
    image.boot("ssh_pwauth: true")
    image.add(sshd.MAIN, image.read(sshd.MAIN) + "PasswordAuthentication no\n")

    assert f"no in {sshd.MAIN} has no effect" in image.boot().warnings[0]


def test_passwords_that_pam_would_still_ask_for_are_turned_off_or_named(image):
    image.add("/usr/sbin/sshd", "", 0o755)

    assert image.apply("ssh_pwauth: false").problems == []
    assert image.read(sshd.DROP_IN).endswith("\nKbdInteractiveAuthentication no\n")

    image.add("/etc/ssh/sshd_config.d/10-otp.conf", "KbdInteractiveAuthentication yes\n")
    image.add("/etc/ssh/sshd_config.d/20-otp.conf", "AuthenticationMethods keyboard-interactive\n")
    assert "stays on" in image.apply("ssh_pwauth: false").notices[0]

    image.path("/etc/ssh/sshd_config.d/20-otp.conf").unlink()
    image.apply("ssh_pwauth: false")
    assert image.read(sshd.FIRST_DROP_IN) == "KbdInteractiveAuthentication no\n"


@pytest.mark.parametrize("seed", range(3))
def test_editor_keeps_other_lines_and_changes_nothing_the_second_time(seed):
    def parts(text):
        lines = text.removesuffix("\n").split("\n") if text else []
        end = next((i for i, line in enumerate(lines) if line.lower().startswith("match ")), None)
        top, rest = lines[:end], lines[len(lines[:end]) :]
        ours = [x for x in top if x.lower().replace("=", " ").split()[:1] == [keyword.lower()]]
        return ours, [line for line in top if line not in ours], rest

    chance, keyword = random.Random(seed), "PasswordAuthentication"
    for _ in range(500):
        text = "\n".join(chance.choices(LINES, k=chance.randrange(8)))

        once = sshd.with_setting(text, keyword, "no")

        ours, *others = parts(once)
        assert ours and not any("yes" in line.lower() for line in ours)
        assert others == list(parts(text)[1:])
        assert sshd.with_setting(once, keyword, "no") == once


@pytest.mark.parametrize(
    ("allow", "criteria", "value", "fails"),
    [
        ("false", "Address *", "yes", True),
        ("false", "User debian", "yes", True),
        ("false", "User debian", "no", False),
        ("true", "Address *", "no", True),
        ("true", "Group sftp", "no", False),
    ],
)
def test_a_match_block_that_defeats_the_setting_is_an_error(image, allow, criteria, value, fails):
    path = "/etc/ssh/sshd_config.d/10-a.conf"
    image.add(path, text := f"Match {criteria}\n  PasswordAuthentication {value}\n")

    errors = image.apply(f"ssh_pwauth: {allow}").errors

    assert [f"`Match {criteria}` in {path}" in error for error in errors] == [True] * fails
    own = f"ssh_pwauth: {allow}\nwrite_files: [{{path: {path}, content: {json.dumps(text)}}}]"
    assert image.apply(own).errors == []
