"""`install` into a staging folder, and for another Python than the one that runs it."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import builders
from tests.support.image import PROJECT

LIBRARY = "usr/lib/tiny-ci"


def install(root, *options, source=PROJECT, umask=0o022, **env):
    """Without PyYAML, which a builder's own Python may lack."""
    root.mkdir(parents=True, exist_ok=True)
    argv = [sys.executable, "-BS", "-m", "tiny_ci", "install", "--root", root, "--no-docs"]
    options = {"args": [*argv, *options], "env": {**os.environ, **env}, "umask": umask}
    return subprocess.run(**options, cwd=source, capture_output=True, text=True)


def give_python(image, minor):
    """It cannot run here, as that of a foreign architecture."""
    image.add(f"/usr/bin/python3.{minor}", "\x7fELF", 0o755)
    image.path("/usr/bin/python3").symlink_to(f"python3.{minor}")
    image.add(f"/usr/lib/python3.{minor}/site-packages/yaml/__init__.py")
    image.add("/usr/lib/systemd/systemd", "", 0o755)


def features(root, python):
    launcher = (root / "usr/bin/tiny-ci").read_text().replace("/usr/lib/", f"{root}/usr/lib/")
    return subprocess.check_output([python, "-IS", "-c", launcher, "features"], text=True, cwd="/")


def test_staging_folders_are_equal_whatever_the_path_umask_and_hash_seed(tmp_path):
    python, minor = builders.other_python()
    for name in ("tiny_ci", "units", "conf"):
        shutil.copytree(PROJECT / name, tmp_path / "copy" / name, copy_function=shutil.copyfile)
    roots, tarballs = (tmp_path / "a", tmp_path / "longer/b"), []

    for root, source, umask in zip(roots, (PROJECT, tmp_path / "copy"), (0o022, 0o077)):
        env = {"SOURCE_DATE_EPOCH": "1700000000", "PYTHONHASHSEED": str(umask)}
        done = install(root, "--python", python, source=source, umask=umask, **env)
        assert (done.returncode, done.stderr) == (0, "")
        tarballs.append(subprocess.check_output(["tar", "--sort=name", "-cC", root, "."]))

    assert tarballs[0] == tarballs[1]
    assert {path.lstat().st_mtime for path in roots[0].rglob("*")} == {1700000000}
    assert sorted(os.listdir(roots[0] / LIBRARY)) == [f"cpython-3{minor}", "source.zip"]
    assert not (roots[0] / "usr/share").exists()
    (roots[0] / LIBRARY / "source.zip").unlink()
    assert features(roots[0], python).startswith("NETWORK_CONFIG_V1")


def test_a_python_on_the_path_that_matches_the_image_is_used(image, tmp_path):
    python, minor = builders.other_python()
    give_python(image, minor)

    done = install(image.root, PATH=str(python.parent))

    assert (done.returncode, done.stderr) == (0, "")
    image.path(f"{LIBRARY}/source.zip").unlink()
    assert features(image.root, python).startswith("NETWORK_CONFIG_V1")


def test_without_a_python_that_matches_the_sources_run(image, tmp_path):
    give_python(image, 99)
    (tmp_path / "python3.99").symlink_to(sys.executable)  # only its name matches

    done = install(image.root, PATH=str(tmp_path))

    assert (done.returncode, done.stderr.count("\n")) == (0, 1)
    assert done.stderr.startswith("warning: no python3.99 can be run here")
    assert os.listdir(image.path(LIBRARY)) == ["source.zip"]
    assert features(image.root, sys.executable).startswith("NETWORK_CONFIG_V1")


@pytest.mark.parametrize(
    ("python", "said"),
    [
        (sys.executable, "and the image has 3.99; give --python a python3.99"),
        ("no-such-python", "does not run here as CPython 3.9 or later"),
        ("/bin/true", "does not run here as CPython 3.9 or later"),
    ],
)
def test_a_python_that_is_unfit_changes_nothing(image, python, said):
    image.add("/usr/bin/python3", "", 0o755)  # a copy, so only its library tells the version
    image.add("/usr/lib/python3.99/os.pyc")
    before = image.snapshot()

    run = image.cli("install", "--python", python)

    assert (run.code, run.err.count("\n"), image.snapshot()) == (1, 1, before)
    assert said in run.err


def test_no_enable_holds_against_presets_until_one_names_the_units(image):
    give_python(image, 99)
    systemctl = [builders.program("systemctl"), f"--root={image.root}"]

    def enabled_after_presets():
        subprocess.run([*systemctl, "preset-all"], check=True, capture_output=True)
        return {path.name for path in image.root.glob("etc/systemd/system/*.wants/*")}

    before = image.snapshot()
    image.cli("install", "--no-enable")
    assert not image.path("/etc/systemd").exists()
    assert enabled_after_presets() == set()

    image.add(own := "/usr/lib/systemd/system-preset/98-own.preset", "enable cloud-init.target\n")
    assert enabled_after_presets() == {"cloud-init.target"}

    image.add(own, "disable *\n")
    image.cli("install")
    assert len(enabled_after_presets()) == 5

    image.path(own).unlink()
    image.cli("install", "--no-enable")
    image.cli("uninstall")
    assert image.snapshot() == before
