import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.support.image import PROJECT
from tiny_ci.cli import devel, parser
from tiny_ci.commands import compiling

UNITS = "/usr/lib/systemd/system"
ARCHIVE = "/usr/lib/tiny-ci/source.zip"
BYTE_CODE = f"/usr/lib/tiny-ci/{sys.implementation.cache_tag}/tiny_ci_bundle.pyc"
COMPILED = {}


@pytest.fixture(autouse=True)
def compile_once(monkeypatch):
    """Compiling takes seconds, and the same archive always gives the same byte-code."""
    real = compiling._compile

    def remembered(host, *arguments):
        if (key := (host.read(ARCHIVE), *arguments)) not in COMPILED:
            COMPILED[key] = real(host, *arguments)
        return COMPILED[key]

    monkeypatch.setattr(compiling, "_compile", remembered)


def launch(image, *words):
    """Run the installed launcher with this Python, its paths leading into the image."""
    launcher = image.read("/usr/bin/tiny-ci").replace("/usr/lib/", f"{image.root}/usr/lib/")
    argv = [sys.executable, "-IS", "-c", launcher, *words]
    return subprocess.run(argv, capture_output=True, text=True, check=True, cwd="/").stdout


def test_install_is_repeatable_and_uninstall_undoes_it(image):
    before = image.snapshot()

    assert image.cli("install").code == 0

    assert image.link("/usr/bin/cloud-init") == "tiny-ci"
    assert image.link(f"{UNITS}/cloud-init.service") == "cloud-init-network.service"
    wanted = "/etc/systemd/system/cloud-init.target.wants/cloud-final.service"
    assert image.link(wanted) == f"{UNITS}/cloud-final.service"
    assert image.read("/etc/cloud/cloud.cfg") == (PROJECT / "conf/cloud.cfg").read_text()
    installed = image.snapshot()
    assert image.cli("install").out.endswith(": 0 changed\n")
    assert image.snapshot() == installed

    assert image.cli("uninstall").code == 0
    assert image.snapshot() == before


def test_the_images_own_config_stays(image):
    image.add("/etc/cloud/cloud.cfg", "users: []\n")

    image.cli("install")
    image.cli("uninstall")

    assert image.read("/etc/cloud/cloud.cfg") == "users: []\n"


def test_a_real_cloud_init_is_not_overwritten(image):
    image.add("/usr/bin/cloud-init", "#!/usr/bin/python3\n", 0o755)
    before = image.snapshot()

    run = image.cli("install")

    assert run.err == (
        "tiny-ci: cloud-init is installed here; remove it first; its /etc/cloud can stay\n"
    )
    assert (run.code, image.snapshot()) == (1, before)


def test_uninstall_spares_a_cloud_init_that_was_installed_since(image):
    image.cli("install")
    taken = (
        "/usr/bin/cloud-init",
        "/usr/share/bash-completion/completions/cloud-init",
        f"{UNITS}/cloud-final.service",
        f"{UNITS}/cloud-init.target",
    )
    for path in taken:
        image.path(path).unlink()
        image.add(path, "the real one")

    assert image.cli("uninstall").code == 0

    assert {image.read(path) for path in taken} == {"the real one"}
    assert [name for name in image.snapshot() if "tiny-ci" in name] == []


def test_an_upgrade_removes_a_unit_that_only_the_older_version_had(image):
    image.cli("install")
    with zipfile.ZipFile(image.path(ARCHIVE), "a") as archive:
        archive.writestr("units/tiny-ci-old.service", "[Unit]\n")
    image.add(f"{UNITS}/tiny-ci-old.service", "[Unit]\n")

    image.cli("install")

    assert image.read(f"{UNITS}/tiny-ci-old.service") is None


def test_a_damaged_install_is_mended_or_removed(image):
    before = image.snapshot()
    image.cli("install")
    whole = image.path(ARCHIVE).read_bytes()

    image.add(ARCHIVE, whole[:1000])
    assert image.cli("install").code == 0
    assert image.path(ARCHIVE).read_bytes() == whole

    image.add(ARCHIVE, whole[:100] + bytes(1000) + whole[1100:])
    assert image.cli("uninstall").code == 0
    assert image.snapshot() == before


def test_the_command_works_from_byte_code_alone_and_from_sources_alone(image):
    image.cli("install")
    archive = image.path(ARCHIVE)
    sources = archive.read_bytes()

    archive.unlink()
    assert launch(image, "features").startswith("NETWORK_CONFIG_V1")

    archive.write_bytes(sources)
    image.add(BYTE_CODE, b"another Python's")
    assert launch(image, "features").startswith("NETWORK_CONFIG_V1")


def test_it_warns_of_what_would_spoil_the_boot(image):
    image.add("/usr/bin/python3.99", "", 0o755)
    image.path("/usr/bin/python3").symlink_to("python3.99")
    image.add("/etc/fstab", "/dev/sdb /mnt auto x-systemd.requires=cloud-final.service 0 2\n")

    warnings = image.cli("install").err.splitlines()

    assert len(warnings) == 4
    for warning, word in zip(warnings, ("byte-compiled", "PyYAML", "no systemd", "/mnt")):
        assert word in warning


def test_it_warns_of_a_python_that_is_too_old(image):
    image.add("/usr/libexec/platform-python3.6", "", 0o755)
    image.path("/usr/bin/python3").symlink_to("/usr/libexec/platform-python3.6")

    assert "python3 in the image is 3.6, so no boot will work" in image.cli("install").err


def test_an_image_with_a_split_usr_gets_its_units_where_its_systemd_looks(image):
    image.add("/lib/systemd/systemd", "", 0o755)

    image.cli("install")

    assert image.path("/lib/systemd/system/cloud-init-local.service").is_file()


@pytest.mark.needs("man")
def test_the_man_page_is_clean_and_has_every_command(image):
    image.cli("install")

    page = image.path("/usr/share/man/man1/tiny-ci.1")
    shown = subprocess.run(["man", "--warnings", "-l", page], capture_output=True, text=True)

    assert shown.stderr == ""
    for name in (*parser.COMMANDS, *devel.TOOLS, *parser.PROGRAMS, "--exit-code"):
        assert name in shown.stdout


@pytest.fixture(scope="module")
def completion(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    install = [sys.executable, "-m", "tiny_ci", "install", "--root", root]
    subprocess.run(install, cwd=PROJECT, check=True, capture_output=True)
    return root / "usr/share/bash-completion/completions/tiny-ci"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("s", "status single schema"),
        ("status --w", "--wait"),
        ("status --format j", "json"),
        ("--root /mnt single --name runc", "runcmd"),
        ("devel ma", "make-mime"),
        ("devel make-mime --at", "--attach"),
        ("modules --mode = f", "final"),  # as bash splits --mode=f
        ("modules --mode init --li", "--list"),
        ("analyze ", "show blame dump boot"),
        ("plan ", ""),  # so bash offers file names
        ("analyze --infile ", ""),
    ],
)
def test_bash_completes(completion, typed, offered):
    script = (
        '. "$0"; COMP_WORDS=(tiny-ci "$@"); COMP_CWORD=$#; '
        '_tiny_ci tiny-ci "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}"'
    )
    argv = ["bash", "-c", script, completion, *typed.split(" ")]

    printed = subprocess.check_output(argv, text=True)

    assert printed == f"{offered}\n"


def test_a_wheel_carries_all_that_install_needs_and_two_dependencies(image, tmp_path):
    """Built and unpacked without an index: no test reaches another host."""
    if os.environ.get("CI") != "true":  # there, a skip would pass for a success
        pytest.importorskip("setuptools", minversion="70.1")
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("tiny_ci", "units", "conf"):
        shutil.copytree(PROJECT / name, source / name)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, source)
    build = "import setuptools.build_meta as backend; backend.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    shutil.unpack_archive(next((source / "dist").glob("*.whl")), site, "zip")
    env = {**os.environ, "PYTHONPATH": f"{site}:{sysconfig.get_path('purelib')}"}
    (tmp_path / "a.yaml").write_text("#cloud-config\nhostname: web1\n")

    for words in (["install"], ["apply", tmp_path / "a.yaml"]):
        argv = [sys.executable, "-m", "tiny_ci", *words, "--root", image.root]
        subprocess.run(argv, cwd="/", env=env, check=True, capture_output=True)

    assert image.read("/etc/hostname") == "web1\n"
    assert image.cli("install").out.endswith(": 0 changed\n")
    metadata = next(site.glob("*.dist-info/METADATA")).read_text().splitlines()
    needed = [line for line in metadata if line.startswith("Requires-Dist") and "extra" not in line]
    assert needed == ["Requires-Dist: PyYAML>=5.4", "Requires-Dist: urllib3>=1.25"]


def test_files_that_a_power_cut_emptied_are_written_again(image):
    image.cli("install")
    emptied = [BYTE_CODE, ARCHIVE, "/usr/bin/tiny-ci", f"{UNITS}/cloud-final.service"]
    for path in emptied:
        image.path(path).write_bytes(b"")

        assert not image.cli("install").out.endswith(": 0 changed\n")

        assert image.path(path).read_bytes()


def test_units_whose_names_were_the_other_way_round_are_upgraded(image):
    """As release 1.1.0 left them."""
    image.cli("install")
    fresh, wants = image.snapshot(), image.path("/etc/systemd/system/cloud-init.target.wants")
    real, alias = image.path(f"{UNITS}/cloud-final.service"), "tiny-ci-final.service"
    real.replace(real.with_name(alias))
    real.symlink_to(alias)
    (wants / real.name).unlink()
    (wants / alias).symlink_to(f"{UNITS}/{alias}")

    assert image.cli("install").code == 0

    assert image.snapshot().keys() == fresh.keys()
    assert (real.is_symlink(), image.link(f"{UNITS}/{alias}")) == (False, real.name)
