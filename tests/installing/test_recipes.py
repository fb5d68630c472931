"""The recipes in conf/packaging name what the package imports, and their commands work."""

import ast
import hashlib
import os
import re
import subprocess
import sys

from tests.support import builders
from tests.support.builders import PACKAGING, RECIPE, SPEC
from tests.support.image import PROJECT
from tiny_ci import __version__

BUILDROOT = PACKAGING / "buildroot"
# Where OpenEmbedded's python3-manifest.json puts each module. Look a new one up there.
YOCTO = {
    "core": """__future__ argparse ast binascii codecs collections contextlib copy errno fnmatch
        functools grp importlib io ipaddress itertools marshal math os pathlib posixpath pwd re
        select shutil signal stat struct subprocess sys threading time traceback types typing
        urllib zlib _operator _thread""",
    "ctypes": "ctypes _ctypes",
    "compression": "gzip tarfile zipfile",
    "crypt": "hashlib",
    "io": "_socket socket ssl tempfile termios",
    "json": "json _json",
    "math": "random",
    "netclient": "base64 ftplib hmac http uuid",
    "pickle": "pickletools",
    "pyyaml": "yaml",
    "shell": "shlex",
    **{n: n for n in ("datetime", "difflib", "email", "fcntl", "syslog", "urllib3", "xml")},
}
# Buildroot's python3 has every other module always. A socket needs unicodedata for host names.
OPTIONS = {
    "PYTHON3_BZIP2": "bz2",
    "PYTHON3_CURSES": "curses",
    "PYTHON3_PYEXPAT": "xml",
    "PYTHON3_SQLITE": "sqlite3",
    "PYTHON3_SSL": "ssl",
    "PYTHON3_UNICODEDATA": "socket unicodedata",
    "PYTHON3_XZ": "lzma",
    "PYTHON3_ZLIB": "gzip zlib",
    "PYTHON_PYYAML": "yaml",
    "PYTHON_URLLIB3": "urllib3",
}
# tiny-ci works without these; docs/embedded.md says how.
OPTIONAL = {"ctypes", "_ctypes", "jinja2", "ssl", "syslog"}


def imported():
    found = set()
    for source in (PROJECT / "tiny_ci").rglob("*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                found.update([getattr(node, "module", "") or alias.name for alias in node.names])
    return {name.partition(".")[0] for name in found} - {"tiny_ci"}


def holding(modules, packages):
    return {package for package, names in packages.items() if modules & set(names.split())}


def variable(name):
    value = re.search(rf'(?ms)^{re.escape(name)} \+?= "(.*?)"', RECIPE.read_text())[1]
    return set(value.split()) - {"\\"}


def test_the_yocto_recipe_depends_on_what_is_imported_and_no_more():
    modules = imported() - {"jinja2"}
    needed = holding(modules - OPTIONAL, YOCTO)

    assert modules - set(" ".join(YOCTO.values()).split()) == set()
    assert variable("RDEPENDS:${PN}") == {"shadow", *(f"python3-{name}" for name in needed)}
    assert variable("RRECOMMENDS:${PN}") == {
        f"python3-{name}" for name in holding(modules, YOCTO) - needed
    }


def test_the_buildroot_package_selects_what_is_imported_and_no_more():
    menu = (BUILDROOT / "package/tiny-ci/Config.in").read_text()

    selected = set(re.findall(r"select BR2_PACKAGE_(\w+)", menu))

    assert selected == holding(imported() - OPTIONAL, OPTIONS)


def test_the_rpm_requires_what_the_wheel_does():
    wanted = re.findall(r"(?m)^    (\w+)>=", (PROJECT / "setup.cfg").read_text())

    named = re.findall(r"(?m)^(?:Requires|Suggests): +python3dist\((\w+)\)", SPEC.read_text())

    assert named == [name.lower() for name in wanted]


def test_the_version_the_licence_and_the_units_are_in_step():
    units = {path.name for path in PROJECT.glob("units/*") if "WantedBy=" in path.read_text()}
    checksum = hashlib.md5((PROJECT / "LICENSE").read_bytes()).hexdigest()
    in_spec = dict(re.findall(r"(?m)^(Version:|%global units) +(.*)", SPEC.read_text()))

    assert variable("PV") == {in_spec["Version:"]} == {__version__}
    assert variable("LIC_FILES_CHKSUM") == {f"file://LICENSE;md5={checksum}"}
    assert variable("SYSTEMD_SERVICE:${PN}") == set(in_spec["%global units"].split()) == units


def test_the_yocto_recipes_sources_install_and_every_file_is_packaged(tmp_path):
    source, root = tmp_path / "source", tmp_path / "image"
    source.mkdir(), root.mkdir()
    checkout = re.search(r'"\${THISDIR}/(.*):"', RECIPE.read_text())[1]
    names = [re.match("file://(.*);", url)[1] for url in variable("SRC_URI")]
    subprocess.run(["cp", "-r", "--parents", *names, source], cwd=RECIPE.parent / checkout)
    task = re.search(r"(?ms)^do_install\(\) {(.*?)^}", RECIPE.read_text())[1]
    env = {**os.environ, "S": source, "D": root, "PYTHON": sys.executable}

    done = subprocess.run(["sh", "-ec", task], env=env, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    own = (path.replace("${nonarch_libdir}", "usr/lib") for path in variable("FILES:${PN}"))
    packaged = tuple(f"{root}/{folder}/" for folder in ("etc", "usr/bin", *own))
    files = [str(path) for path in root.rglob("*") if not path.is_dir()]
    assert f"{root}/usr/bin/tiny-ci" in files
    assert [path for path in files if not path.startswith(packaged)] == []


def test_the_buildroot_packages_commands_install(tmp_path):
    """Make reads the package's file; a two-line rule stands in for Buildroot."""
    for folder in ("host/bin", "target", "build"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "host/bin/python3").symlink_to(sys.executable)
    (tmp_path / "Makefile").write_text(
        f"include {BUILDROOT}/external.mk\nbuild/installed:\n"
        "\trsync -a $(TINY_CI_OVERRIDE_SRCDIR_RSYNC_EXCLUSIONS) $(TINY_CI_SITE)/ $(@D)\n"
        "\t$(TINY_CI_INSTALL_TARGET_CMDS)\n"
    )
    folders = [f"{name.upper()}_DIR={tmp_path / name}" for name in ("host", "target")]
    builders.program("rsync")

    argv = [builders.program("make"), f"BR2_EXTERNAL_TINY_CI_PATH={BUILDROOT}", *folders]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(os.listdir(tmp_path / "build")) == ["LICENSE", "conf", "tiny_ci", "units"]
    assert (tmp_path / "target/usr/lib/tiny-ci" / sys.implementation.cache_tag).is_dir()
