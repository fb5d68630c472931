"""LXD, VMware, OVF, Oracle and Akamai, in whole boots of a tree whose platform is a mock."""

import gzip
import json
import os
import random
import shutil
import threading
import time
from contextlib import ExitStack

import pytest

from tests.boot.harness.mock import Reply
from tests.sources import test_usb
from tests.sources.test_detection import DMI, chosen
from tests.sources.test_seeds import DATA, NETWORK, OTHER, booted, seed, stored
from tests.sources.test_seeds import no_modules as no_modules
from tests.sources.test_usb import disks as disks
from tests.support import platforms
from tests.support.clouds import KEY, MAC, UUID
from tests.support.image import SEED, STAGES, needs_root
from tests.support.platforms import LXD, Akamai, Guestinfo, Oracle, b64, ovf_env
from tests.support.stored import unpack
from tiny_ci import host, network
from tiny_ci.boot import identity
from tiny_ci.errors import ConfigError
from tiny_ci.host import programs
from tiny_ci.host.accounts import passwords
from tiny_ci.sources import akamai, detection, lxd, oracle, ovf

CLONE = UUID.replace("aa01", "aa02")
META = f"instance-id: vm-1\nlocal-hostname: node\npublic-keys-data: |\n  {KEY}\n"
OVF_SEED = "/var/lib/cloud/seed/ovf/ovf-env.xml"
PUBLIC = "/run/cloud-init/instance-data.json"


def dmi(image, **fields):
    for name, value in fields.items():
        image.add(f"{DMI}/{name}", f"{value}\n")


@pytest.fixture(autouse=True)
def may_ask(image, serve, monkeypatch):
    """The tree's platform is asked, and each address that it could have is a mock's."""
    real = identity.lookup

    def lookup(*args, **options):
        found = real(*args, **options)
        found.may_ask = True
        return found

    monkeypatch.setattr(identity, "lookup", lookup)
    image.configure(platforms.settings(serve({}).url), "20-mocks.cfg")
    dmi(image, product_uuid=UUID)


@pytest.fixture
def on(image, serve):
    """Put the tree on a platform. Only the signs of that identify it."""
    with ExitStack() as stack:

        def start(cloud, folder="lxd", **options):
            if cloud.name == "LXD":
                path = image.path(f"/dev/{folder}/sock")
                mock = stack.enter_context(platforms.on_socket(cloud, path))
                url = serve({}).url
            else:
                url = (mock := serve(cloud)).url
                sign = {"Oracle": "chassis_asset_tag", "Akamai": "sys_vendor"}[cloud.name]
                dmi(image, **{sign: "OracleCloud.com" if cloud.name == "Oracle" else "Linode"})
            image.configure(platforms.settings(url, **options), "20-mocks.cfg")
            return mock

        yield start


@pytest.fixture
def vmware(image, tmp_path, monkeypatch, request):
    for module in (host, programs):
        monkeypatch.setattr(module, "PROGRAM_FOLDERS", (str(tmp_path / "bin"), "/usr/bin", "/bin"))
    dmi(image, sys_vendor="VMware, Inc.")
    tool = getattr(request, "param", "vmware-rpctool")
    return Guestinfo(tmp_path / "guestinfo", tmp_path / "bin" / tool)


def as_older_release(image):
    path = image.path("/var/lib/cloud/instances") / stored(image).instance_id / "record.json"
    text = path.read_text()
    assert '"machine"' in text
    path.write_text(text.replace('"machine"', '"unknown"'))


every_service = pytest.mark.parametrize("kind", [LXD, Oracle, Akamai])


def test_default_addresses_are_the_vendors():
    assert oracle.URLS == ("http://169.254.169.254", "http://[fd00:c1::a9fe:a9fe]")
    assert akamai.URLS == ("http://169.254.169.254", "http://[fd00:a9fe:a9fe::1]")
    assert detection.LXD_SOCKETS == ("/dev/lxd/sock", "/dev/incus/sock")


def test_a_machine_on_none_of_them_imports_none_and_starts_nothing(image):
    dmi(image, sys_vendor="QEMU")
    spy = "import atexit; atexit.register(lambda: print(*sys.modules))"
    imported = set(image.process("init", "--local", before=spy).out.split())
    ours = ("lxd", "vmware", "guestinfo", "ovf", "oracle", "akamai", "service")
    assert "tiny_ci.sources.detection" in imported
    assert not imported & {"tiny_ci.host.programs", *(f"tiny_ci.sources.{name}" for name in ours)}


@every_service
def test_a_platform_gives_the_instance_through_passing_faults(image, on, kind):
    on(cloud := kind(DATA), timeout=0.3, max_wait=20)
    cloud.faults[kind.meta_path] = [
        503,
        Reply(body="cut short", cut=True),
        lambda: time.sleep(0.5),
        "",
    ]
    record = booted(image)
    assert (record.source, record.instance_id) == (kind.name, kind.instance_id)
    assert record.content == (DATA.encode(), ([], []), "", "node", [KEY])
    assert image.read("/run/cloud-init/cloud-id") == f"{kind.name.lower()}\n"


@every_service
def test_a_platform_is_not_asked_for_an_image_tree(image, on, kind, monkeypatch):
    mock = on(kind())
    monkeypatch.undo()
    assert any("image tree" in notice for notice in image.boot().notices)
    assert mock.requests == []


@every_service
@pytest.mark.parametrize("fault", [403, 500, "", "<html>", "{}"])
def test_an_outage_is_no_new_instance(image, on, kind, fault):
    on(cloud := kind(DATA), max_wait=0.1)
    before = vars(booted(image))
    cloud.files[kind.meta_path] = fault
    result = image.boot()
    assert (len(result.warnings), result.errors, vars(stored(image))) == (1, [], before)


@pytest.mark.parametrize("kind", [LXD, Akamai])
@pytest.mark.parametrize("fault", [403, 500])
def test_user_data_that_fails_spares_the_keys_and_comes_later(image, on, kind, fault):
    on(cloud := kind(DATA), max_wait=0.1)
    before, cloud.files = cloud.files, {**cloud.files, kind.user_data_path: fault}
    assert "cannot get the user-data" in image.boot().errors[0]
    assert stored(image).public_keys == [KEY]
    cloud.files = before
    assert booted(image).user_data == DATA.encode()


@every_service
@pytest.mark.parametrize("is_older", [False, True])
def test_a_machine_whose_seed_goes_stays_until_the_platforms_id_changes(image, on, kind, is_older):
    mock = on(cloud := kind(OTHER))
    seed(image, "instance-id: seeded\n")
    assert (booted(image).instance_id, mock.requests) == ("seeded", [])
    if is_older:
        as_older_release(image)
    image.path(SEED).rename(image.path("/gone"))
    for _ in range(2):
        assert (booted(image).instance_id, stored(image).user_data) == ("seeded", DATA.encode())
    cloud.instance_id = "42"
    cloud.files = cloud.content()
    assert (booted(image).instance_id, stored(image).user_data) == ("42", OTHER.encode())


@every_service
def test_a_disk_that_was_built_from_a_seed_elsewhere_is_a_new_instance(image, on, kind):
    seed(image, "instance-id: builder\n")
    booted(image)
    image.path(SEED).rename(image.path("/gone"))
    on(kind())
    dmi(image, product_uuid=CLONE)
    assert booted(image).instance_id == kind.instance_id


@needs_root
@pytest.mark.parametrize("kind", [LXD, Oracle, Akamai, None])
def test_what_release_1_1_0_stored_stays_the_instance_without_its_seed(image, on, vmware, kind):
    unpack("1.1.0-finished", image.path)
    shutil.rmtree(image.path(SEED), ignore_errors=True)
    if kind:
        dmi(image, sys_vendor="QEMU")
        on(kind(OTHER))
    else:
        vmware.set(metadata=META, userdata=OTHER)
    for _ in range(2):
        assert any("NoCloud set this machine up" in notice for notice in image.boot().notices)
        assert (stored(image).instance_id, stored(image).source) == ("i-stored", "NoCloud")


def booted_without_datasource(image, source=None, keys=("errors", "notices")):
    """What 1.1.0 left of such a boot, a day ago."""
    v1 = {"datasource": source, "stage": None, "init-local": {key: [] for key in keys}}
    image.add("/var/lib/cloud/data/status.json", json.dumps({"v1": v1}))
    image.add("/etc/machine-id", "5e" * 16)
    for path, age in (("/var/lib/cloud/data/status.json", 86400), ("/etc/machine-id", 86399)):
        os.utime(image.path(path), (time.time() - age,) * 2)


@pytest.mark.parametrize("way_out", ["clean", "clone"])
@pytest.mark.parametrize(
    "platform",
    [
        LXD,
        Oracle,
        Akamai,
        {"metadata": META},
        {"metadata": META, "metadata_faults": "refused\n" * 2},
        {"ovfEnv": ovf_env(hostname="node")},
    ],
)
def test_a_machine_that_1_1_0_left_to_its_owner_is_not_set_up(image, on, vmware, platform, way_out):
    requests = []
    if isinstance(platform, dict):
        vmware.set(**platform)
    else:
        dmi(image, sys_vendor="QEMU")
        requests = on(platform(DATA)).requests
    booted_without_datasource(image)
    for _ in range(2):
        result = image.boot()
        assert (result.problems, stored(image), requests) == ([], None, [])
        assert "run `tiny-ci clean`" in result.notices[0]
    if way_out == "clean":
        assert image.cli("clean").code == 0
    else:
        dmi(image, product_uuid=CLONE)
    assert booted(image).hostname == "node"


def test_such_a_machine_keeps_the_last_resorts_instance_and_takes_a_seed(image, on):
    image.configure("datasource_list: [None]")
    booted(image)
    booted_without_datasource(image, "DataSourceNone")
    mock = on(Oracle())
    image.configure("datasource_list: [Oracle, None]")
    assert (booted(image).source, mock.requests) == ("None", [])
    image.configure("")
    seed(image, "instance-id: seeded\n")
    assert booted(image).instance_id == "seeded"


def test_such_a_container_is_known_by_any_of_its_addresses(image, on):
    def add_card(name, mac):
        image.add(f"/sys/class/net/{name}/address", f"{mac}\n")
        image.add(f"/sys/class/net/{name}/type", "1\n")

    on(LXD())
    dmi(image, product_uuid="")
    booted_without_datasource(image)
    for name, mac in (("eth0", MAC), ("eth1", "02:00:17:00:00:0a")):
        add_card(name, mac)
        assert booted(image) is None
    add_card("eth0", "02:00:17:00:00:0b")
    assert booted(image).source == "LXD"


@pytest.mark.parametrize("kind", ["template", "cloud-init", "forgotten", "this release"])
def test_other_traces_of_a_boot_hold_no_platform_back(image, vmware, kind):
    source = "DataSourceNoCloud" if kind == "forgotten" else None
    booted_without_datasource(image, source, ["errors" if kind == "cloud-init" else "notices"])
    if kind == "template":
        image.add("/etc/machine-id", "6f" * 16)
    if kind == "this release":
        image.path("/var/lib/cloud/data/status.json").unlink()
        assert booted(image) is None
    vmware.set(metadata=META)
    assert booted(image).instance_id == "vm-1"


def test_a_machine_on_oracle_that_openstack_set_up_stays(image, on):
    cloud, nova = Oracle(), platforms.clouds.OpenStack()
    mock = on(cloud)
    mock.answers = lambda request: (cloud if request.path.startswith("/opc") else nova)(request)
    image.configure("datasource_list: [OpenStack]")
    booted(image)
    as_older_release(image)
    image.configure("")
    assert (booted(image).instance_id, cloud.meta_path in mock.paths) == (UUID, True)


@pytest.mark.parametrize("folder", ["lxd", "incus"])
def test_lxds_new_keys_beat_the_old_and_the_others_are_for_root(image, on, folder):
    on(cloud := LXD(DATA), folder)
    cloud.config.update({"user.user-data": OTHER, "user.vendor-data": OTHER, "user.db": "s3cret"})
    cloud.config.update({"user.network-config": "old", "cloud-init.network-config": NETWORK})
    cloud.config["user.meta-data"] = "local-hostname: mine\n"
    assert booted(image).content == (DATA.encode(), ([OTHER.encode()], []), NETWORK, "mine", [])
    assert image.cli("query", "ds.config.user_db").out == "s3cret\n"
    assert "s3cret" not in image.read(PUBLIC)


@needs_root
def test_the_keys_that_lxd_puts_in_vendor_data_reach_their_user(image, on):
    image.configure("cloud_init_modules: [users_groups]", "10-lists.cfg")
    on(cloud := LXD(DATA))
    users = f"users:\n- name: root\n  ssh_authorized_keys:\n  - {KEY} #lxd:cloud-init.ssh-keys\n"
    cloud.config["cloud-init.vendor-data"] = f"#cloud-config\n{users}"
    image.boot()
    assert KEY in image.read("/root/.ssh/authorized_keys")


def test_a_mistake_in_lxds_meta_data_names_its_line_and_keeps_the_id(image, on):
    on(cloud := LXD(DATA))
    cloud.config["user.meta-data"] = "instance-id: mine\n"
    assert booted(image).instance_id == "mine"
    cloud.config["user.meta-data"] += "a: b: c\n"
    assert image.boot().errors[0].startswith("user.meta-data:2: ")
    assert (stored(image).instance_id, stored(image).hostname) == ("mine", "node")


def test_an_agents_socket_is_waited_for(image, on, monkeypatch):
    image.add("/run/incus_agent/agent.conf")
    assert chosen(image) == ["LXD", "None"]
    monkeypatch.setattr(lxd, "SECONDS_FOR_AGENT", 60)
    on(LXD(), "early")
    threading.Timer(0.3, image.path("/dev/early").rename, [image.path("/dev/incus")]).start()
    image.cli("init", "--local")
    assert stored(image).instance_id == LXD.instance_id


def test_a_new_token_and_only_roots_keys_and_a_label_that_is_no_host_name(image, on):
    on(cloud := Akamai())
    cloud.files[cloud.meta_path] = cloud.files[cloud.meta_path].replace("node", "my_node")
    cloud.files[cloud.keys_path] = json.dumps({"users": {"root": [KEY], "guest": ["other"]}})
    cloud.files[cloud.user_data_path] = b64(packed := gzip.compress(DATA.encode()))
    cloud.faults[cloud.keys_path] = [lambda: setattr(cloud, "token", "second") or 401]
    assert booted(image).content == (packed, ([], []), "", "my-node", [KEY])


@pytest.mark.parametrize("kind", [Oracle, Akamai])
def test_the_second_address_is_tried(image, on, serve, kind):
    urls = [serve(lambda request: 503).url, on(kind()).url]
    image.configure(json.dumps({"datasource": {kind.name: {"metadata_urls": urls}}}))
    assert booted(image).instance_id == kind.instance_id


def test_oracles_user_data_that_is_no_base64_spares_the_keys(image, on):
    on(cloud := Oracle(DATA))
    cloud.files[cloud.meta_path] = cloud.files[cloud.meta_path].replace(b64(DATA), "#cloud")
    assert "user_data is not valid base64" in image.boot().errors[0]
    assert stored(image).public_keys == [KEY]


def with_two_vnics(image, on, **second):
    for name, mac in (("ens3", MAC), ("ens5", "02:00:17:00:00:0a")):
        image.add(f"/sys/class/net/{name}/address", f"{mac}\n")
        image.add(f"/sys/class/net/{name}/type", "1\n")
    on(cloud := Oracle())
    cards = [cloud.card, {"macAddr": "02:00:17:00:00:0A", "vlanTag": 7, **second}]
    cloud.files[cloud.cards_path] = json.dumps(cards)


@pytest.mark.parametrize(
    ("second", "address"),
    [
        ({"privateIp": "10.0.1.5", "subnetCidrBlock": "10.0.1.0/25"}, "10.0.1.5/25"),
        ({"subnetCidrBlock": "<null>", "ipv6Addresses": ["2001:db8::5"]}, "2001:db8::5/128"),
    ],
)
def test_oracles_further_vnics_are_static(image, on, second, address):
    with_two_vnics(image, on, **second)
    text = booted(image).network_config
    assert network.check(text, "") == []
    first, other = json.loads(text)["ethernets"].values()
    assert (first["dhcp4"], other["addresses"], other["mtu"]) == (True, [address], 9000)


@needs_root
@pytest.mark.parametrize("klibc", ["", "DEVICE=ens3\nPROTO=dhcp\n"])
def test_the_network_of_an_iscsi_root_is_left_alone(image, on, disks, klibc):
    files = with_networkd(image)
    image.add("/sys/class/iscsi_session/session1/state", "LOGGED_IN\n")
    disks.add("sda/sda1", "platform/host2/session1/target2:0:0/2:0:0:1", "/")
    with_two_vnics(image, on, privateIp="10.0.1.5")
    image.configure("datasource_list: [Oracle]")
    if klibc:
        image.add("/run/net-ens3.conf", klibc)
    for stage in (("init", "--local"), ("init",)):
        image.cli(*stage)
    assert (stored(image).public_keys, stored(image).network_config) == ([KEY], "")
    texts = [path.read_text() for path in files()]
    assert ["KeepConfiguration=" in text for text in texts] == ([True] if klibc else [])


ENCODINGS = {
    "": str.encode,
    "base64": b64,
    "B64\n": lambda text: b64(text)[:20] + "\r\n" + b64(text)[20:],
    "gzip+base64": lambda text: b64(gzip.compress(text.encode())),
    "gz+b64": lambda text: b64(gzip.compress(text.encode("utf-8"))),
}


@pytest.mark.parametrize("vmware", ["vmware-rpctool", "vmtoolsd"], indirect=True)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_guestinfo_in_each_encoding_through_either_tool(image, vmware, encoding):
    pack = ENCODINGS[encoding]
    inner = json.dumps(pack(NETWORK) if encoding else NETWORK)
    meta = f"{META}network: {inner}\nnetwork.encoding: {json.dumps(encoding)}\n"
    for key, text in {"metadata": meta, "userdata": DATA, "vendordata": OTHER}.items():
        vmware.set(**{key: pack(text), f"{key}_encoding": encoding or None})
    record = booted(image)
    assert (record.instance_id, record.cloud_id) == ("vm-1", "vmware")
    assert record.content == (DATA.encode(), ([OTHER.encode()], []), NETWORK, "node", [KEY])


def test_guestinfo_in_json_with_tabs_and_its_network_is_not_published(image, vmware):
    config = {"version": 2, "ethernets": {"s3cret": {"dhcp4": True}}}
    vmware.set(metadata=json.dumps({"hostname": "node", "network": config}, indent="\t"))
    record = booted(image)
    assert (record.instance_id, record.hostname) == (UUID, "node")
    assert json.loads(record.network_config) == config
    assert "s3cret" not in image.read(PUBLIC)
    dmi(image, product_uuid=CLONE)
    assert booted(image).instance_id == CLONE


@pytest.mark.parametrize("name", ["LXD", "VMware", "OVF"])
def test_a_typed_instance_id_may_have_blanks(image, on, vmware, name):
    if name == "LXD":
        on(cloud := LXD())
        cloud.config["user.meta-data"] = "instance-id: web 1"
    vmware.set(metadata="instance-id: web 1" if name == "VMware" else None)
    vmware.set(ovfEnv=ovf_env(instance_id="web 1"))
    assert [(each.source, each.instance_id) for each in (booted(image), booted(image))] == [
        (name, "web 1")
    ] * 2


def test_redacted_meta_data_is_for_root_alone(image, vmware):
    vmware.set(metadata=f"{META}token: s3cret\nredact: [metadata]", userdata=DATA)
    for _ in range(2):
        booted(image)
        assert image.cli("query", "ds.meta_data.token").out == "s3cret\n"
        assert "s3cret" not in image.read(PUBLIC)


def test_the_owners_keys_on_oracle_are_for_root_alone(image, on):
    on(cloud := Oracle())
    found = json.loads(cloud.files[cloud.meta_path])
    found["metadata"]["db"] = "s3cret"
    cloud.files[cloud.meta_path] = json.dumps({**found, "extendedMetadata": {"a": "s3cret"}})
    booted(image)
    assert image.cli("query", "ds.metadata.db").out == "s3cret\n"
    assert "s3cret" not in image.read(PUBLIC)


def test_ovf_properties_that_guestinfo_hides_are_named(image, vmware):
    vmware.set(userdata=DATA, ovfEnv=ovf_env(public_keys=KEY))
    assert any("guestinfo.ovfEnv is passed over" in notice for notice in image.boot().notices)


@pytest.mark.parametrize("keys", [{}, {"metadata": META}])
def test_a_specification_of_vcenters_is_an_error_even_if_it_comes_late(image, vmware, keys):
    vmware.set(**keys)
    assert image.boot().problems == []
    image.add("/run/vmware-imc/cust.cfg", "[NETWORK]\nHOSTNAME = node\n")
    run = image.cli("status", "--long", called="cloud-init")
    assert (run.code, run.out.splitlines()[0]) == (1, "status: error")
    assert "customization specification in /run/vmware-imc is not applied" in run.out


@pytest.mark.parametrize("keys", [{}, {"metadata": META}])
def test_result_json_has_the_error_for_a_specification_of_vcenters(image, vmware, keys):
    vmware.set(**keys)
    image.add("/run/vmware-imc/cust.cfg", "[NETWORK]\nHOSTNAME = node\n")
    for stage in STAGES:
        image.cli(*stage)

    [error] = json.loads(image.read("/var/lib/cloud/data/result.json"))["v1"]["errors"]
    assert "customization specification in /run/vmware-imc is not applied" in error
    assert image.status()["errors"] == [error]


@pytest.mark.parametrize("line_end", [" ", "\\n"])
def test_user_data_that_a_form_has_put_on_one_line_is_an_error(image, vmware, line_end):
    vmware.set(metadata=META, userdata=f"#cloud-config{line_end}hostname: a{line_end}users: []")
    assert image.boot().errors[0].startswith("user-data:1: all of it is one comment line")
    assert stored(image).public_keys == [KEY]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_line_ends_that_are_typed_into_an_ovf_property_stay(image, line_end):
    text = ovf_env(public_keys=f"{KEY}\nb c", user_data=DATA).replace("&#10;", line_end)
    image.add(OVF_SEED, text)
    record = booted(image)
    assert (record.user_data, record.public_keys) == (DATA.encode(), [KEY, "b c"])
    with pytest.raises(ConfigError, match=f"doc:{len(text.splitlines()) + 1}:"):
        ovf.properties(f"{text}<".encode(), "doc")


def test_a_vm_with_nothing_of_ours_set_stays_disabled(image, vmware):
    vmware.set(userdata="---", metadata="", ovfEnv=ovf_env(colour="red", password=""))
    assert image.boot().problems == []
    assert image.status()["status"] == "disabled"


def test_vmwares_tool_is_not_run_on_another_platform(image, vmware):
    vmware.set(metadata=META)
    dmi(image, sys_vendor="QEMU")
    image.add(OVF_SEED, ovf_env(hostname="node"))
    assert (booted(image).source, list(vmware.folder.glob("log"))) == ("OVF", [])


@pytest.mark.parametrize(
    ("keys", "said", "user_data"),
    [
        ({"userdata_encoding": "base64"}, "guestinfo.userdata is not valid base64", None),
        ({"userdata_encoding": "rot13"}, "guestinfo.userdata has an unknown encoding", None),
        ({"metadata": f"{META}network: x\nnetwork.encoding: gz+b64"}, "metadata:5: network", DATA),
        ({"metadata": f"{META}network: [a]"}, "metadata:5: network", DATA),
        ({"metadata": f"{META}redact: [all]"}, "metadata:5: redact[0]", DATA),
    ],
)
def test_a_mistake_in_guestinfo_spares_the_keys(image, vmware, keys, said, user_data):
    vmware.set(**{"metadata": META, "userdata": DATA, **keys})
    error = image.boot().errors[0]
    assert said in error
    record = stored(image)
    assert (record.public_keys, record.user_data) == ([KEY], user_data and user_data.encode())


@pytest.mark.parametrize("keys", [{"metadata": "a: b: c"}, {"metadata_encoding": "base64"}])
def test_broken_vmware_meta_data_spares_the_user_data_and_a_known_instance(image, vmware, keys):
    vmware.set(**{"metadata": META, "userdata": DATA, **keys})
    assert "guestinfo.metadata" in image.boot().errors[0]
    assert stored(image).user_data == DATA.encode()
    vmware.set(metadata=META, metadata_encoding=None)
    before = vars(booted(image))
    vmware.set(**keys)
    assert (len(image.boot().warnings), vars(stored(image))) == (1, before)


@pytest.mark.parametrize("keys", ["userdata", "metadata", "metadata, userdata"])
def test_redacted_keys_are_overwritten_once_stored_and_still_hold(image, vmware, keys):
    vmware.set(metadata=f"{META}redact: [{keys}]", userdata=DATA, ovfEnv=ovf_env(hostname="x"))
    for command in (["detect"], ["plan"], ["init", "--local"]):
        image.cli(*command)
    assert vmware.get("userdata") == DATA
    first = booted(image)
    assert {vmware.get(key) for key in keys.split(", ")} == {"---"}
    again = booted(image)
    assert (again.instance_id, again.content) == ("vm-1", first.content)


def test_an_edit_is_redacted_too_unless_it_was_not_read(image, vmware):
    vmware.set(metadata=f"{META}redact: userdata", userdata=DATA)
    booted(image)
    vmware.set(userdata=OTHER)
    assert (booted(image).user_data, vmware.get("userdata")) == (OTHER.encode(), "---")
    image.configure("manual_cache_clean: true")
    vmware.set(userdata=DATA)
    assert (booted(image).user_data, vmware.get("userdata")) == (OTHER.encode(), DATA)


def with_networkd(image):
    image.configure("cloud_init_modules: []\ncloud_config_modules: []", "10-lists.cfg")
    image.add("/usr/lib/systemd/system/systemd-networkd.service")
    link = image.path("/etc/systemd/system/multi-user.target.wants/systemd-networkd.service")
    link.parent.mkdir(parents=True)
    link.symlink_to("/usr/lib/systemd/system/systemd-networkd.service")
    return lambda: sorted(image.root.glob("etc/systemd/network/*.network"))


@needs_root
@pytest.mark.parametrize("name", ["LXD", "VMware"])
def test_a_network_config_that_could_not_be_read_is_applied_later(image, on, vmware, name):
    files, cloud = with_networkd(image), LXD()
    if name == "LXD":
        on(cloud, max_wait=0.1)
    cloud.config["cloud-init.network-config"] = NETWORK
    cloud.files["/1.0/config/cloud-init.network-config"] = 500
    vmware.set(metadata=f"{META}network: x\nnetwork.encoding: b64\nredact: metadata")
    assert image.boot().problems
    assert ["fallback" in path.name for path in files()] == [True]
    cloud.files.clear()
    vmware.set(metadata=vmware.get("metadata").replace("network: x", f"network: {b64(NETWORK)}"))
    assert booted(image).source == name
    assert [path.name for path in files()] == ["10-cloud-init-eth0.network"]


def test_user_data_that_could_not_be_read_is_not_redacted(image, vmware):
    vmware.set(metadata=f"{META}redact: userdata", userdata=DATA, userdata_faults="refused\n" * 2)
    assert "Permission denied" in image.boot().errors[0]
    assert (booted(image).user_data, vmware.get("userdata")) == (DATA.encode(), "---")


@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize("hidden", [{}, {"metadata": "{}"}, {"ovfEnv": ovf_env(hostname="x")}])
def test_an_ejected_cd_changes_nothing_and_later_guestinfo_counts(image, vmware, hidden, is_older):
    vmware.set(**hidden)
    seed(image, "instance-id: cd\n")
    booted(image)
    if is_older:
        as_older_release(image)
    image.path(SEED).rename(image.path("/gone"))
    assert [booted(image).instance_id for _ in range(2)] == ["cd", "cd"]
    vmware.set(metadata=META)
    assert booted(image).instance_id == "vm-1"


@pytest.mark.parametrize("place", ["guestinfo", OVF_SEED, "/var/lib/cloud/seed/ovf/OVF_ENV.XML"])
@pytest.mark.parametrize("pack", [b64, str])
def test_ovf_properties_are_this_machines_own(image, vmware, place, pack):
    text = ovf_env(
        hostname="node", instance_id="", public_keys=f"{KEY}\nb c", password="",
        user_data=pack(DATA), network_config=pack(NETWORK),
    )  # fmt: skip
    if place == "guestinfo":
        vmware.set(ovfEnv=text)
    else:
        image.add(place, text.replace("\n", "\r\n").encode("utf-16"))
    record = booted(image)
    assert (record.instance_id, record.config) == (UUID, {})
    assert record.content == (DATA.encode(), ([], []), NETWORK, "node", [KEY, "b c"])
    assert not any("passed over" in notice for notice in image.boot().notices)


def test_an_ovf_password_is_stored_only_as_a_hash(image, vmware):
    vmware.set(ovfEnv=ovf_env(password=" Clear & Text"))
    hashed = booted(image).config["password"]
    assert passwords.matches(" Clear & Text", hashed)
    assert booted(image).config["password"] == hashed
    files = [path for path in image.root.rglob("*") if path.is_file()]
    assert [path for path in files if b"Clear &" in path.read_bytes()] == []


def test_an_instance_of_cloud_inits_keeps_its_default_id(image):
    image.add("/var/lib/cloud/data/instance-id", "iid-dsovf\n")
    image.add("/var/lib/cloud/instances/iid-dsovf/datasource", "DataSourceOVF: DataSourceOVF\n")
    image.add(OVF_SEED, ovf_env(hostname="node"))
    assert [booted(image).instance_id for _ in range(2)] == ["iid-dsovf"] * 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_no_entity_is_expanded(image, encoding):
    text = ovf_env(hostname="X").replace("?>", '?>\n<!DOCTYPE a [<!ENTITY x "node">]>')
    image.add(OVF_SEED, text.replace('"X"', '"&x;"').encode(encoding))
    assert "ovf:2: has a DOCTYPE" in image.boot().errors[0]


def test_damaged_xml_gives_properties_or_one_message():
    whole, dice = ovf_env(hostname="node").encode(), random.Random(1)
    for _ in range(500):
        at = dice.randrange(len(whole))
        raw = whole[:at] + dice.randbytes(dice.randrange(3)) + whole[at + dice.randrange(9) :]
        try:
            assert ovf.properties(raw, "doc").keys() <= {"hostname"}
        except ConfigError as error:
            assert str(error).startswith("doc:")


def ovf_disc(image, disks, bus, instance_id, name="sr0"):
    point = disks.add(name, bus, f"/media/{name}", "OVF\\x20ENV")
    image.add(f"{point}/ovf-env.xml", ovf_env(instance_id=instance_id))


@needs_root
@pytest.mark.parametrize(("bus", "second"), [(test_usb.SATA, "two"), (test_usb.USB, "one")])
def test_an_ovf_disc_on_usb_sets_up_only_a_new_machine(image, disks, bus, second):
    ovf_disc(image, disks, bus, "one")
    assert booted(image).instance_id == "one"
    image.add("/media/sr0/ovf-env.xml", ovf_env(instance_id="two"))
    assert booted(image).instance_id == second


@needs_root
def test_an_ovf_disc_gives_nothing_where_seeds_must_be_signed(image, disks):
    image.add("/etc/cloud/allowed_signers", f"owner {KEY}\n")
    ovf_disc(image, disks, test_usb.SATA, "one")
    assert "passed over" in image.boot().problems[0]
    assert stored(image) is None


def test_seeds_in_the_form_of_proxmoxs_and_kubevirts(image):
    card = f"{{type: physical, name: eth0, mac_address: '{MAC}', subnets: [{{type: dhcp4}}]}}"
    dns = "{type: nameserver, address: ['192.0.2.53'], search: ['example.test']}"
    seed(image, f"instance-id: {'5e' * 20}\n")
    image.add(f"{SEED}/vendor-data", "")
    image.add(f"{SEED}/network-config", f"version: 1\nconfig: [{card}, {dns}]\n")
    assert booted(image).instance_id == "5e" * 20
    assert network.check(stored(image).network_config, "") == []

    seed(
        image, json.dumps({"instance-id": UUID, "local-hostname": "vm", "public-keys": {"0": KEY}})
    )
    assert booted(image).content[3:] == ("vm", [KEY])

    image.path(SEED).rename(image.path("/gone"))
    meta = {"instance_id": "vm.default", "hostname": "vm", "uuid": CLONE, "public_keys": {"0": KEY}}
    image.add("/config-drive/openstack/latest/meta_data.json", json.dumps(meta))
    assert (booted(image).instance_id, *stored(image).content[3:]) == (CLONE, "vm", [KEY])
