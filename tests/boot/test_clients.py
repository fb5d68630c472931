"""Other projects' programs, which look at tiny-ci or at one of our mocks."""

import ctypes
import json
import sys

import pytest

from tests.boot.harness import images
from tests.boot.harness.tools import sh
from tests.sources.test_services import OVF
from tests.support import clouds
from tests.support.clouds import KEY
from tests.support.platforms import Akamai
from tiny_ci import __version__

COLLECTIONS = "usr/lib/python3/dist-packages/ansible_collections"
FACTS_MODULE = f"ansible/{COLLECTIONS}/community/general/plugins/modules/cloud_init_data_facts.py"
VMWARES_FORMAT = b"%*[^0123456789]%d%*[-.]%d"  # how open-vm-tools 12.2 reads the version
PACKAGES = ("waagent", "incus-base", "ansible-core", FACTS_MODULE)
# Left to start, they would call their vendors.
UNITS = ("walinuxagent", "incus", "incus-startup")
WAAGENT = """sed -i 's/^Provisioning.Agent=.*/Provisioning.Agent=auto/' /etc/waagent.conf
python3 -c 'from azurelinuxagent.common import conf
from azurelinuxagent.pa.provision import get_provision_handler
conf.load_conf_from_file("/etc/waagent.conf")
print(type(get_provision_handler()).__name__)'
"""
# Having chosen cloud-init, it waits for a copy of Azure's document.
ON_AZURE = """cloud-init clean && cloud-init init --local > /dev/null && cloud-init init > /dev/null
python3 -c 'from azurelinuxagent.common.protocol.ovfenv import OvfEnv
found = OvfEnv(open("/var/lib/waagent/ovf-env.xml").read())
print(found.username, found.user_password, found.provision_guest_agent)'
"""
AZURES_REST = """<wa:Version>1.0</wa:Version></wa:ProvisioningSection><wa:PlatformSettingsSection>
<wa:PlatformSettings><wa:ProvisionGuestAgent>true</wa:ProvisionGuestAgent></wa:PlatformSettings>
</wa:PlatformSettingsSection>"""
# The wait is the one that the module's documentation gives. The boot is held until it begins.
PLAYBOOK = """
- hosts: localhost
  gather_facts: false
  tasks:
    - community.general.cloud_init_data_facts: {filter: status}
      register: during
    - ansible.builtin.copy: {dest: /run/go, content: "{{ during | to_json }}"}
    - community.general.cloud_init_data_facts:
      register: res
      until: >-
        res.cloud_init_data_facts.status.v1.stage is defined
        and not res.cloud_init_data_facts.status.v1.stage
      retries: 50
      delay: 1
    - {ansible.builtin.command: cloud-init --version, register: said}
    - ansible.builtin.assert:
        that:
          - said.stdout.split()[1] is version('25.1', '>=')
          - said.stdout.split()[1] is version('25.2', '<')
          - said.stdout.split()[1] is version('25.1.4', '>=', version_type='semver')
    - ansible.builtin.copy: {dest: /run/after, content: "{{ res | to_json }}"}
"""


def with_clients(make_machine, **options):
    machine = make_machine(packages=PACKAGES, **options)
    for unit in UNITS:
        machine.path(f"etc/systemd/system/{unit}.service").symlink_to("/dev/null")
    return machine


@pytest.fixture
def machine(make_machine):
    return with_clients(make_machine)


def test_ansible_waits_for_a_boot_and_waagent_and_version_checks_see_cloud_init(machine):
    wait = "touch /run/held; until test -e /run/go; do sleep 0.1; done; sleep 1; touch /run/last"
    machine.seed(f"#cloud-config\nruncmd: ['{wait}']\n")
    machine.write("srv/wait.yml", PLAYBOOK)
    machine.start()
    machine.out(
        "until test -e /run/held; do sleep 0.1; done\n"
        "LC_ALL=C.UTF-8 ansible-playbook /srv/wait.yml && test -e /run/last",
        180,
    )
    during, after = (
        json.loads(machine.read(f"run/{name}"))["cloud_init_data_facts"] for name in ("go", "after")
    )
    assert during["status"]["v1"]["stage"] == "modules-final"
    assert after["status"]["v1"]["modules-final"]["finished"]
    assert after["result"]["v1"]["errors"] == []
    assert after["result"]["v1"]["datasource"].startswith("DataSourceNoCloud")

    assert machine.out(WAAGENT) == "CloudInitProvisionHandler\n"
    settings = clouds.settings(machine.serve(clouds.Azure()).url, "Azure")
    machine.write("etc/cloud/cloud.cfg.d/95-cloud.cfg", settings)
    whole = OVF.replace("</wa:ProvisioningSection>", AZURES_REST)
    machine.write("var/lib/cloud/seed/azure/ovf-env.xml", whole)
    assert machine.out(ON_AZURE) == "az REDACTED true\n"

    assert machine.out("tiny-ci --version") == f"/usr/bin/tiny-ci {__version__}\n"
    program, version = machine.out("cloud-init --version").split()
    assert (program, version) == ("/usr/bin/cloud-init", f"25.1.4+tiny-ci.{__version__}")
    assert machine.out("cloud-id --version") == f"cloud-id {version}\n"
    major, minor, line = ctypes.c_int(), ctypes.c_int(), machine.out("/usr/bin/cloud-init -v")
    ctypes.CDLL(None).sscanf(line.encode(), VMWARES_FORMAT, *map(ctypes.byref, (major, minor)))
    assert (major.value, minor.value) == (25, 1)
    machine.out(f"""set -e
        dpkg --compare-versions {version} ge 25.1; dpkg --compare-versions {version} lt 25.2
        printf '%s\\n' 25.1.4 {version} 25.2 | sort -CV
        python3 -c 'from packaging.version import Version as V; assert V("{version}") >= V("25.1")'
    """)


LINODE = "linode-metadata==0.4.0"
ASK_AKAMAI = """
import sys
sys.path[:0] = sys.argv[2:]
import tests.support.guard, httpx, linode_metadata
direct = httpx.Client(trust_env=False)
client = linode_metadata.MetadataClient(direct, base_url=sys.argv[1])
instance, keys = client.get_instance(), client.get_ssh_keys().users["root"]
print(instance.id, instance.label, instance.specs.vcpus, *keys, client.get_user_data())
"""


def test_akamais_own_client_accepts_our_mock(serve):
    """It is here since the unit tests also run on a Python that has only our own dependencies."""

    def install(scratch):
        sh(sys.executable, "-m", "pip", "install", "--target", scratch / "lib", LINODE)
        return scratch / "lib"

    library = images.cached(f"pip-{images.digest(LINODE, sys.version)}", install)
    url = f"{serve(Akamai('#cloud-config')).url}/v1"
    printed = sh(sys.executable, "-c", ASK_AKAMAI, url, library, images.PROJECT)
    assert printed.strip() == f"{Akamai.instance_id} node 1 {KEY} #cloud-config"
