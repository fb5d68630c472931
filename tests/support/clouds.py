"""Mock metadata services. Each is a function of a request, for `serve` or `machine.serve`."""

import base64
import json
import os

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFIatWblieCh8k66HevZ8f76IsD6kuXW5tPy4yBk8znA owner"
UUID = "0b1c2d3e-1122-4344-8000-00000000aa01"
MAC = "02:00:00:00:00:01"


def settings(url, *names, **options):
    """Config that lists `names`, and points every address of every datasource at a mock."""
    assert url.startswith("http://127.0.0.1:")
    addresses = {
        "NoCloud": {"seedfrom": f"{url}/seed/"} if "NoCloud" in names else {},
        "Ec2": {"metadata_urls": [url]},
        "OpenStack": {"metadata_urls": [url]},
        "GCE": {"metadata_url": f"{url}/computeMetadata/v1/"},
        "Azure": {"metadata_url": url, "wireserver_url": url},
        "Hetzner": {"metadata_url": f"{url}/hetzner/v1/metadata"},
    }
    quick = {"max_wait": 2, "sec_between_retries": 0.02, **options}
    config = {"datasource": {name: {**own, **quick} for name, own in addresses.items()}}
    return json.dumps({**config, "datasource_list": [*names, "None"]} if names else config)


class Cloud:
    """`files` maps a path to its answer. `faults` maps a path to answers that come before it."""

    name = instance_id = meta_path = user_data_path = ""
    hostname = "node"

    def __init__(self, user_data=""):
        self.user_data, self.faults, self.written = user_data, {}, {}
        self.files = self.content()

    def __call__(self, request):
        if self.faults.get(request.path):
            fault = self.faults[request.path].pop(0)
            return fault() if callable(fault) else fault
        return self.answer(request)

    def answer(self, request):
        return self.files.get(request.path)


class NoCloud(Cloud):
    name, instance_id = "NoCloud", "i-remote"
    meta_path, user_data_path = "/seed/meta-data", "/seed/user-data"

    def content(self):
        meta = f"instance-id: {self.instance_id}\nlocal-hostname: node\npublic-keys: {KEY}\n"
        return {self.meta_path: meta, self.user_data_path: self.user_data or None}


class Ec2(Cloud):
    """IMDSv2 is required. Setting `token` to something else makes the one in use expire."""

    name, instance_id, token = "Ec2", "i-0abc123", "token-1"
    top = "/2021-03-23/meta-data/"
    meta_path = "/2021-03-23/dynamic/instance-identity/document"
    user_data_path = "/2021-03-23/user-data"

    def content(self):
        leaves = {
            "ami-launch-index": "0",
            "instance-id": self.instance_id,
            "instance-type": "t3.nano",
            "local-hostname": "node.eu-west-1.compute.internal",
            "local-ipv4": "10.1.2.3",
            "placement/availability-zone": "eu-west-1b",
            "block-device-mapping/ephemeral0": "sdb",
            "iam/security-credentials/role": '{"SecretAccessKey": "secret"}',
            "identity-credentials/ec2/security-credentials/ec2-instance": "secret",
            f"network/interfaces/macs/{MAC}/device-number": "0",
            f"network/interfaces/macs/{MAC}/local-ipv4s": "10.1.2.3",
            f"network/interfaces/macs/{MAC}/subnet-ipv4-cidr-block": "10.1.2.0/24",
            "public-keys/0/openssh-key": f"{KEY}\n",
        }
        zone = {"region": "eu-west-1", "availabilityZone": "eu-west-1b"}
        return {
            **{self.top + path: text for path, text in leaves.items()},
            f"{self.top}public-keys/": "0=owner",
            self.meta_path: json.dumps({"instanceId": self.instance_id, **zone}),
            self.user_data_path: self.user_data or None,
        }

    def answer(self, request):
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            life = request.headers.get("X-aws-ec2-metadata-token-ttl-seconds", "0")
            return self.token or 404 if 1 <= int(life) <= 21600 else 400
        if request.headers.get("X-aws-ec2-metadata-token") != self.token:
            return 401
        if request.path in self.files or not request.path.endswith("/"):
            return self.files.get(request.path)
        below = (path[len(request.path) :] for path in self.files if path.startswith(request.path))
        return "\n".join(sorted({"".join(path.partition("/")[:2]) for path in below})) or None


class OpenStack(Cloud):
    name, instance_id = "OpenStack", UUID
    top = "/openstack/2018-08-27/"
    meta_path, user_data_path = f"{top}meta_data.json", f"{top}user_data"

    def content(self):
        meta = {"uuid": UUID, "hostname": "node.novalocal", "public_keys": {"ops": f"{KEY}\n"}}
        link = {"id": "p0", "type": "ovs", "ethernet_mac_address": MAC}
        network = {"links": [link], "networks": [{"id": "n0", "link": "p0", "type": "ipv4_dhcp"}]}
        return {
            "/openstack": "2012-08-10\n2018-08-27\n2099-01-01\nlatest",
            self.meta_path: json.dumps({**meta, "availability_zone": "nova"}),
            self.user_data_path: self.user_data or None,
            f"{self.top}vendor_data.json": "{}",
            f"{self.top}network_data.json": json.dumps(network),
        }

    def answer(self, request):
        found = super().answer(request)
        if request.path == self.meta_path and str(found).endswith('"}'):  # as Nova does
            seed = base64.b64encode(os.urandom(12)).decode()
            return json.dumps({**json.loads(found), "random_seed": seed})
        return found


class GCE(Cloud):
    name, instance_id = "GCE", "4520031799277581759"
    top = "/computeMetadata/v1/"
    meta_path = user_data_path = f"{top}instance/attributes/?recursive=true"
    project_path = f"{top}project/attributes/?recursive=true"

    def content(self):
        return {
            f"{self.top}instance/id": self.instance_id,
            f"{self.top}instance/zone": "projects/42/zones/europe-west4-a",
            f"{self.top}instance/hostname": "node.c.project.internal",
            self.meta_path: json.dumps({"user-data": self.user_data}),
            self.project_path: json.dumps({"ssh-keys": f"cloudinit:{KEY}"}),
        }

    def answer(self, request):
        if request.headers.get("Metadata-Flavor") != "Google":
            return 403
        if request.method == "PUT":
            self.written[request.path.removeprefix(self.top)] = request.body.decode()
            return ""
        return super().answer(request)


class Azure(Cloud):
    name, instance_id = "Azure", UUID
    meta_path = user_data_path = "/metadata/instance?api-version=2021-08-01&extended=true"
    health_path = "/machine?comp=health"

    def content(self):
        profile = {"adminUsername": "ops", "computerName": "node"}
        compute = {
            "vmId": UUID,
            "location": "westeurope",
            "platformFaultDomain": "0",
            "osProfile": {**profile, "disablePasswordAuthentication": "true"},
            "publicKeys": [{"keyData": f"{KEY}\r\n", "path": "/home/ops/.ssh/authorized_keys"}],
            "userData": base64.b64encode(self.user_data.encode()).decode(),
        }
        ipv4 = {"ipAddress": [{"privateIpAddress": "10.0.0.4"}], "subnet": [{"prefix": "24"}]}
        card = {"macAddress": "000D3A000001", "ipv4": ipv4, "ipv6": {"ipAddress": []}}
        return {
            self.meta_path: json.dumps({"compute": compute, "network": {"interface": [card]}}),
            "/machine/?comp=goalstate": (
                "<GoalState><Incarnation>3</Incarnation><Container><ContainerId>c-1</ContainerId>"
                "<RoleInstanceList><RoleInstance><InstanceId>r-1</InstanceId></RoleInstance>"
                "</RoleInstanceList></Container></GoalState>"
            ),
        }

    def answer(self, request):
        is_imds = request.path.startswith("/metadata/")
        header, value = ("Metadata", "true") if is_imds else ("x-ms-version", "2012-11-30")
        if request.headers.get(header) != value:
            return 400
        if (request.method, request.path) == ("POST", self.health_path):
            self.written["health"] = request.body.decode()
            return ""
        return super().answer(request)


class Hetzner(Cloud):
    name, instance_id = "Hetzner", "4711"
    meta_path, user_data_path = "/hetzner/v1/metadata", "/hetzner/v1/userdata"

    def content(self):
        card = (
            "{type: physical, name: eth0, mac_address: 96:00:00:00:00:01, subnets: [{type: dhcp}]}"
        )
        return {
            self.meta_path: (
                f"instance-id: 4711\nhostname: node\nregion: eu-central\npublic-keys: [{KEY}]\n"
                f"availability-zone: fsn1-dc14\nnetwork-config: {{version: 1, config: [{card}]}}\n"
            ),
            f"{self.meta_path}/private-networks": "[]",
            self.user_data_path: self.user_data or 204,
        }


ALL = (NoCloud, Azure, GCE, OpenStack, Ec2, Hetzner)
