"""What image builders have: no privilege, other Pythons, and the recipes."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.image import PROJECT
from tiny_ci import __version__

PACKAGING = PROJECT / "conf/packaging"
RECIPE = PACKAGING / "meta-tiny-ci/recipes-core/tiny-ci/tiny-ci_git.bb"
SPEC = PACKAGING / "tiny-ci.spec"
PYTHONS = Path(os.environ.get("PYTHONS_CACHE", "/var/cache/tiny-ci-python"))
BUILDER = 64123
# It may read the checkout and Python, wherever they are, and has no other privilege.
AS_BUILDER = (
    "setpriv", f"--reuid={BUILDER}", f"--regid={BUILDER}", "--clear-groups",
    "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search",
)  # fmt: skip


def program(name):
    tools.need(name)
    return name


def minor_of(python):
    return int(subprocess.check_output([python, "-c", "import sys; print(sys.version_info[1])"]))


def other_python():
    """One of another version than this one, and that version."""
    for python in sorted(PYTHONS.glob("*/bin/python3"), reverse=True):
        if (minor := minor_of(python)) != sys.version_info.minor:
            return python, minor
    pytest.skip("needs another version of Python: run .ci/run")


def build_rpm(top, *options):
    (top / "SOURCES").mkdir(parents=True, exist_ok=True)
    with tarfile.open(top / f"SOURCES/tiny-ci-{__version__}.tar.gz", "w:gz") as sources:
        for name in ("tiny_ci", "units", "conf", "docs", "LICENSE", "README.md"):
            sources.add(PROJECT / name, f"tiny-ci-{__version__}/{name}")
    macros = [f"_topdir {top}", f"_dbpath {top}/db", f"__python3 {sys.executable}"]
    argv = [program("rpmbuild"), "-bb", "--nodeps", *(f"-D{macro}" for macro in macros), *options]
    done = subprocess.run([*argv, SPEC], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return max(top.glob("RPMS/noarch/*.rpm"))
