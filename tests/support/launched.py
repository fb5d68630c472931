"""A scratch root that boots as an instance of a mock cloud."""

import pytest

from tests.support import clouds
from tiny_ci import sources

NETWORKD = "systemd-networkd.service"


class Launched:
    def __init__(self, image, serve, cloud, **options):
        self.image, self.cloud, self.web = image, cloud, serve(cloud)
        settings = clouds.settings(self.web.url, cloud.name, **{"max_wait": 0.3, **options})
        image.configure(settings, "40-cloud.cfg")
        image.configure("ssh_genkeytypes: []\nssh_deletekeys: false\n", "41-quick.cfg")
        image.add(f"/usr/lib/systemd/system/{NETWORKD}")
        wants = image.path("/etc/systemd/system/multi-user.target.wants")
        wants.mkdir(parents=True)
        (wants / NETWORKD).symlink_to(f"/usr/lib/systemd/system/{NETWORKD}")
        image.add("/sys/class/dmi/id/product_uuid", f"{clouds.UUID}\n")

    def card(self, name, mac, driver="virtio_net"):
        for attribute, text in {"address": mac, "type": 1, "addr_assign_type": 0}.items():
            self.image.add(f"/sys/class/net/{name}/{attribute}", f"{text}\n")
        self.image.path(f"/sys/devices/{name}").mkdir(parents=True)
        self.image.path(f"/sys/devices/{name}/driver").symlink_to(f"../drivers/{driver}")
        self.image.path(f"/sys/class/net/{name}/device").symlink_to(f"../../../devices/{name}")

    def edit(self, user_data):
        self.cloud.user_data = user_data
        self.cloud.files = self.cloud.content()

    def keys(self, user):
        home = "/root" if user == "root" else f"/home/{user}"
        return (self.image.read(f"{home}/.ssh/authorized_keys") or "").splitlines()

    def network(self):
        return "".join(p.read_text() for p in self.image.path("/etc/systemd/network").iterdir())

    def files(self):
        """All that a boot with nothing to do leaves untouched."""
        found = self.image.snapshot(ignore=("run", "var/log"))
        volatile = ("boot-finished", "status.json", "result.json")
        return {path: mark for path, mark in found.items() if not path.endswith(volatile)}


@pytest.fixture
def launch(image, serve, monkeypatch):
    """An image tree asks no service, so the tests lift that: every address is the mock's."""
    usual = sources.Lookup.__init__

    def asking(lookup, *arguments):
        usual(lookup, *arguments)
        lookup.may_ask = True

    monkeypatch.setattr(sources.Lookup, "__init__", asking)
    return lambda cloud, **options: Launched(image, serve, cloud, **options)
