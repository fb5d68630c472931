"""Every repository, keyserver and installer here is a file or a mock inside the machine."""

import json
import re
import time

import pytest

from tests.boot.harness import images

NO_OTHER_SOURCES = """
set -e
rm -rf /etc/apt/sources.list /etc/apt/sources.list.d/* /var/lib/apt/lists/* /etc/yum.repos.d
sed -i /Proxy/Id /etc/apt/apt.conf.d/*
echo 127.0.1.1 lab.test lab >> /etc/hosts
"""
# deb NAME VERSION [POSTINST [CONTROL-LINE]]
DEB = r"""
deb() {
    mkdir -p /tmp/$1/DEBIAN /srv/repo
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: test\nDescription: test\n%b' \
        $1 $2 "$4" > /tmp/$1/DEBIAN/control
    printf '#!/bin/sh\n%s\n' "$3" > /tmp/$1/DEBIAN/postinst
    chmod 755 /tmp/$1/DEBIAN/postinst
    dpkg-deb -b /tmp/$1 /srv/repo/$1_$2.deb
}
"""
INDEX = "cd /srv/repo; apt-ftparchive packages . > Packages; apt-ftparchive release . > Release\n"
SIGN = """
gpg --batch --passphrase '' --quick-generate-key test ed25519 sign never
gpg --clearsign -o InRelease Release
gpg --armor --export > /srv/key.asc
gpg --with-colons --fingerprint | awk -F: '/^fpr/ {printf $10}' > /srv/fingerprint
gpgconf --kill all
"""
RELEASE = "/repo/./Release"
LOCAL = "echo 'deb [trusted=yes] file:/srv/repo ./' > /etc/apt/sources.list\n"
HOLD_LOCK = """\
import fcntl, os, time
lock = open("/var/lib/dpkg/lock-frontend", "w")
fcntl.lockf(lock, fcntl.LOCK_EX)
while "Waiting for the package lock" not in open("/var/log/cloud-init-output.log").read():
    time.sleep(0.1)
"""
READ_CLIENT_RB = """\
module Chef; module Log; Formatter = Struct.new(:show_time).new; end; end
class Reader
  def method_missing(name, value) = (puts value if name == :validation_client_name)
end
Reader.new.instance_eval(File.read("/etc/chef/client.rb"))
"""
OTHER_MANAGERS = ["dnf", "rpm", "createrepo-c", "zypper", "pacman-package-manager", "python3-pip"]
# Each makes version $2 of the package $1, and indexes it.
RPM = r"""
printf 'Name: %s\nVersion: %s\nRelease: 2\nSummary: test\nLicense: MIT\nBuildArch: noarch\n' $1 $2 \
    > /tmp/spec
printf '%%description\n%%files\n' >> /tmp/spec
rpmbuild -bb --define '_rpmdir /srv/1.10' /tmp/spec && createrepo_c /srv/1.10
"""
PACMAN = r"""
mkdir -p /srv/arch /tmp/$1-$2-2 && cd /tmp
printf 'pkgname = %s\npkgver = %s-2\narch = any\n' $1 $2 > .PKGINFO
tar czf /srv/arch/$1-$2.tar.gz .PKGINFO
printf '%%FILENAME%%\n%s\n\n%%NAME%%\n%s\n\n%%VERSION%%\n%s-2\n' $1-$2.tar.gz $1 $2 > $1-$2-2/desc
tar czf /srv/arch/test.db $1-$2-2 && touch -d "+$2 min" /srv/arch/test.db
"""
# By distro: how to make a package, the file of its repositories, and that file's text.
REPOSITORIES = {
    "sles": (RPM, "etc/zypp/repos.d/test.repo", "[test]\nbaseurl={}/1.10\ngpgcheck=0\n"),
    "arch": (PACMAN, "etc/pacman.conf", "[test]\nSigLevel = Never\nServer = {}/arch\n"),
}
GEMS = """
cd /tmp; mkdir bin; echo 'File.write("/srv/calls", "chef-client\\n", mode: "a")' > bin/chef-client
for gem in chef:1 chef:2 chef-bin:1 chef-bin:2; do
    echo "Gem::Specification.new('${gem%:*}', '${gem#*:}') { |s| s.summary = s.author = 'test'
        s.executables = ['chef-client'] if s.name == 'chef-bin' }" > spec
    gem build --output /${gem%:*}-${gem#*:}.gem spec
done
echo 'install: --local' > /etc/gemrc
"""
WHEEL = r"""
cd /tmp; info=ansible_core-1.dist-info; mkdir -p $info ansible_core-1.data/scripts /srv/wheels
printf 'Metadata-Version: 2.1\nName: ansible-core\nVersion: 1\n' > $info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > $info/WHEEL; touch $info/RECORD
install /srv/fake ansible_core-1.data/scripts/ansible-pull
python3 -m zipfile -c /srv/wheels/ansible_core-1-py3-none-any.whl ansible_core-1.*
printf '[global]\nno-index = true\nfind-links = /srv/wheels\n' > /etc/pip.conf
"""
POWER_OFF = "[Unit]\nSuccessAction=poweroff-force\n"
LOGGING = '#!/bin/sh\necho "${0##*/} $*" >> /srv/calls\n'


@pytest.fixture
def machine(make_machine):
    machine = make_machine(packages=images.CONSUMERS)
    machine.out(NO_OTHER_SOURCES)
    return machine


def status(machine):
    return json.loads(machine.run("cloud-init status --format=json").stdout)


def rerun(machine, *modules):
    runs = (machine.run(f"tiny-ci single --name {name}") for name in modules)
    return "".join(run.stdout + run.stderr for run in runs)


def versions(machine, *names):
    return machine.out(f"dpkg-query -W {' '.join(names)}").split()


def serve_repository(machine):
    files = {
        f"/repo/./{path.name}": path.read_bytes() for path in machine.path("srv/repo").iterdir()
    }
    lookup = f"/pks/lookup?op=get&options=mr&search=0x{machine.read('srv/fingerprint')}"
    return machine.serve({**files, lookup: machine.read("srv/key.asc")})


def test_apt_installs_from_a_signed_repository_despite_a_held_lock_and_an_unknown_name(machine):
    machine.out(f"""set -e; {DEB}
        deb one 1 'echo hello from one'; deb two 1; deb two 2; deb no-such 1; deb library 1
        deb broken 1 'exit 1'; deb three 1
        dpkg -i /srv/repo/library_1.deb; apt-mark auto library
        {INDEX}{SIGN}""")
    mock = serve_repository(machine)
    machine.write("srv/hold.py", HOLD_LOCK)
    machine.seed(f"""#cloud-config
bootcmd: [systemd-run --no-block python3 /srv/hold.py]
apt_pipelining: false
apt:
  debconf_selections: {{a: one one/word string two words}}
  sources:
    local:
      source: deb [signed-by=$KEY_FILE] {mock.url}/repo ./
      keyid: {machine.read("srv/fingerprint")}
      keyserver: hkp://127.0.0.1:{mock.port}
package_update: true
packages: [one, no.such, [two, 1], sudo, library]
""")
    machine.boot()

    assert status(machine)["errors"] == [
        "package_update_upgrade_install: install: cannot install no.such: "
        "apt-get exited with 100: E: Unable to locate package no.such"
    ]
    assert versions(machine, "one", "two") == ["one", "1", "two", "1"]
    assert "install ok" not in machine.run("dpkg -s no-such").stdout
    assert "library" in machine.out("apt-mark showmanual").split()
    assert "two words" in machine.out("debconf-show one")
    log = machine.read("var/log/cloud-init-output.log")
    assert "hello from one" in log
    assert "Waiting for the package lock" in log
    assert mock.paths.count("/repo/./InRelease") == 1

    asked = len(mock.requests)
    machine.write("srv/installed.yaml", "#cloud-config\npackage_update: false\npackages: [one]\n")
    machine.out("rm /run/cloud-init/packages-refreshed")
    again = rerun(
        machine, "apt_configure", "package_update_upgrade_install --file /srv/installed.yaml"
    )
    assert again.count(": unchanged") == 2, again
    machine.write("srv/more.yaml", "#cloud-config\npackages: [one, no-such]\n")
    planned = machine.run("tiny-ci plan /srv/more.yaml").stdout
    assert ("package no-such" in planned, "package one" in planned) == (True, False), planned
    assert len(mock.requests) == asked

    machine.write("srv/more.yaml", "#cloud-config\npackages: [broken, three]\n")
    said = rerun(machine, "package_update_upgrade_install --file /srv/more.yaml")
    assert "cannot install broken: " in said
    assert "install ok installed" in machine.out("dpkg -s three")


def test_an_upgrade_waits_for_the_clock_reboots_once_and_the_rest_follows(machine):
    machine.out(f"""set -e; {DEB}
        deb kernel 1; dpkg -i /srv/repo/kernel_1.deb; deb kernel 2
        echo 'f /run/reboot-required' > /etc/tmpfiles.d/always.conf
        {INDEX}{SIGN}""")
    mock = serve_repository(machine)
    files = {**mock.handler, "/repo/./InRelease": 404}
    ahead = [re.sub(rb"Date: .*", b"Date: Thu, 01 Jan 2099 00:00:00 +0000", files[RELEASE])]
    mock.handler = lambda it: ahead.pop() if it.path == RELEASE and ahead else files.get(it.path)
    machine.seed(f"""#cloud-config
apt:
  primary: [{{arches: [default], search: ['{mock.url}/repo']}}]
  sources_list: deb [trusted=yes] $MIRROR ./
package_upgrade: true
package_reboot_if_required: true
runcmd: [echo ran >> /srv/log]
""")
    # The container's manager would start it again unseen, so a reboot powers it off.
    machine.write("etc/systemd/system/systemd-reboot.service.d/off.conf", POWER_OFF)
    machine.start()
    machine.wait_until_off()
    assert machine.read("srv/log") is None
    assert "Waiting for the clock" in machine.read("var/log/cloud-init-output.log")
    assert "package kernel (1 to 2)" in machine.read("var/log/cloud-init.log")

    assert machine.boot() == "running"
    assert machine.read("srv/log") == "ran\n"
    assert versions(machine, "kernel") == ["kernel", "2"]
    assert machine.run("cloud-init status").returncode == 0


def test_an_outage_and_a_crash_in_dpkg_are_made_good_by_later_boots(machine):
    stall = "[ -e /srv/stalled ] || { touch /srv/stalled; sleep 60; }"
    machine.out(f"set -e; {DEB}\ndeb slow 1 '{stall}'\n{INDEX}{SIGN}")
    mock = serve_repository(machine)
    files, mock.handler = mock.handler, lambda request: 503
    machine.write("etc/apt/sources.list", f"deb [signed-by=/srv/key.asc] {mock.url}/repo ./\n")
    machine.write("etc/apt/apt.conf.d/99test", 'Acquire::Retries "0";\n')
    machine.seed("#cloud-config\npackages: [slow]\n")
    machine.boot()
    assert "503" in status(machine)["errors"][0]
    machine.poweroff()

    mock.handler = files
    machine.start()
    deadline = time.monotonic() + 60
    while machine.read("srv/stalled") is None and time.monotonic() < deadline:
        time.sleep(0.05)
    machine.kill()
    assert "half-configured" in machine.out("dpkg -s slow")

    assert machine.boot() == "running"
    assert "install ok installed" in machine.out("dpkg -s slow")


def test_dnf_installs_from_the_repository_that_is_written(make_machine):
    machine = make_machine(packages=OTHER_MANAGERS)
    machine.out(f"{NO_OTHER_SOURCES}set one 1{RPM}")
    machine.write("etc/cloud/cloud.cfg.d/95-fedora.cfg", "system_info: {distro: fedora}\n")
    machine.seed("""#cloud-config
yum_variables: {releasever: 42, flavour: 1.10}
yum_repos:
  my repo: {baseurl: ['file:///srv/$flavour', 'file:///srv/other'], gpgcheck: no}
  unused: {baseurl: 'file:///srv/missing', enabled: no}
  down: {baseurl: 'file:///srv/missing', skip-if-unavailable: yes, gpgcheck: no}
packages: [no-such, [one, 1]]
""")
    machine.boot()

    (error,) = status(machine)["errors"]
    assert "cannot install no-such: dnf exited with 1" in error
    assert "package one (installed 1-2)" in machine.read("var/log/cloud-init.log")
    machine.write("srv/installed.yaml", "#cloud-config\npackages: [[one, 1]]")
    again = rerun(machine, "package_update_upgrade_install --file /srv/installed.yaml")
    assert again.splitlines()[1:] == ["package_update_upgrade_install: unchanged"]


@pytest.mark.parametrize("distro", REPOSITORIES)
def test_zypper_and_pacman_outlast_an_outage_then_install_and_upgrade(make_machine, distro):
    machine, (build, path, text) = make_machine(packages=OTHER_MANAGERS), REPOSITORIES[distro]
    machine.out(f"{NO_OTHER_SOURCES}set one 1{build}")
    machine.write(path, text.format("http://127.0.0.1:1"))
    machine.write("var/lib/pacman/db.lck", "")  # as a power cut leaves it
    machine.write("etc/cloud/cloud.cfg.d/95.cfg", f"system_info: {{distro: {distro}}}\n")
    machine.seed("#cloud-config\npackages: [no-such, [one, 1]]\n")
    machine.boot()
    assert "cannot install no-such, one=1: " in status(machine)["errors"][0]
    machine.poweroff()

    machine.write(path, text.format("file:///srv"))
    machine.boot()

    (error,) = status(machine)["errors"]
    assert re.search("cannot install no-such: .*no-such", error)
    assert "package one (installed 1-2)" in machine.read("var/log/cloud-init.log")
    machine.out(f"set one 2{build}rm -f /run/cloud-init/packages-refreshed")
    machine.write("srv/up.yaml", "#cloud-config\npackage_upgrade: true\npackages: [one]\n")
    assert "package one (1-2 to 2-2)" in machine.out("tiny-ci apply /srv/up.yaml")
    assert "install: unchanged" in machine.out("tiny-ci apply /srv/up.yaml")


def test_pip_installs_ansible_for_its_user_and_yum_is_told_to_refuse_unknown_names(make_machine):
    machine = make_machine(packages=OTHER_MANAGERS)
    for path in ("srv/fake", "usr/bin/yum", "usr/bin/git"):
        machine.write(path, LOGGING, 0o755)
    machine.write("srv/calls", "", 0o666)
    machine.out(f"{NO_OTHER_SOURCES}{WHEEL}rm /usr/bin/dnf")
    machine.write("etc/cloud/cloud.cfg.d/95.cfg", "system_info: {distro: amazon}\n")
    machine.seed("""#cloud-config
package_upgrade: true
packages: [[one, 1]]
ansible: {install_method: pip, run_user: debian, pull: {url: /srv/a, playbook_names: [a.yml]}}
""")
    machine.boot()

    assert status(machine)["errors"] == []
    yum = "yum -y --setopt=skip_missing_names_on_install=False"
    assert machine.read("srv/calls").splitlines() == [
        *(f"{yum} {verb}" for verb in ("makecache", "upgrade", "install one-1")),
        "ansible-pull --url=/srv/a a.yml",
    ]
    assert machine.path("home/debian/.local/bin/ansible-pull").exists()


def test_a_mirror_found_by_name_serves_gems_needs_and_a_masterless_minion(machine):
    machine.write("srv/fake", LOGGING, 0o755)
    machine.out(f"""set -e; {DEB}{GEMS}
        deb ruby-dev 1; deb build-essential 1; deb salt-minion 1 'cp /srv/fake /usr/bin/salt-call'
        echo 127.0.0.1 debian-mirror.test >> /etc/hosts
        {INDEX}""")
    files = {f"/debian/./{p.name}": p.read_bytes() for p in machine.path("srv/repo").iterdir()}
    machine.serve(files, port=80)
    unit = "[Service]\nExecStart=sleep 999\n[Install]\nWantedBy=multi-user.target\n"
    machine.write("etc/systemd/system/salt-minion.service", unit)
    machine.out("systemctl enable salt-minion")
    machine.seed("""#cloud-config
fqdn: lab.test
apt:
  primary: [{arches: [default], search_dns: true}]
  sources_list: deb [trusted=yes] $MIRROR ./
chef: {server_url: 'http://127.0.0.1', validation_name: v, install_type: gems, version: 1}
salt_minion: {conf: {file_client: local}}
""")
    machine.boot()

    assert status(machine)["errors"] == []
    assert "http://debian-mirror.test/debian" in machine.read("etc/apt/sources.list")
    assert machine.out("gem list --local --quiet ^chef") == "chef (1)\nchef-bin (1)\n"
    assert machine.read("srv/calls") == "chef-client\nsalt-call --local state.apply\n"
    states = machine.run("systemctl is-enabled salt-minion; systemctl is-active salt-minion")
    assert states.stdout.split() == ["disabled", "inactive"]


def test_puppet_reads_what_is_written(machine):
    machine.seed("""#cloud-config
puppet:
  start_service: false
  conf:
    agent: {server: 127.0.0.1, certname: '%i.Test', splay: yes}
    ca_cert: a certificate
  csr_attributes: {extension_requests: {pp_role: web}}
""")
    machine.boot()

    assert status(machine)["errors"] == []
    seen = machine.out("puppet config print --section agent certname splay localcacert")
    settings = dict(line.split(" = ") for line in seen.splitlines())
    assert (settings["certname"], settings["splay"]) == ("i-lab-1.test", "true")
    assert machine.read(settings["localcacert"]) == "a certificate"
    assert "pp_role" in machine.out("""ruby -e 'require "puppet"; Puppet.initialize_settings
        require "puppet/ssl/certificate_request_attributes"
        read = Puppet::SSL::CertificateRequestAttributes.new(Puppet[:csr_attributes])
        read.load; p read.extension_requests'""")


def test_agents_are_installed_set_up_and_started_with_stand_ins(machine):
    machine.out(f"""set -e; {DEB}
        deb salt-minion 1; deb mcollective 1
        deb ansible-core 1 'cp /srv/fake /usr/bin/ansible-pull'
        git init --bare /srv/site.git; git config --system safe.directory '*'
        {INDEX}{LOCAL}""")
    machine.write("srv/fake", LOGGING, 0o755)
    machine.write("srv/calls", "", 0o666)
    for program in ("add-apt-repository", "ansible-playbook"):
        machine.write(f"usr/bin/{program}", LOGGING, 0o755)
    snaps = "/var/lib/snapd/snaps"
    remembers = f'[ "$1" != install ] || install -D /dev/null {snaps}/$2_1.snap\n'
    machine.write("usr/bin/snap", LOGGING + remembers, 0o755)
    machine.write("etc/cloud/cloud.cfg.d/95-ubuntu.cfg", "system_info: {distro: ubuntu}\n")
    for name in ("salt-minion", "mcollective", "puppet"):
        unit = "[Service]\nExecStart=sleep 999\n[Install]\nWantedBy=multi-user.target\n"
        machine.write(f"etc/systemd/system/{name}.service", unit)
    aio = "/opt/puppetlabs/bin/puppet"
    mock = machine.serve({
        "/chef.sh": f"{LOGGING}cp /srv/fake /usr/bin/chef-client",
        "/puppet.sh": f"{LOGGING}install -D /srv/fake {aio}; echo 'exit 2' >> {aio}",
    })  # fmt: skip
    machine.seed(f"""#cloud-config
apt: {{sources: {{a: {{source: 'ppa:owner/name'}}}}}}
snap:
  assertions: [signed]
  commands: {{10: [alias, a, b c], 9: snap version}}
packages: [{{snap: [[tool, --classic]]}}, only-a-snap]
puppet:
  install_type: aio
  aio_install_url: {mock.url}/puppet.sh
  version: 8.10
  exec: true
chef:
  server_url: {mock.url}
  validation_name: it's \\ "#{{1}}"
  install_type: omnibus
  omnibus_url: {mock.url}/chef.sh
  omnibus_version: 18
  exec: true
ansible:
  run_user: debian
  pull: [{{url: /srv/a b, playbook_names: [site.yml], full: true, clean: false}}]
  galaxy: {{actions: [[/srv/fake, role, install, a b]]}}
  setup_controller:
    repositories: [{{source: /srv/site.git, path: /home/debian/site}}]
    run_ansible: [{{playbook_dir: site, playbook_name: p.yml, extra_vars: {{a: 1}}}}]
mcollective: {{conf: {{loglevel: debug}}}}
salt_minion: {{conf: {{master: 127.0.0.1}}}}
""")
    machine.boot()

    assert status(machine)["errors"] == []
    assert [call for call in machine.read("srv/calls").splitlines() if " wait " not in call] == [
        "snap ack /run/cloud-init/snapd.assertions",
        "snap version",
        "snap alias a b c",
        "add-apt-repository --yes --no-update -- ppa:owner/name",
        "snap install only-a-snap",
        "snap install tool --classic",
        "puppet-install -v 8.10 --cleanup",
        "puppet agent --test",
        "chef-install -v 18",
        "chef-client -d -i 1800 -s 20",
        "fake role install a b",
        "ansible-pull --url=/srv/a b --full site.yml",
        'ansible-playbook --extra-vars={"a": 1} p.yml',
    ]
    for verb in ("is-active", "is-enabled"):
        machine.out(
            f"for s in salt-minion mcollective puppet; do systemctl {verb} $s || exit; done"
        )
    machine.write("srv/read.rb", READ_CLIENT_RB)
    assert machine.out("ruby /srv/read.rb") == 'it\'s \\ "#{1}"\n'
    assert rerun(machine, "salt_minion", "mcollective").count(": unchanged") == 2


def test_a_pattern_is_one_name_and_a_share_is_mounted_once_its_helper_is_installed(machine):
    machine.write("srv/helper", '#!/bin/sh\nexec mount -t tmpfs none "$2"\n', 0o755)
    machine.out(f"""set -e; {DEB}
        deb tool-a 1 'cp /srv/helper /sbin/mount.cifs' 'Section: demo\\n'
        deb tool-b 1 '' 'Section: demo\\n'
        {INDEX}{LOCAL}""")
    machine.seed(
        "#cloud-config\npackages: ['?section(demo) ?not(?name(tool-b))']\n"
        "mounts: [[//127.0.0.1/a, /srv/share, cifs, 'password=s3cret']]\n"
    )

    machine.boot()

    assert status(machine)["extended_status"] == "done"
    assert versions(machine, "'tool-*'") == ["tool-a", "1"]
    assert machine.out("findmnt -no FSTYPE /srv/share").strip() == "tmpfs"


FAKE_OPKG = """\
#!/bin/bash
echo "$*" >> /srv/opkg
fail() { printf 'Collected errors:\\n * %s\\n' "$1" >&2; exit 255; }
rm /srv/locked 2> /dev/null &&
    fail "opkg_lock: Could not lock /run/opkg.lock: Resource temporarily unavailable."
[ "$1" != update ] || [ -e /srv/online ] ||
    fail "opkg_download_backend: Failed to download http://127.0.0.1/Packages.gz, wget returned 4."
[ "$1" = install ] || exit 0
shift
for name; do
    [ -e /srv/online ] && [ "$name" != typo ] ||
        fail "opkg_prepare_url_for_install: Couldn't find anything to satisfy '$name'."
done
printf 'Package: %s\\nVersion: 1-r0\\nStatus: install user installed\\n\\n' "${@%=*}" \\
    >> /var/lib/opkg/status
"""


def test_opkg_outlasts_an_outage_a_held_lock_and_an_unknown_name(make_machine):
    machine = make_machine()
    machine.write("etc/cloud/cloud.cfg.d/95.cfg", "system_info: {distro: poky, family: other}\n")
    machine.path("usr/bin/apt-get").unlink()
    machine.write("usr/bin/opkg", FAKE_OPKG, 0o755)
    machine.write("var/lib/opkg/status", "")
    machine.seed("#cloud-config\npackages: [one, typo, [two, 1-r0]]\n")
    machine.boot()
    assert "wget returned 4" in machine.run("tiny-ci status --long").stdout
    machine.poweroff()
    for name in ("online", "locked", "opkg"):
        machine.write(f"srv/{name}", "")

    machine.boot()

    calls = machine.read("srv/opkg").splitlines()
    assert calls[:3] == ["update", "update", "install one typo two=1-r0"]
    assert machine.out("sed -n 's/^Package: //p' /var/lib/opkg/status") == "one\ntwo\n"
    said = machine.run("tiny-ci status --long").stdout
    assert "cannot install typo: opkg exited with 255: opkg_prepare_url_for_install" in said
