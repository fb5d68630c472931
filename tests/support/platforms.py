"""Mocks of LXD's socket, VMware's tools, an OVF document, and Oracle's and Akamai's services."""

import base64
import json
import socket
from contextlib import contextmanager
from xml.sax.saxutils import quoteattr

from tests.boot.harness.mock import Mock
from tests.support import clouds
from tests.support.clouds import KEY, MAC, Cloud

QUICK = {"max_wait": 2, "sec_between_retries": 0.02}


def b64(data):
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def settings(url="http://127.0.0.1:8000", *names, **options):
    """As `clouds.settings`, for these platforms too."""
    config = json.loads(clouds.settings(url, *names, **options))
    quick = {**QUICK, **options}
    config["datasource"].update(
        LXD=quick,
        VMware={key: value for key, value in quick.items() if key != "max_wait"},
        Oracle={"metadata_url": url, **quick},
        Akamai={"metadata_url": url, **quick},
    )
    return json.dumps(config)


class LXD(Cloud):
    """`config` holds the instance's keys."""

    name, instance_id = "LXD", "5f0c1d2e-0000-4000-8000-00000000bb01"
    meta_path, user_data_path = "/1.0/meta-data", "/1.0/config/cloud-init.user-data"

    def content(self):
        self.config = {"user.meta-data": f"public-keys: {KEY}"}
        if self.user_data:
            self.config["cloud-init.user-data"] = self.user_data
        return {}

    def answer(self, request):
        own = f"#cloud-config\ninstance-id: {self.instance_id}\nlocal-hostname: node\n"
        paths = {f"/1.0/config/{key}": value for key, value in self.config.items()}
        meta = own + self.config.get("user.meta-data", "")
        whole = {**paths, "/1.0/config": json.dumps(list(paths)), self.meta_path: meta}
        return {**whole, **self.files}.get(request.path)


@contextmanager
def on_socket(handler, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    mock = Mock(handler, 0)
    with mock.listening(socket.socket(socket.AF_UNIX), str(path)):
        yield mock


class Oracle(Cloud):
    """Version 1 is switched off, as Oracle advises."""

    name, instance_id = "Oracle", "ocid1.instance.oc1.eu-frankfurt-1.aaaa"
    meta_path = user_data_path = "/opc/v2/instance/"
    cards_path = "/opc/v2/vnics/"
    card = {"macAddr": MAC, "privateIp": "10.0.0.2", "subnetCidrBlock": "10.0.0.0/24"}  # noqa: RUF012

    def content(self):
        given = {"ssh_authorized_keys": f"{KEY}\n", "user_data": b64(self.user_data)}
        instance = {
            "id": self.instance_id,
            "hostname": "node",
            "displayName": "My node",
            "region": "fra",
            "canonicalRegionName": "eu-frankfurt-1",
            "ociAdName": "eu-frankfurt-1-ad-2",
            "metadata": {key: value for key, value in given.items() if value},
        }
        return {self.meta_path: json.dumps(instance), self.cards_path: json.dumps([self.card])}

    def answer(self, request):
        is_allowed = request.headers.get("Authorization") == "Bearer Oracle"
        return super().answer(request) if is_allowed else 401


class Akamai(Cloud):
    """It answers in JSON only if asked to. Setting `token` makes the one in use expire."""

    name, instance_id, token = "Akamai", "532754976", "e80eb80986f17fcd"
    meta_path, user_data_path, keys_path = "/v1/instance", "/v1/user-data", "/v1/ssh-keys"

    def content(self):
        instance = {
            "id": int(self.instance_id),
            "host_uuid": "123abc",
            "label": "node",
            "region": "us-iad",
            "tags": [],
            "type": "g6-nanode-1",
            "specs": {"vcpus": 1, "memory": 1024, "gpus": 0, "transfer": 1000, "disk": 25600},
            "backups": {"enabled": False, "status": None},
        }
        return {
            self.meta_path: json.dumps(instance),
            self.keys_path: json.dumps({"users": {"root": [KEY]}}),
            self.user_data_path: b64(self.user_data),
        }

    def answer(self, request):
        in_json = request.headers.get("Accept") == "application/json"
        if (request.method, request.path) == ("PUT", "/v1/token"):
            if not request.headers.get("Metadata-Token-Expiry-Seconds", "").isdecimal():
                return 400
            return json.dumps([self.token]) if in_json else self.token
        if request.headers.get("Metadata-Token") != self.token:
            return 401
        if in_json != (request.path != self.user_data_path):
            return "key: value"
        return super().answer(request)


# As open-vm-tools' two programs. A key is a file in FOLDER, and KEY.faults lists what comes first.
TOOL = """#!/bin/sh
case ${0##*/} in vmtoolsd) [ "$1" = --cmd ] && shift || exit 2 ;; esac
[ $# = 1 ] || exit 2
cd FOLDER && echo "$1" >> log && set -- $1
if [ -s "$2.faults" ]; then
    fault=$(head -n 1 "$2.faults") && sed -i 1d "$2.faults"
    case $fault in
    slow) exec sleep 5 ;;
    cut) head -c 9 "$2"; kill -9 $$ ;;
    empty) echo; exit ;;
    refused) echo "Permission denied" >&2; exit 1 ;;
    esac
fi
case $1 in
info-get) [ -e "$2" ] || { echo "No value found" >&2; exit 1; }; cat "$2"; echo ;;
info-set) printf %s "$3" > "$2"; echo ;;
esac
"""


class Guestinfo:
    def __init__(self, folder, tool, folder_inside=None):
        self.folder = folder
        for each in (folder, tool.parent):
            each.mkdir(parents=True, exist_ok=True)
        tool.write_text(TOOL.replace("FOLDER", str(folder_inside or folder)))
        tool.chmod(0o755)

    def set(self, **keys):
        """`a_b` stands for `a.b`, and None unsets a key."""
        for key, value in keys.items():
            path = self.folder / f"guestinfo.{key.replace('_', '.')}"
            path.unlink(missing_ok=True)
            if value is not None:
                path.write_bytes(value.encode() if isinstance(value, str) else value)

    def get(self, key):
        return (self.folder / f"guestinfo.{key}").read_text()


def ovf_env(**properties):
    """As vSphere writes it for a VM in a vApp, which is told its sibling's properties too."""
    rows = "".join(
        f"<Property oe:key={quoteattr(key.replace('_', '-'))} oe:value={quoteattr(value)}/>\n"
        for key, value in properties.items()
    )
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<Environment xmlns="http://schemas.dmtf.org/ovf/environment/1"
 xmlns:oe="http://schemas.dmtf.org/ovf/environment/1"
 xmlns:ve="http://www.vmware.com/schema/ovfenv" oe:id="" ve:vCenterId="vm-12">
<PlatformSection><Kind>VMware ESXi</Kind></PlatformSection>
<PropertySection>
{rows}</PropertySection>
<Entity oe:id="sibling"><PropertySection>
<Property oe:key="hostname" oe:value="sibling"/><Property oe:key="password" oe:value="sibling"/>
</PropertySection></Entity>
</Environment>
"""
