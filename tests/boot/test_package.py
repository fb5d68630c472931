import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.boot.harness import images, typical
from tests.support import builders


def build_package(project, folder, **env):
    env = {**os.environ, "PYTHON": sys.executable, **env}
    built = subprocess.check_output([project / "scripts/build-deb", folder], env=env, text=True)
    return Path(built.strip()).read_bytes()


def older_package(folder):
    """An earlier build of the same version, whose `install` writes another launcher."""
    shutil.copytree(images.snapshot(images.PROJECT)[0], folder)
    shutil.copytree(images.PROJECT / "scripts", folder / "scripts")
    shutil.copy(images.PROJECT / "LICENSE", folder)
    with open(folder / "tiny_ci/commands/installing.py", "a") as source:
        source.write('LAUNCHER += "# the older build\\n"\n')
    return build_package(folder, folder, SOURCE_DATE_EPOCH="1700000000")


def test_the_debian_package_replaces_cloud_init_upgrades_and_goes_cleanly(make_machine, tmp_path):
    machine = make_machine("cloud-init")
    machine.write("srv/older.deb", older_package(tmp_path / "older"))
    machine.write("srv/tiny-ci.deb", build_package(images.PROJECT, tmp_path))
    machine.seed_from(typical.SEED)
    config = machine.read("etc/cloud/cloud.cfg")

    machine.out("apt-mark auto sudo; apt-get install -y /srv/older.deb", timeout=180)
    assert "the older build" in machine.read("usr/bin/tiny-ci")
    machine.out("apt-get install -y --autoremove /srv/tiny-ci.deb", timeout=180)

    assert "the older build" not in machine.read("usr/bin/tiny-ci")
    assert machine.path("usr/sbin/dhcpcd").exists()  # only cloud-init had asked for it
    assert machine.boot() == "running"
    assert (
        machine.out("cloud-init status; readlink /usr/bin/cloud-init") == "status: done\ntiny-ci\n"
    )
    assert (typical.missing(machine), typical.runcmd_runs(machine)) == ([], 1)
    assert machine.read("etc/cloud/cloud.cfg") == config
    assert machine.out("ls /usr/lib/tiny-ci/*/*.pyc").endswith("/tiny_ci_bundle.pyc\n")

    machine.out("apt-get purge -y tiny-ci", timeout=180)
    machine.poweroff()

    assert machine.boot() == "running"
    assert machine.out("find /etc /usr -name '*tiny?ci*' -o -lname '*tiny-ci*'") == ""
    # With these left, a cloud-init that is installed again would stay disabled.
    assert machine.out("find /etc/systemd /var/lib/systemd -name 'cloud-*' ! -type d") == ""
    assert machine.read("etc/cloud/cloud.cfg") == config


def test_install_from_outside_compiles_for_the_images_own_python(make_machine):
    machine = make_machine("none")
    machine.seed_from(typical.SEED)
    argv = [sys.executable, "-m", "tiny_ci", "install", "--root", machine.root]

    done = subprocess.run(argv, cwd=images.PROJECT, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert machine.boot() == "running"
    assert (typical.missing(machine), typical.runcmd_runs(machine)) == ([], 1)
    assert machine.out("tiny-ci install").endswith(": 0 changed\n")


def test_the_rpms_files_boot_and_an_upgrade_leaves_a_disabled_unit(make_machine, tmp_path):
    machine = make_machine("none")
    machine.seed_from(typical.SEED)
    package = builders.build_rpm(tmp_path)
    rpm = ["rpm", f"--root={machine.root}", "--dbpath=/var/lib/rpm", "--nodeps", "-U", package]

    subprocess.run(rpm, check=True)

    assert machine.boot() == "running"
    assert (typical.missing(machine), typical.runcmd_runs(machine)) == ([], 1)
    assert machine.out("cloud-init status") == "status: done\n"
    assert machine.path(f"usr/lib/tiny-ci/{sys.implementation.cache_tag}").is_dir()

    machine.out("systemctl disable cloud-init.target")
    machine.poweroff()
    subprocess.run([*rpm, "--replacepkgs"], check=True)
    assert machine.run_offline("systemctl is-enabled cloud-init.target").stdout == "disabled\n"
