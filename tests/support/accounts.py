"""Looking at an image's accounts, and running without some of this machine's programs."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tiny_ci.host.fs.tree import PROGRAM_FOLDERS

HASHES = [
    "$y$j9T$F5Jx5fExrKuPp53xLKQ..1$X3DX6M94c7o.9agCG9G317fhZg9SqC.5i5rd.RhAtQ7",
    "$2b$05$abcdefghijklmnopqrstuuWG29KuyeAicPCJODk1zjyGvyQUU2awu",
    "$6$rounds=4096$salt$abcdefghijklmnopqrstuvwxyz",
]
APPLETS = ("adduser", "addgroup", "chpasswd")


def fields(image, file, name):
    rows = (line.split(":") for line in image.read(f"/etc/{file}").splitlines())
    return next((row for row in rows if row[0] == name), None)


def groups_of(image, name):
    rows = (line.split(":") for line in image.read("/etc/group").splitlines())
    return {row[0] for row in rows if name in row[3].split(",")}


def is_password(image, name, password):
    crypt = ctypes.CDLL("libcrypt.so.1").crypt
    crypt.restype = ctypes.c_char_p
    stored = fields(image, "shadow", name)[1].encode()
    return crypt(password.encode(), stored) == stored


def busybox():
    path = Path(os.environ.get("LAB_CACHE", "/var/cache/tiny-ci-lab")) / "busybox"
    if not path.is_file():
        pytest.skip("needs a BusyBox with adduser: run scripts/build-busybox")
    return path.read_bytes()


def without_programs(image, programs, *words):
    """Run a command on the image, in a mount namespace that hides these programs. Needs root."""
    paths = [shutil.which(program, path=":".join(PROGRAM_FOLDERS)) for program in programs]
    script = "".join(f"mount --bind /dev/null {path} && " for path in paths if path) + 'exec "$@"'
    return image.process(*words, wrapper=["unshare", "--mount", "sh", "-c", script, "sh"])


def new_key(kind):
    """The text of a private key and of its public half."""
    with tempfile.TemporaryDirectory() as folder:
        bits = ["-b", "2048"] if kind == "rsa" else []
        argv = ["ssh-keygen", "-q", "-t", kind, *bits, "-N", "", "-C", "a note", "-f", "key"]
        subprocess.run(argv, cwd=folder, check=True)
        return Path(folder, "key").read_text(), Path(folder, "key.pub").read_text()
