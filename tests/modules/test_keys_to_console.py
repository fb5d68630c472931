import subprocess

import pytest

from tests.support.accounts import new_key

KEEP = "users: []\nssh_deletekeys: false\n"


def between(text, title):
    start, end = (f"-----{edge} SSH HOST KEY {title}-----\n" for edge in ("BEGIN", "END"))
    return text.partition(start)[2].partition(end)[0]


@pytest.mark.needs("ssh-keygen")
def test_fingerprints_are_ssh_keygens_and_the_keys_follow(image):
    for suffix, text in zip(("", ".pub"), new_key("rsa")):
        image.add(f"/etc/ssh/ssh_host_rsa_key{suffix}", text, 0o600)
    image.add("/etc/ssh/ssh_host_dsa_key.pub", "ssh-dss AAAAB damaged\n")

    out = image.boot(KEEP).out

    paths = sorted(image.path("/etc/ssh").glob("ssh_host_[er]*.pub"))
    printed = [subprocess.check_output(["ssh-keygen", "-lf", path], text=True) for path in paths]
    assert len(paths) == 3
    assert between(out, "FINGERPRINTS") == "".join(printed)
    assert between(out, "KEYS") == "".join(path.read_text() for path in paths)
    assert f"{'#' * 61}\n-----BEGIN SSH HOST KEY FINGERPRINTS" in out
    assert "HOST KEY" not in image.boot().out


@pytest.mark.parametrize(
    ("config", "counts"),
    [
        ("ssh: {emit_keys_to_console: false}", [0, 0]),
        ("ssh_fp_console_blacklist: [ssh-ed25519]", [1, 2]),
        ("ssh_key_console_blacklist: [ssh-ed25519, ecdsa-sha2-nistp256]", [2, 0]),
    ],
)
@pytest.mark.needs("ssh-keygen")
def test_what_is_hidden_is_not_shown(image, config, counts):
    out = image.boot(KEEP + config).out

    assert [between(out, title).count("\n") for title in ("FINGERPRINTS", "KEYS")] == counts
