import json
import os
import subprocess
from urllib.parse import parse_qsl

import pytest

from tests.modules.test_phone_home import post
from tests.support import tools
from tests.support.accounts import new_key
from tests.support.image import KEY, needs_root

DEFAULTS = "/etc/default/dropbear"
FILE = f"EnvironmentFile=-{DEFAULTS}\n"
DEBIAN = f'Environment=PORT=22\n{FILE}ExecStart=/usr/sbin/dropbear -EF -p "$PORT" $EXTRA_ARGS\n'
YOCTO = (
    f'Environment="KEY_DIR=/etc/dropbear"\n{FILE}'
    "ExecStart=-/usr/sbin/dropbear -i \\\n -r ${KEY_DIR}/dropbear_rsa_host_key $EXTRA_ARGS\n"
)


def install(image, service=DEBIAN, name="dropbear.service"):
    tools.need("dropbearkey")
    image.add("/usr/sbin/dropbear", "", 0o755)
    image.add(f"/usr/lib/systemd/system/{name}", f"[Service]\n{service}")


def public_keys(image, folder="/etc/dropbear"):
    """By file name, as dropbearkey reads them."""
    found = {}
    for path in image.path(folder).iterdir():
        printed = subprocess.check_output(["dropbearkey", "-y", "-f", path], text=True)
        found[path.name] = " ".join(printed.splitlines()[1].split()[:2])
    return found


def test_each_instance_gets_keys_which_are_shown_mended_and_cleaned(image):
    install(image)
    image.add("/etc/dropbear/dropbear_rsa_host_key", "baked")

    result = image.boot("users: []")

    first = public_keys(image)
    assert sorted(first) == ["dropbear_ecdsa_host_key", "dropbear_ed25519_host_key"]
    assert all(f"\n{key}\n" in result.out for key in first.values())
    assert (result.problems, os.listdir(image.path("/etc/ssh"))) == ([], ["sshd_config"])
    assert image.mode("/etc/dropbear/dropbear_ecdsa_host_key") == 0o600
    os.truncate(image.path("/etc/dropbear/dropbear_ecdsa_host_key"), 60)
    image.boot()
    assert first.items() & public_keys(image).items() == {max(first.items())}
    image.boot("users: []", instance_id="i-2")
    assert not first.items() & public_keys(image).items()
    image.cli("clean", "--all")
    assert public_keys(image) == {}


def test_phone_home_posts_dropbears_keys(image, serve):
    install(image)
    image.boot("users: []")
    web, keys = serve(lambda request: ""), public_keys(image)

    post(image, web.url)

    form = dict(parse_qsl(web.requests[0].body.decode()))
    assert [form[f"pub_key_{kind}"].strip() for kind in ("ed25519", "ecdsa", "rsa")] == [
        keys["dropbear_ed25519_host_key"],
        keys["dropbear_ecdsa_host_key"],
        "N/A",
    ]


def test_a_unit_that_names_its_key_gets_that_one(image):
    install(image, YOCTO, "dropbear@.service")
    image.add(DEFAULTS, "KEY_DIR=/var/lib/dropbear\n")

    out = image.boot("users: []").out

    assert f"\n{public_keys(image, '/var/lib/dropbear')['dropbear_rsa_host_key']}\n" in out
    assert not image.path("/etc/dropbear").exists()


def test_keys_are_kept_out_of_buildroots_folder_in_memory(image):
    install(image)
    image.path("/etc/dropbear").symlink_to("/var/run/dropbear")

    image.boot("users: []")

    assert not image.path("/etc/dropbear").is_symlink()
    assert len(public_keys(image)) == 2


def test_given_key_is_converted_and_a_bad_one_is_replaced(image):
    install(image)
    private, public = new_key("ed25519")
    given = json.dumps({"ed25519_private": private, "ecdsa_private": "junk"})

    result = image.boot(f"users: []\nssh_keys: {given}")

    assert [error.split(": ")[1] for error in result.errors] == ["ssh_keys.ecdsa_private"]
    assert public.startswith(public_keys(image)["dropbear_ed25519_host_key"])
    assert len(public_keys(image)) == 2


def test_dropbear_with_no_unit_beside_openssh_is_left_alone(image):
    image.add("/usr/sbin/dropbear", "", 0o755)
    image.add("/usr/sbin/sshd", "", 0o755)

    assert image.boot("{users: [], ssh_pwauth: false}").problems == []
    assert not image.path("/etc/dropbear").exists()


@pytest.mark.parametrize(
    ("before", "allow", "after"),
    [
        ("", "false", 'EXTRA_ARGS="-s"\n'),
        ('#EXTRA_ARGS="-s"', "false", '#EXTRA_ARGS="-s"\nEXTRA_ARGS="-s"\n'),
        ("EXTRA_ARGS='-b /etc/issue'\nA=1\n", "false", 'EXTRA_ARGS="-b /etc/issue -s"\nA=1\n'),
        ("EXTRA_ARGS=-sg\n", "false", "EXTRA_ARGS=-sg\n"),
        ('EXTRA_ARGS="-s -ws"\n', "true", 'EXTRA_ARGS="-w"\n'),
    ],
)
def test_passwords_are_switched_in_the_units_variable(image, before, allow, after):
    install(image)
    image.add(DEFAULTS, before)

    assert image.apply(f"ssh_pwauth: {allow}").problems == []

    assert image.read(DEFAULTS) == after
    assert image.apply(f"ssh_pwauth: {allow}").changes == []


@pytest.mark.parametrize("command", ["/usr/sbin/dropbear -F", "/usr/bin/wrapper $EXTRA_ARGS"])
def test_passwords_that_cannot_be_turned_off_are_an_error(image, command):
    install(image)
    drop_in = f"[Service]\nExecStart=\nExecStart={command}\n"
    image.add("/etc/systemd/system/dropbear.service.d/own.conf", drop_in)

    assert image.apply("ssh_pwauth: false").errors == [
        "set_passwords: ssh_pwauth for Dropbear: dropbear.service takes no arguments from an "
        "EnvironmentFile, so passwords stay on; add -s to its ExecStart"
    ]


@needs_root
def test_options_that_dropbear_lacks_never_widen_a_key(image):
    install(image)
    keys = [f'environment="A=b,c",no-pty,command="a,b" {KEY}', 'from="10.*" ssh-rsa AAAA']

    result = image.apply(json.dumps({"users": [{"name": "a", "ssh_authorized_keys": keys}]}))

    assert image.read("/home/a/.ssh/authorized_keys") == f'no-pty,command="a,b" {KEY}\n'
    assert [warning.split("'")[1] for warning in result.warnings] == ["environment", "from"]


@needs_root
def test_a_shell_is_listed_so_that_dropbear_takes_it(image):
    install(image)
    for shell in ("/bin/sh", "/bin/bash"):
        image.add(shell, "", 0o755)

    assert image.apply("users: [{name: a, shell: /bin/bash}]").problems == []
    assert image.read("/etc/shells") == "/bin/sh\n/bin/bash\n"
