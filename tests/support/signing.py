"""Keys, and seeds signed as a server does it: with sha256sum and ssh-keygen alone."""

import subprocess

SIGNERS = "/etc/cloud/allowed_signers"
SIGN = """\
set -e
rm -f seed-manifest.sig
{ echo "time $2"; sha256sum $(ls *-data network-config 2>/dev/null); } > seed-manifest
ssh-keygen -q -Y sign -n "$3" -f "$1" seed-manifest
"""


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def new_key(path, passphrase=""):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-C", "", "-f", path)
    return path


def public(key):
    return key.with_suffix(".pub").read_text()


def sign(folder, key, year=2030, namespace="tiny-ci-seed"):
    run("sh", "-c", SIGN, "sh", key, f"{year}-01-31T12:00:00Z", namespace, cwd=folder)
