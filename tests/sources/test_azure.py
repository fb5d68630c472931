"""Azure's keys, password, health reports and cards."""

import base64
import json
import random
import shutil
import subprocess
from functools import cache

import pytest

from tests.sources.test_services import OVF
from tests.support import clouds
from tests.support.accounts import is_password, new_key
from tests.support.clouds import KEY
from tests.support.image import needs_root
from tiny_ci.host import Host
from tiny_ci.sources import azure_keys

pytestmark = needs_root
SEED = "/var/lib/cloud/seed/azure/ovf-env.xml"
SECRET = "Clear-Text-1"
WITH_PASSWORD = OVF.replace("a &amp; b ", SECRET).replace("IyEvYmlu\n L3NoCg==", "")
CARD = "00:0d:3a:00:00:01"


def run(command, folder, feed=b""):
    done = subprocess.run(command.split(), cwd=folder, input=feed, capture_output=True, check=True)
    return done.stdout


def describe(machine, keys=(KEY,), refuses_passwords="true"):
    reply = json.loads(machine.cloud.content()[clouds.Azure.meta_path])
    reply["compute"]["publicKeys"] = [{"keyData": key} for key in keys]
    reply["compute"]["osProfile"]["disablePasswordAuthentication"] = refuses_passwords
    machine.cloud.files[clouds.Azure.meta_path] = json.dumps(reply)


def files_with(image, text):
    files = (path for path in image.root.rglob("*") if path.is_file() and not path.is_symlink())
    marks = (text.encode(), text.encode().hex().encode())
    return [path for path in files if any(mark in path.read_bytes() for mark in marks)]


@cache
def public(kind):
    return new_key(kind)[1].strip()


@pytest.mark.parametrize("kind", ["rsa", "ed25519", "ecdsa"])
@pytest.mark.needs("openssl", "ssh-keygen")
def test_a_key_is_whole_wherever_its_lines_break(tmp_path, kind):
    key, dice, host = public(kind), random.Random(4716), Host(str(tmp_path))
    start, end = len(key.split()[0]) + 5, len(key) - len(" a note")
    for _ in range(200):
        text = key
        for at in sorted(dice.sample(range(start, end + 1), dice.randrange(4)), reverse=True):
            text = text[:at] + dice.choice(["\n", "\r\n"]) + text[at:]
        assert azure_keys.lines(host, f"{text}\r\n{KEY}\r\n") == [key, KEY], text


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("form", ["RFC4716", "PKCS8"])
@pytest.mark.needs("openssl", "ssh-keygen")
def test_a_key_that_ssh_keygen_exports_is_read(launch, image, tmp_path, form, ending):
    (tmp_path / "key.pub").write_text(public("rsa"))
    text = run(f"ssh-keygen -e -m {form} -f key.pub", tmp_path).decode()
    text = text.replace("Comment:", "x-note: goes \\\non and on\nComment:")
    machine = launch(clouds.Azure())
    describe(machine, [text.replace("\n", ending), KEY])
    assert image.boot().problems == []
    assert machine.keys("ops") == [public("rsa").removesuffix(" a note"), KEY]


def test_a_broken_key_costs_no_other(launch, image):
    machine = launch(clouds.Azure())
    describe(machine, ["---- BEGIN SSH2 PUBLIC KEY ----\n???\n---- END SSH2 PUBLIC KEY ----", KEY])
    result = image.boot()
    assert (result.errors, len(result.warnings), machine.keys("ops")) == ([], 1, [KEY])


class WithCertificate(clouds.Azure):
    """As an older host, it encrypts the bundle only with triple DES."""

    def answer(self, request):
        if "comp=certificates" not in request.path:
            return super().answer(request)
        if request.headers["x-ms-cipher-name"] != "DES_EDE3_CBC":
            return 400
        theirs = base64.b64decode(request.headers["x-ms-guest-agent-public-x509-cert"])
        (self.folder / "theirs").write_bytes(run("openssl x509 -inform DER", self.folder, theirs))
        bundle = run("openssl pkcs12 -export -nokeys -in cert -passout pass:", self.folder)
        data = run("openssl cms -encrypt -binary -des3 -outform DER theirs", self.folder, bundle)
        return (
            f"<CertificateFile><Data>{base64.encodebytes(data).decode()}</Data></CertificateFile>"
        )


@pytest.mark.parametrize("given", ["fingerprint", "certificate", "another's fingerprint"])
@pytest.mark.needs("openssl", "ssh-keygen")
def test_a_certificates_key_is_installed(launch, image, tmp_path, given):
    run("openssl req -x509 -nodes -subj /CN=a -newkey rsa:2048 -keyout key -out cert", tmp_path)
    mark = run("openssl x509 -in cert -noout -fingerprint -sha1", tmp_path).decode()
    mark = mark.partition("=")[2].strip().replace(":", "") if given == "fingerprint" else "AB" * 20
    cloud, goal = WithCertificate(), "/machine/?comp=goalstate"
    cloud.folder = tmp_path
    url = "http://wireserver.invalid:80/machine/c-1/r-1?comp=certificates&amp;incarnation=3"
    place = f"<Configuration><Certificates>{url}</Certificates></Configuration></RoleInstance>"
    cloud.files[goal] = cloud.files[goal].replace("</RoleInstance>", place)
    machine = launch(cloud)
    describe(machine, [(tmp_path / "cert").read_text()] if given == "certificate" else [])
    key = f"<wa:PublicKeys><wa:PublicKey><wa:Fingerprint>{mark}</wa:Fingerprint></wa:PublicKey>"
    ssh = f"<wa:SSH>{key}</wa:PublicKeys></wa:SSH><wa:HostName>"
    image.add(SEED, WITH_PASSWORD.replace("<wa:HostName>", ssh))
    result = image.boot()
    if given == "another's fingerprint":
        assert "fingerprint" in result.errors[0]
        assert "NotReady" in cloud.written["health"]
        return
    assert result.problems == []
    assert machine.keys("ops") == [run("ssh-keygen -y -f key", tmp_path).decode().strip()]
    machine.web.requests.clear()
    assert (image.boot().problems, machine.web.paths) == ([], [cloud.meta_path])


def test_the_password_works_and_is_nowhere(launch, image):
    machine = launch(clouds.Azure())
    describe(machine, [], "false")
    image.add(SEED, WITH_PASSWORD)
    image.add("/usr/sbin/waagent", "", 0o755)
    assert image.boot().problems == []
    assert (is_password(image, "ops", SECRET), files_with(image, SECRET)) == (True, [])
    copy = "/var/lib/waagent/ovf-env.xml"
    assert (">REDACTED<" in image.read(copy), image.mode(copy)) == (True, 0o600)
    assert "$6$" not in image.read("/run/cloud-init/instance-data.json")
    before = machine.files()
    assert image.boot().problems == []
    assert machine.files() == before
    image.cli("clean")
    assert (image.boot().problems, is_password(image, "ops", SECRET)) == ([], True)


def test_a_password_that_an_older_release_stored_is_hashed(launch, image):
    machine = launch(clouds.Azure())
    describe(machine, [], "false")
    image.add(SEED, WITH_PASSWORD)
    image.boot()
    shutil.rmtree(image.path(SEED).parent)
    path = f"/var/lib/cloud/instances/{clouds.UUID}/record.json"
    record = json.loads(image.read(path))
    user = {"name": "ops", "plain_text_passwd": SECRET, "lock_passwd": False}
    record["config"]["system_info"]["default_user"] = user
    image.add(path, json.dumps(record), 0o600)
    assert image.boot().problems == []
    assert (is_password(image, "ops", SECRET), files_with(image, SECRET)) == (True, [])


@pytest.mark.parametrize("ovf", [None, WITH_PASSWORD[:-9], OVF.replace("a &amp; b ", "REDACTED")])
def test_a_password_that_cannot_be_read_fails_the_boot_until_it_can(launch, image, ovf):
    machine = launch(clouds.Azure())
    describe(machine, [], "false")
    if ovf:
        image.add(SEED, ovf)
    for _ in range(2):
        assert "cannot read the admin's password" in image.boot().errors[0]
    report = machine.cloud.written["health"]
    assert "<State>NotReady</State><Details><SubStatus>ProvisioningFailed</SubStatus>" in report
    assert ("admin's password" in report, SECRET in report) == (True, False)
    assert machine.web.paths.count(clouds.Azure.health_path) == 2

    image.add(SEED, WITH_PASSWORD)
    assert (image.boot().problems, is_password(image, "ops", SECRET)) == ([], True)
    assert "<State>Ready</State>" in machine.cloud.written["health"]


@pytest.mark.parametrize("ovf", ["", WITH_PASSWORD.replace(SECRET, "")])
def test_the_platform_hears_that_its_metadata_did_not_come(launch, image, ovf):
    machine = launch(clouds.Azure())
    if ovf:  # which gives no way in
        image.add(SEED, ovf)
    machine.cloud.files[clouds.Azure.meta_path] = 500
    assert image.boot().errors
    assert "the server answered 500</Description>" in machine.cloud.written["health"]


def test_the_platform_hears_that_the_admin_could_not_be_made(launch, image):
    machine = launch(clouds.Azure("#cloud-config\nuser: {primary_group: no, create_groups: false}"))
    assert image.boot().errors
    assert "the account ops could not be made" in machine.cloud.written["health"]


@pytest.mark.parametrize(
    ("drivers", "setting", "match"),
    [
        (["mlx5_core", "hv_netvsc"], True, "Name=!lo\nDriver=hv_netvsc\n"),
        (["mlx5_core", "hv_netvsc"], False, "Name=e*\nDriver=hv_netvsc\n"),
        (["mana"], True, f"MACAddress={CARD}\nDriver=mana\n"),
        (["mana"], False, "Name=e*\n\n"),
    ],
)
def test_a_card_is_matched_by_its_own_driver_and_its_twin_by_nothing(
    launch, image, drivers, setting, match
):
    machine = launch(clouds.Azure(), apply_network_config=setting)
    for name, driver in zip(["enP1s1", "eth0"], drivers):
        machine.card(name, CARD, driver)
    assert image.boot().problems == []
    assert (machine.network().count("[Match]"), match in machine.network()) == (1, True)


def test_the_twin_gets_no_lease_before_the_metadata_has_come(launch, image):
    machine = launch(clouds.Azure())
    machine.card("eth0", CARD, "hv_netvsc")
    image.cli("init", "--local")
    assert "Name=e*\nDriver=hv_netvsc\n" in machine.network()


@pytest.mark.parametrize("setting", [True, False])
def test_a_disk_that_leaves_azure_reaches_its_network(launch, image, setting):
    machine = launch(clouds.Azure(), apply_network_config=setting)
    machine.card("eth0", CARD, "hv_netvsc")
    image.boot()
    shutil.rmtree(image.path("/sys/class/net"))
    shutil.rmtree(image.path("/run"))
    machine.card("ens3", clouds.MAC)
    image.cli("init", "--local")
    assert "Name=e*\n\n" in machine.network()
