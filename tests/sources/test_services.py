import base64
import errno
import json
import os
import socket
import socketserver
import threading
import time
from http.server import ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.support import clouds
from tests.support.clouds import KEY, MAC, UUID
from tests.support.web import Handler, Reply
from tiny_ci import fetch, network, sources
from tiny_ci.config import locate
from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.errors import Failure, MustWait, Transient
from tiny_ci.host import Host
from tiny_ci.host.accounts import passwords
from tiny_ci.sources import azure, azure_wireserver, ec2, gce, hetzner, replies, search, service

DATA = "#cloud-config\n{}\n"
every_cloud = pytest.mark.parametrize("kind", clouds.ALL)
OVF = """<Environment xmlns="http://schemas.dmtf.org/ovf/environment/1"
 xmlns:wa="http://schemas.microsoft.com/windowsazure"><wa:ProvisioningSection>
<wa:LinuxProvisioningConfigurationSet><wa:HostName>disk</wa:HostName><wa:UserName>az</wa:UserName>
<wa:UserPassword>a &amp; b </wa:UserPassword><wa:CustomData>IyEvYmlu
 L3NoCg==</wa:CustomData></wa:LinuxProvisioningConfigurationSet></wa:ProvisioningSection>
</Environment>"""


class Platform:
    """A scratch root whose only metadata service is a mock."""

    def __init__(self, image, serve, cloud, **options):
        self.image, self.cloud, self.web = image, cloud, serve(cloud)
        self.config = json.loads(clouds.settings(self.web.url, cloud.name, **options))
        self.config["system_info"] = {"default_user": {"name": "debian"}}

    def look(self, known=None, online=True):
        host = Host(str(self.image.root))
        self.lookup = sources.Lookup(host, self.config, "/var/lib/cloud", known, online)
        self.lookup.may_ask = True
        return self.lookup

    def read(self, known=None, online=True):
        record = search.read(self.look(known, online), self.cloud.name)
        if record.network_config:
            assert network.check(record.network_config, "network-config") == []
        return record

    def dmi(self, **fields):
        for name, value in fields.items():
            self.image.add(f"/sys/class/dmi/id/{name}", f"{value}\n")

    def card(self, name, mac):
        self.image.add(f"/sys/class/net/{name}/address", f"{mac}\n")
        self.image.add(f"/sys/class/net/{name}/type", "1\n")
        self.image.path(f"/sys/class/net/{name}/device").symlink_to("../../../virtio0")


@pytest.fixture
def on(image, serve):
    return lambda cloud, **options: Platform(image, serve, cloud, **options)


def test_default_addresses_are_the_vendors():
    assert ec2.URLS == ("http://169.254.169.254", "http://[fd00:ec2::254]")
    assert service.LINK_LOCAL6.format("eth0") == "http://[fe80::a9fe:a9fe%25eth0]"
    assert gce.URL == "http://169.254.169.254/computeMetadata/v1"
    assert azure_wireserver.URL == "http://168.63.129.16"


@every_cloud
def test_a_service_gives_the_instance_over_one_connection(on, kind):
    platform = on(kind(DATA))
    record = platform.read()
    assert (record.instance_id, record.hostname.split(".")[0]) == (kind.instance_id, "node")
    assert (record.public_keys, record.user_data, record.remote) == ([KEY], DATA.encode(), True)
    assert len({request.port for request in platform.web.requests}) == 1
    assert platform.lookup.problems.found == []


@every_cloud
def test_missing_user_data_is_none_and_is_asked_for_once(on, kind):
    platform = on(kind())
    assert platform.read().user_data == b""
    assert platform.web.paths.count(kind.user_data_path) == 1


@every_cloud
def test_no_request_is_made_offline_or_for_an_image_tree(on, image, kind):
    platform = on(kind())
    with pytest.raises(MustWait):
        platform.read(online=False)
    image.configure(clouds.settings(platform.web.url, kind.name))
    assert any("image tree" in notice for notice in image.boot().notices)
    assert platform.web.requests == []


@every_cloud
def test_passing_faults_are_retried(on, kind):
    platform = on(kind(DATA), timeout=0.3, max_wait=10)
    cut = Reply(body="instance-id: cut short", cut=True)
    platform.cloud.faults[kind.meta_path] = [503, 429, cut, lambda: time.sleep(0.6)]
    assert platform.read().instance_id == kind.instance_id


@every_cloud
def test_an_outage_ends_at_max_wait(on, kind):
    platform = on(kind(), max_wait=0.2)
    platform.web.answers = lambda request: 503
    with pytest.raises(Transient, match="503"):
        platform.read()


@pytest.mark.parametrize("kind", clouds.ALL[1:])
@pytest.mark.parametrize("body", ['{"a": ', "[1]", "<p>"])
def test_a_malformed_reply_is_a_plain_failure(on, kind, body):
    platform = on(kind())
    is_ec2 = kind is clouds.Ec2  # which can do without its identity document
    platform.cloud.files[f"{kind.top}instance-id" if is_ec2 else kind.meta_path] = body
    with pytest.raises(Failure, match=r"JSON|YAML|no instance id"):
        platform.read()


@pytest.mark.parametrize("kind", [clouds.NoCloud, clouds.Ec2, clouds.OpenStack, clouds.Hetzner])
@pytest.mark.parametrize("status", [403, 500])
def test_failed_user_data_is_not_taken_for_none(on, kind, status):
    platform = on(kind(), max_wait=0.3)
    platform.cloud.files[kind.user_data_path] = status
    record = platform.read()
    assert (record.user_data, record.public_keys) == (None, [KEY])
    assert str(status) in platform.lookup.failed_download


@pytest.mark.parametrize(
    ("kind", "path", "answer"),
    [
        (clouds.NoCloud, "/seed/vendor-data", 401),
        (clouds.NoCloud, "/seed/network-config", 400),
        (clouds.OpenStack, f"{clouds.OpenStack.top}vendor_data.json", "<html>"),
        (clouds.OpenStack, f"{clouds.OpenStack.top}network_data.json", "[1]"),
        (clouds.Hetzner, f"{clouds.Hetzner.meta_path}/private-networks", "a: ["),
    ],
)
def test_a_lasting_fault_in_an_optional_file_costs_only_that_file(on, kind, path, answer):
    platform = on(kind(DATA))
    platform.cloud.files[path] = answer
    record = platform.read()
    assert (record.user_data, record.public_keys) == (DATA.encode(), [KEY])
    [(level, text)] = locate.lines(platform.lookup.problems)
    assert (level, path.rpartition("/")[2] in text) == ("warning", True)


def test_a_seeds_vendor_data_in_an_outage_is_left_to_the_next_boot(on):
    platform = on(clouds.NoCloud(DATA), max_wait=0.2)
    platform.cloud.files["/seed/vendor-data"] = 503
    record = platform.read()
    assert (record.user_data, record.missing) == (DATA.encode(), ["vendor_data"])


def test_azure_does_without_a_broken_provisioning_file(on, image):
    platform = on(clouds.Azure(DATA))
    image.add("/var/lib/cloud/seed/azure/ovf-env.xml", OVF[:99])
    assert platform.read().public_keys == [KEY]
    assert "not valid XML" in locate.lines(platform.lookup.problems)[0][1]


def test_metadata_bypasses_the_proxy_and_follows_no_redirect_elsewhere(on, serve, monkeypatch):
    platform, other = on(clouds.Hetzner()), serve({})
    monkeypatch.setenv("http_proxy", other.url)
    assert platform.read().instance_id == "4711"
    away = Reply(302, headers={"Location": other.url.replace("127.0.0.1", "localhost")})
    platform.cloud.files[clouds.Hetzner.meta_path] = away
    with pytest.raises(Failure, match="redirect"):
        platform.read()
    assert other.requests == []


@pytest.mark.parametrize(
    ("kind", "field"),
    [
        (clouds.Ec2, "board_asset_tag"),
        (clouds.OpenStack, "product_uuid"),
        (clouds.Azure, "product_uuid"),
        (clouds.Hetzner, "product_serial"),
    ],
)
def test_dmi_tells_how_long_a_service_is_waited_for(on, kind, field):
    platform = on(kind(), max_wait=300)
    platform.dmi(**{field: kind.instance_id.upper()})
    record = platform.read()

    def wait(known):
        return service.Service(platform.look(known), kind.name).max_wait

    assert not sources.confirm(platform.look(record), record)
    assert (wait(None), wait(record)) == (300, 10)
    del platform.config["datasource"][kind.name]["max_wait"]
    assert (wait(None), wait(record)) == (120, 10)
    platform.dmi(**{field: "another"})
    assert wait(record) == 120


@pytest.fixture
def pauses(monkeypatch):
    """The service's pauses, which take no time."""
    taken = []
    clock = SimpleNamespace(sleep=taken.append, monotonic=lambda: sum(taken))
    monkeypatch.setattr(service, "time", clock)
    return taken


@pytest.mark.parametrize("kind", clouds.ALL)
@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, 60),
        ({"Retry-After": "Thu, 01 Jan 1970 00:00:00 GMT"}, 0.02),
        ({"Retry-After": "soon"}, 0.02),
        ({"Retry-After": "3600"}, 60),
    ],
)
def test_retry_after_is_obeyed_within_max_wait(on, pauses, kind, headers, seconds):
    platform = on(kind(DATA), max_wait=60)
    platform.cloud.faults[kind.user_data_path] = [Reply(429, headers=headers)]
    assert (platform.read().user_data, pauses) == (DATA.encode(), [seconds])


def test_a_date_in_retry_after_counts_by_the_servers_clock():
    at = "Mon, 01 Jan 2001 00:00:{} GMT".format
    assert fetch._retry_after({"Date": at("10"), "Retry-After": at("14")}) == 4


@pytest.mark.parametrize("kind", clouds.ALL)
@pytest.mark.parametrize(("answer", "most"), [(503, 3), (Reply(503, "", {"Retry-After": 99}), 0)])
def test_a_known_machine_waits_only_briefly(on, pauses, kind, answer, most):
    platform = on(kind(DATA), sec_between_retries=1)
    del platform.config["datasource"][kind.name]["max_wait"]
    known = platform.read()
    platform.web.answers = lambda request: answer
    with pytest.raises(Transient, match="503"):
        platform.read(known)
    most = 3 if kind is clouds.NoCloud else most  # its server gets a last try
    assert most - 1 <= sum(pauses) <= most


def test_a_known_machine_waits_longer_for_a_network_that_is_late(on, pauses, monkeypatch):
    platform = on(clouds.Hetzner(DATA), sec_between_retries=1)
    del platform.config["datasource"]["Hetzner"]["max_wait"]
    known, request = platform.read(), fetch.Fetcher.request

    def late(*given):
        if sum(pauses) < 8:
            raise fetch.Unavailable(os.strerror(errno.ENETUNREACH))
        return request(*given)

    monkeypatch.setattr(fetch.Fetcher, "request", late)
    assert (platform.read(known).user_data, sum(pauses)) == (DATA.encode(), 8)


@pytest.mark.parametrize(("kind", "seconds"), [(clouds.Ec2, 5), (clouds.OpenStack, 10)])
def test_a_known_machine_gives_a_silent_service_one_timeout(on, pauses, monkeypatch, kind, seconds):
    platform = on(kind(DATA), max_wait=120, sec_between_retries=1)
    platform.dmi(product_uuid=UUID)
    known = platform.read()
    replies.complete(platform.look(), known)

    def silent(fetcher, *_):
        pauses.append(fetcher.timeout)
        raise fetch.Unavailable("timed out")

    monkeypatch.setattr(fetch.Fetcher, "request", silent)
    with pytest.raises(Transient, match="timed out"):
        platform.read(known)
    assert sum(pauses) == seconds


def test_a_known_machine_asks_for_no_more_once_its_time_is_up(on, pauses):
    platform = on(clouds.Ec2(DATA), max_wait=10)
    known = platform.read()
    platform.cloud.faults[clouds.Ec2.user_data_path] = [lambda: pauses.append(20) or DATA]
    assert vars(platform.read(known)) == vars(known)
    assert platform.web.paths[-1] == clouds.Ec2.user_data_path


@pytest.mark.parametrize(("is_first_boot", "most"), [(True, 120), (False, 3)])
def test_azures_wireserver_holds_only_a_first_boot_long(on, pauses, is_first_boot, most):
    platform = on(clouds.Azure(), sec_between_retries=1)
    del platform.config["datasource"]["Azure"]["max_wait"]
    lookup = platform.look(platform.read())
    lookup.is_first_boot, platform.web.answers = is_first_boot, lambda request: 503
    with pytest.raises(Transient, match="503"):
        azure.announce(lookup, Config({}, Problems()))
    assert most - 1 <= sum(pauses) <= most


def test_optional_paths_share_one_short_wait(on, pauses):
    platform = on(clouds.OpenStack(DATA), max_wait=120, sec_between_retries=1)
    for name in ("vendor_data.json", "vendor_data2.json", "network_data.json"):
        platform.cloud.files[clouds.OpenStack.top + name] = 500
    assert (platform.read().user_data, sum(pauses)) == (DATA.encode(), 5 - 1)


@pytest.mark.parametrize("path", ["/openstack", clouds.OpenStack.meta_path])
def test_openstack_is_asked_until_it_knows_the_port(on, path):
    platform = on(clouds.OpenStack(DATA))
    platform.cloud.faults[path] = [404, "", 404]
    known = platform.read()
    platform.cloud.faults[clouds.OpenStack.user_data_path] = [404]
    assert (known.public_keys, platform.read(known).user_data) == ([KEY], DATA.encode())


def test_an_ipv6_address_is_on_a_card_and_not_on_its_bridge(on, image):
    platform = on(clouds.Hetzner())
    platform.card("ens3", MAC)
    for bridge in ("br0", "virbr0"):
        for name, text in {"address": MAC, "type": "1", "uevent": "DEVTYPE=bridge"}.items():
            image.add(f"/sys/class/net/{bridge}/{name}", f"{text}\n")
    assert platform.look().interfaces() == {MAC: "ens3"}
    assert service.link_local6(platform.look()) == ["http://[fe80::a9fe:a9fe%25ens3]"]
    assert hetzner.urls(platform.look()) == [
        "http://169.254.169.254/hetzner/v1/metadata",
        "http://[fe80::a9fe:a9fe%25ens3]/hetzner/v1/metadata",
    ]


def test_ec2_describes_the_instance_and_leaves_credentials_alone(on, image):
    platform = on(clouds.Ec2())
    image.add("/dev/xvdb")
    platform.card("ens5", MAC)
    platform.cloud.files[f"{clouds.Ec2.top}local-hostname"] = "node.a.test b.test"
    record = platform.read()
    assert (record.hostname, platform.lookup.problems.found) == ("node.a.test", [])
    assert (record.region, record.zone, record.cloud_id) == ("eu-west-1", "eu-west-1b", "aws")
    assert (record.launch_index, record.devices) == (0, {"ephemeral0": "/dev/xvdb"})
    assert (record.metadata["local-ipv4"], record.network_config) == ("10.1.2.3", "")
    assert not [path for path in platform.web.paths if "iam" in path or "credentials" in path]


def test_ec2_renews_an_expired_token(on):
    platform = on(clouds.Ec2(DATA))
    platform.cloud.faults[clouds.Ec2.user_data_path] = [
        lambda: setattr(platform.cloud, "token", "token-2") or 401
    ]
    assert platform.read().user_data == DATA.encode()
    assert platform.web.paths.count("/latest/api/token") == 2


def test_ec2_goes_without_a_token_only_away_from_aws(on):
    platform = on(clouds.Ec2())
    platform.cloud.token = None
    assert platform.read().instance_id == clouds.Ec2.instance_id
    platform.dmi(sys_vendor="Amazon EC2")
    platform.web.requests.clear()
    with pytest.raises(Failure, match="404"):
        platform.read()
    assert platform.web.paths == ["/latest/api/token"]
    platform.dmi(sys_vendor="Tilaa")
    assert platform.read().cloud_name == "tilaa"
    assert platform.web.paths.count("/latest/api/token") == 1


def test_ec2_says_when_its_service_is_switched_off(on):
    platform = on(clouds.Ec2())
    platform.cloud.faults["/latest/api/token"] = [403]
    with pytest.raises(Failure, match="switched off"):
        platform.read()


def test_a_silent_address_does_not_hide_the_next(on):
    platform = on(clouds.Ec2(), timeout=0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = platform.config["datasource"]["Ec2"]["metadata_urls"]
        urls.insert(0, f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert platform.read().subplatform == f"metadata ({platform.web.url})"


def test_ec2_routes_a_second_interface_by_its_own_table(on):
    platform, second = on(clouds.Ec2()), "02:00:00:00:00:00"
    platform.card("ens5", MAC)
    platform.card("ens6", second)
    for name, text in {
        "device-number": "1",
        "local-ipv4s": "10.1.16.5\n10.1.16.6",
        "subnet-ipv4-cidr-block": "10.1.16.0/20",
        "ipv4-prefix": "10.1.17.0/28",
        "ipv6s": "2001:db8:0:1::5",
        "ipv6-prefix": "2001:db8:0:1:a::/80",
        "subnet-ipv6-cidr-blocks": "2001:db8:0:1::/64",
    }.items():
        platform.cloud.files[f"{clouds.Ec2.top}network/interfaces/macs/{second}/{name}"] = text
    devices = json.loads(platform.read().network_config)["ethernets"]
    assert [d["dhcp4-overrides"]["route-metric"] for d in devices.values()] == [100, 200]
    assert devices["ens6"]["addresses"] == ["10.1.16.6/20"]
    assert devices["ens6"]["routes"][0] == {"to": "0.0.0.0/0", "via": "10.1.16.1", "table": 101}
    assert devices["ens6"]["routes"][2:] == [
        {"to": "::/0", "via": "fe80:ec2::1", "table": 101},
        {"to": "2001:db8:0:1::/64", "table": 101},
    ]
    owned = ["10.1.16.5", "10.1.16.6", "10.1.17.0/28", "2001:db8:0:1::5", "2001:db8:0:1:a::/80"]
    assert devices["ens6"]["routing-policy"] == [{"from": each, "table": 101} for each in owned]


@pytest.mark.parametrize(
    ("vendor", "blobs"),
    [("a", [b"a"]), (["a", "b"], [b"a", b"b"]), ({"cloud-init": "a"}, [b"a"]), ({"x": "a"}, [])],
)
def test_openstack_gives_its_network_and_vendor_data(on, vendor, blobs):
    platform = on(clouds.OpenStack())
    files = platform.cloud.files
    files[f"{clouds.OpenStack.top}vendor_data2.json"] = json.dumps(vendor)
    record = platform.read()
    assert (record.vendor_data, record.vendor_data2, record.zone) == ([], blobs, "nova")
    assert record.network_config == files[f"{clouds.OpenStack.top}network_data.json"]


def test_gce_takes_only_the_default_users_live_keys(on):
    platform = on(clouds.GCE())
    until = 'ssh-rsa AAAA google-ssh {{"expireOn":"{}-01-02T03:04:05+0000"}}'.format
    lines = [f"debian:{until(2001)}", f"debian:{until(2999)}", "guest:ssh-rsa BBBB guest"]
    own = {"ssh-keys": "\n".join(lines), "user-data": "IyE=", "user-data-encoding": "base64"}
    platform.cloud.files[clouds.GCE.meta_path] = json.dumps(own)
    record = platform.read()
    assert (record.public_keys, record.user_data) == ([until(2999), KEY], b"#!")
    assert (record.zone, record.region) == ("europe-west4-a", "europe-west4")
    own["block-project-ssh-keys"] = "TRUE"
    platform.cloud.files[clouds.GCE.meta_path] = json.dumps(own)
    assert platform.read().public_keys == [until(2999)]


def test_gce_takes_a_key_whose_comment_is_not_ascii(on):
    platform = on(clouds.GCE())
    platform.cloud.files[clouds.GCE.project_path] = json.dumps({"ssh-keys": f"debian:{KEY}é"})
    assert platform.read().public_keys == [f"{KEY}é"]


@pytest.mark.parametrize(
    ("wish", "kinds"),
    [({}, ["ed25519", "rsa"]), ({"blacklist": ["rsa"]}, ["ed25519"]), ({"enabled": False}, [])],
)
def test_gce_publishes_the_host_keys_that_it_may(on, image, wish, kinds):
    platform = on(clouds.GCE())
    for kind in ("ed25519", "rsa"):
        image.add(f"/etc/ssh/ssh_host_{kind}_key", "PRIVATE KEY")
        image.add(f"/etc/ssh/ssh_host_{kind}_key.pub", f"ssh-{kind} AAAA root@node\n")
    gce.announce(platform.look(), Config({"ssh_publish_hostkeys": wish}, Problems()))
    top = "instance/guest-attributes/hostkeys"
    assert platform.cloud.written == {f"{top}/ssh-{kind}": "AAAA" for kind in kinds}


def test_azure_keeps_what_its_disk_gave_once_the_disk_is_gone(on, image):
    platform = on(clouds.Azure(DATA))
    image.add("/var/lib/cloud/seed/azure/ovf-env.xml", OVF)
    first = platform.read()
    hashed = first.config["system_info"]["default_user"]["hashed_passwd"]
    user = {"name": "ops", "hashed_passwd": hashed, "lock_passwd": False}
    assert passwords.matches("a & b ", hashed)
    assert first.config == {"system_info": {"default_user": user}, "ssh_pwauth": False}
    assert (first.user_data, first.hostname) == (b"#!/bin/sh\n", "node")
    image.path("/var/lib/cloud/seed/azure/ovf-env.xml").unlink()
    assert vars(platform.read(first)) == vars(first)


def test_azure_makes_do_with_its_disk_in_an_outage(on, image):
    platform = on(clouds.Azure(), max_wait=0.1)
    image.add("/var/lib/cloud/seed/azure/ovf-env.xml", OVF)
    platform.dmi(product_uuid=UUID)
    platform.cloud.files[clouds.Azure.meta_path] = 410
    record = platform.read()
    assert (record.hostname, record.config["ssh_pwauth"]) == ("disk", True)
    assert record.missing


def test_azure_does_not_lose_custom_data_silently(on):
    platform = on(clouds.Azure())
    reply = json.loads(platform.cloud.files[clouds.Azure.meta_path])
    reply["extended"] = {"compute": {"hasCustomData": True}}
    platform.cloud.files[clouds.Azure.meta_path] = json.dumps(reply)
    assert platform.read().user_data is None
    assert "udf" in platform.lookup.failed_download


def test_azure_knows_its_id_in_either_byte_order_and_an_older_api(on):
    platform = on(clouds.Azure())
    first, files = platform.read(), platform.cloud.files
    files["/metadata/instance?api-version=2019-06-01"] = files[clouds.Azure.meta_path]
    files[clouds.Azure.meta_path] = 400
    platform.dmi(product_uuid="3E2D1C0B-2211-4443-8000-00000000AA01")
    assert platform.read(first).instance_id == UUID


def test_azure_tells_several_cards_apart_by_address_and_driver(on):
    platform = on(clouds.Azure())
    reply = json.loads(platform.cloud.files[clouds.Azure.meta_path])
    addresses = [{"privateIpAddress": f"10.0.1.{last}"} for last in (4, 5)]
    ipv4 = {"ipAddress": addresses, "subnet": [{"prefix": "26"}]}
    reply["network"]["interface"].append({"macAddress": "000D3A000002", "ipv4": ipv4})
    platform.cloud.files[clouds.Azure.meta_path] = json.dumps(reply)
    second = json.loads(platform.read().network_config)["ethernets"]["eth1"]
    assert second["match"] == {"driver": "hv_netvsc", "macaddress": "00:0d:3a:00:00:02"}
    assert second["addresses"] == ["10.0.1.5/26"]
    assert second["dhcp4-overrides"] == {"route-metric": 200, "use-dns": False}


def test_azure_reports_ready_with_the_ids_of_the_goal_state(on):
    platform = on(clouds.Azure())
    platform.cloud.faults[clouds.Azure.health_path] = [410, 500]
    azure.announce(platform.look(), Config({}, Problems()))
    assert platform.cloud.written["health"] == (
        "<Health><GoalStateIncarnation>3</GoalStateIncarnation><Container>"
        "<ContainerId>c-1</ContainerId><RoleInstanceList><Role><InstanceId>r-1</InstanceId>"
        "<Health><State>Ready</State></Health></Role></RoleInstanceList></Container></Health>"
    )


def test_hetzner_adds_private_networks_and_checks_the_serial(on):
    platform = on(clouds.Hetzner(base64.b64encode(b"#!").decode()))
    platform.card("enp7s0", "86:00:00:00:00:01")
    private = "- {ip: 10.0.0.2, mac_address: 86:00:00:00:00:01}"
    platform.cloud.files[f"{clouds.Hetzner.meta_path}/private-networks"] = private
    entries = json.loads(platform.read().network_config)["config"]
    assert [(entry["name"], entry["mac_address"]) for entry in entries] == [
        ("eth0", "96:00:00:00:00:01"),
        ("enp7s0", "86:00:00:00:00:01"),
    ]
    platform.dmi(sys_vendor="Hetzner", product_serial="1")
    with pytest.raises(Failure, match="another server"):
        platform.read()


def test_a_seed_url_may_come_from_the_serial_and_hold_dmi_fields(on):
    platform = on(clouds.NoCloud())
    del platform.config["datasource"]["NoCloud"]["seedfrom"]
    url = f"{platform.web.url}/__dmi.system-uuid__/__dmi.chassis-asset-tag__?key=secret&f="
    platform.dmi(product_serial=f"ds=nocloud;s={url}", product_uuid=UUID, chassis_asset_tag="a b")
    platform.cloud.files = {f"/{UUID}/a%20b?key=secret&f=meta-data": "instance-id: i-9\n"}
    record = platform.read()
    assert (record.instance_id, len(platform.web.requests)) == ("i-9", 4)
    assert "secret" not in record.description + record.subplatform


def test_a_seed_url_may_hold_the_devices_facts(on):
    platform = on(clouds.NoCloud())
    url = f"{platform.web.url}/__device.serial__/__dmi.system-uuid____device.model__/"
    platform.config["datasource"]["NoCloud"]["seedfrom"] = url
    platform.dmi(product_serial="A/1 ?#%s", product_uuid=UUID, product_name="a&b")
    platform.cloud.files = {f"/A%2F1%20%3F%23%25s/{UUID}a%26b/meta-data": "instance-id: i-9\n"}
    assert platform.read().instance_id == "i-9"


def test_a_seed_url_needs_meta_data_or_user_data(on):
    platform = on(clouds.NoCloud())
    platform.cloud.files = {"/seed/user-data": "#!"}
    record = platform.read()
    assert (record.instance_id, record.user_data) == ("nocloud", b"#!")

    platform.cloud.files = {}
    with pytest.raises(Failure, match="404"):
        platform.read()


def test_an_ftp_seed_may_lack_its_optional_files(on):
    platform, files = on(clouds.NoCloud()), {"meta-data": b"instance-id: f\n", "user-data": b"#!"}

    class Ftp(socketserver.StreamRequestHandler):
        def handle(self):
            with socket.create_server(("127.0.0.1", 0)) as data:
                passive = "227 (127,0,0,1,{},{})".format(*divmod(data.getsockname()[1], 256))
                self.wfile.write(b"220 hello\r\n")
                for line in self.rfile:
                    verb, _, name = line.decode().strip().partition(" ")
                    replies = {"PASV": passive, "RETR": "150 ok" if name in files else "550 no"}
                    self.wfile.write(f"{replies.get(verb, '230 ok')}\r\n".encode())
                    if name in files:
                        with data.accept()[0] as link:
                            link.sendall(files[name])
                        self.wfile.write(b"226 sent\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Ftp) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"ftp://127.0.0.1:{server.server_address[1]}/"
        platform.config["datasource"]["NoCloud"]["seedfrom"] = url
        record = platform.read()
        server.shutdown()
    assert (record.instance_id, record.user_data, record.vendor_data) == ("f", b"#!", [])


@pytest.mark.parametrize(
    ("kind", "path", "page"),
    [
        (clouds.NoCloud, clouds.NoCloud.meta_path, "<p>Error: the backend is down</p>"),
        (clouds.GCE, f"{clouds.GCE.top}instance/id", "<p>down</p>"),
        (clouds.Azure, clouds.Azure.meta_path, '{"error": "not ready"}'),
    ],
)
def test_an_error_page_is_not_another_instance(on, kind, path, page):
    platform = on(kind())
    platform.dmi(product_uuid=UUID)
    known = platform.read()
    platform.cloud.files[path] = page
    with pytest.raises(Failure, match=r"no instance.id"):
        platform.read(known)


class Web6(ThreadingHTTPServer):
    address_family = socket.AF_INET6


@pytest.mark.parametrize(
    ("kind", "host", "path"),
    [
        (clouds.Ec2, "::1", ""),
        (clouds.OpenStack, "::1%251", ""),
        (clouds.Hetzner, "::1%251", clouds.Hetzner.meta_path),
    ],
)
def test_a_service_is_reached_by_ipv6_when_ipv4_is_refused(on, kind, host, path):
    platform = on(kind(DATA))
    try:
        server = Web6(("::1", 0), Handler)
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with server, socket.socket() as closed:
        server.web = platform.web
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        closed.bind(("127.0.0.1", 0))
        platform.config["datasource"][kind.name]["metadata_urls"] = [
            f"http://127.0.0.1:{closed.getsockname()[1]}{path}",
            f"http://[{host}]:{server.server_port}{path}",
        ]
        record = platform.read()
        server.shutdown()
    assert (record.instance_id, record.user_data) == (kind.instance_id, DATA.encode())
