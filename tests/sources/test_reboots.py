"""A cloud is asked on every boot, and no fault of its takes away what the machine has."""

import json

import pytest

from tests.support import clouds
from tests.support.accounts import fields
from tests.support.clouds import KEY, MAC
from tests.support.image import needs_root
from tests.support.web import Reply
from tiny_ci.config import document

pytestmark = needs_root
FIVE = (clouds.Azure, clouds.GCE, clouds.OpenStack, clouds.Ec2, clouds.Hetzner)
every_cloud = pytest.mark.parametrize("kind", FIVE)
OTHER = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDdlbUJvZ3VzS2V5Rm9yVGVzdHNPbmx5MDAwMDAx other"
DATA = "#cloud-config\nwrite_files: [{path: /srv/a, content: first}]\n"
RESCUE = f"""#cloud-config
cloud_final_modules: [[users-groups, once]]
users: [{{name: rescue, ssh_authorized_keys: [{OTHER}]}}]
write_files: [{{path: /srv/a, content: second}}]
"""
CARDS = {clouds.Hetzner: ["96:00:00:00:00:01"], clouds.Azure: ["00:0d:3a:00:00:01", "hv_netvsc"]}
STORED = "/var/lib/cloud/instance/user-data.txt"
OLD, NEW = "2001:db8:1::1/64", "2001:db8:2::1/64"


def with_address(cloud, address):
    subnet = f"{{type: static, address: '{address}', gateway: 'fe80::1'}}"
    text = cloud.content()[cloud.meta_path].replace("{type: dhcp}", f"{{type: dhcp}}, {subnet}")
    cloud.files[cloud.meta_path] = text


@every_cloud
def test_an_unchanged_cloud_is_asked_but_nothing_is_parsed_or_written(
    launch, image, monkeypatch, kind
):
    machine = launch(kind(DATA))
    machine.card("eth0", *CARDS.get(kind, [MAC]))
    assert image.boot().problems == []
    before = machine.files()
    machine.web.requests.clear()
    monkeypatch.setattr(document, "load", None)
    assert image.boot().problems == []
    assert kind.user_data_path in machine.web.paths
    assert machine.files() == before


@every_cloud
def test_edited_user_data_lets_the_owner_back_in_and_repeats_nothing(launch, image, kind):
    machine = launch(kind(DATA))
    image.boot()
    machine.edit(RESCUE)
    assert image.boot().problems == []
    assert (machine.keys("rescue"), image.read("/srv/a")) == ([OTHER], "first")

    machine.edit("")
    assert image.boot().problems == []
    assert image.read(STORED) == ""
    assert "rescue" not in image.read("/run/cloud-init/combined-cloud-config.json")


@pytest.mark.parametrize(
    ("first", "content"),
    [("", None), ("#cloud-config\nruncmd: [echo]", None), ("#cloud-config\na: [", "first")],
)
def test_an_edit_starts_no_first_boot_work_unless_it_mends_the_data(launch, image, first, content):
    machine = launch(clouds.Ec2(first))
    image.boot()
    image.add(f"/var/lib/cloud/instances/{clouds.Ec2.instance_id}/sem/config_scripts_user", "")
    machine.edit(DATA)
    assert (image.boot().problems, image.read("/srv/a")) == ([], content)


def multipart(**parts):
    head = 'Content-Type: multipart/mixed; boundary="B"\nMIME-Version: 1.0\n\n'
    each = "--B\nContent-Type: text/{}\nContent-Disposition: attachment; filename={}\n\n{}\n"
    bodies = (each.format(kind, name, text) for name, (kind, text) in parts.items())
    return f"{head}{''.join(bodies)}--B--\n"


def saved_scripts(image):
    files = image.path("/var/lib/cloud").glob("**/scripts/**/*")
    return {path.name: path.read_text() for path in files if path.is_file()}


@pytest.mark.parametrize("gone", [None, ""])
def test_only_the_present_user_datas_scripts_are_left_to_run(launch, image, gone):
    first = multipart(
        config=("cloud-config", "#cloud-config\nruncmd: [echo old]"),
        once=("x-shellscript", "#!/bin/sh"),
        always=("x-shellscript-per-boot", "#!/bin/sh"),
    )
    machine = launch(clouds.Ec2(first))
    image.add("/var/lib/cloud/scripts/per-boot/images", "#!/bin/sh\n", 0o755)
    image.boot()
    before = saved_scripts(image)
    assert before.keys() == {"images", "runcmd", "once", "always"}

    machine.edit("#cloud-config\nruncmd: [echo new]")
    image.boot()
    assert saved_scripts(image).keys() == {"images", "runcmd"}
    assert "echo new" in saved_scripts(image)["runcmd"]

    machine.cloud.files[clouds.Ec2.user_data_path] = gone
    assert image.boot().problems == []
    assert (list(saved_scripts(image)), image.read(STORED)) == (["images"], "")

    machine.edit(first)
    image.boot()
    assert saved_scripts(image) == before


@pytest.mark.parametrize("near", [False, True])
@pytest.mark.parametrize("name", ["vendor-data", "network-config"])
def test_a_seeds_optional_file_holds_nothing_back_and_comes_later(launch, image, name, near):
    machine = launch(clouds.NoCloud(DATA))
    machine.card("eth0", MAC)
    if near:
        image.add("/var/lib/cloud/seed/nocloud/meta-data", "instance-id: i-near\n")
    machine.cloud.files[f"/seed/{name}"] = 503
    result = image.boot()
    assert (result.errors, len(result.warnings), image.read("/srv/a")) == ([], 1, "first")
    texts = {
        "vendor-data": "#cloud-config\ngroups: [vendor]",
        "network-config": f"{{version: 2, ethernets: {{eth0: {{addresses: ['{NEW}']}}}}}}",
    }
    machine.cloud.files[f"/seed/{name}"] = texts[name]
    assert image.boot().problems == []
    assert fields(image, "group", "vendor") if name == "vendor-data" else NEW in machine.network()


@pytest.mark.parametrize(
    ("setting", "content", "is_asked"),
    [("tiny_ci: {reapply: true}", "second", True), ("manual_cache_clean: true", "first", False)],
)
def test_reapply_follows_an_edit_and_trust_asks_nothing(launch, image, setting, content, is_asked):
    machine = launch(clouds.Ec2(DATA))
    image.configure(setting)
    image.boot()
    machine.edit(DATA.replace("first", "second"))
    machine.web.requests.clear()
    assert image.boot().problems == []
    assert (image.read("/srv/a"), bool(machine.web.requests)) == (content, is_asked)


def test_erase_seed_leaves_a_clouds_user_data_in_use(launch, image):
    machine = launch(clouds.Ec2(DATA))
    image.configure("tiny_ci: {erase_seed: true}")
    assert any("nothing is erased" in notice for notice in image.boot().notices)
    before = machine.files()
    assert (image.boot().problems, machine.files(), image.read(STORED)) == ([], before, DATA)


def rebooted(launch, image, kind):
    """A known machine, whose mock has seen only the requests of one reboot."""
    machine = launch(kind(DATA), max_wait=0.01)
    machine.card("eth0", *CARDS.get(kind, [MAC]))
    image.boot()
    machine.web.requests.clear()
    image.boot()
    return machine


@every_cloud
@pytest.mark.sweep
def test_no_fault_on_any_path_changes_a_known_machine(launch, image, kind):
    machine = rebooted(launch, image, kind)
    before, paths = machine.files(), set(machine.web.paths)
    for path in sorted(paths):
        for fault in (503, "", Reply(body="cut short", cut=True)):
            is_editable = (path, fault) == (clouds.Ec2.user_data_path, "")  # twice, it counts
            machine.cloud.faults = {path: [fault] * (1 if is_editable else 9)}
            result = image.boot()
            assert (result.errors, machine.files()) == ([], before), (path, fault)
            assert result.warnings or fault == "", (path, fault)
    machine.web.stop()
    machine.web.stop = int
    result = image.boot()
    assert (result.errors, machine.files()) == ([], before)
    assert "refused" in result.warnings[0]


@every_cloud
def test_an_error_page_in_place_of_metadata_changes_nothing(launch, image, kind):
    machine = rebooted(launch, image, kind)
    before, paths = machine.files(), set(machine.web.paths) - {kind.user_data_path}
    for path in sorted(paths | {kind.meta_path}):
        machine.cloud.faults = {path: ["<html><body>Bad gateway</body></html>"] * 9}
        result = image.boot()
        assert (result.errors, bool(result.warnings), machine.files()) == ([], True, before), path


def test_a_reply_without_keys_or_network_takes_neither_away(launch, image):
    machine = launch(clouds.Hetzner(DATA))
    machine.card("eth0", "96:00:00:00:00:01")
    with_address(machine.cloud, OLD)
    image.boot()
    machine.cloud.files[clouds.Hetzner.meta_path] = "instance-id: 4711\n"
    assert any("no network config" in notice for notice in image.boot().notices)
    assert OLD in machine.network()
    assert KEY in image.cli("query", "public_ssh_keys").out


@pytest.mark.parametrize("user_data", [DATA, 500])
def test_a_changed_address_is_applied_on_that_boot(launch, image, user_data):
    machine = launch(clouds.Hetzner(DATA))
    machine.card("eth0", "96:00:00:00:00:01")
    with_address(machine.cloud, OLD)
    image.boot()
    with_address(machine.cloud, NEW)
    machine.cloud.files[clouds.Hetzner.user_data_path] = user_data
    assert image.boot().errors == []
    assert (OLD in machine.network(), NEW in machine.network()) == (False, True)
    assert image.read(STORED) == DATA


def test_a_network_file_that_is_gone_comes_back(launch, image):
    machine = launch(clouds.Hetzner())
    machine.card("eth0", "96:00:00:00:00:01")
    image.boot()
    before = machine.network()
    image.path("/etc/systemd/network/10-cloud-init-eth0.network").unlink()
    image.boot()
    assert machine.network() == before


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        (clouds.OpenStack, f"{clouds.OpenStack.top}vendor_data2.json"),
        (clouds.OpenStack, f"{clouds.OpenStack.top}network_data.json"),
        (clouds.OpenStack, "/latest/meta-data/block-device-mapping/"),
        (clouds.Ec2, clouds.Ec2.meta_path),
        (clouds.Ec2, clouds.Ec2.top),
        (clouds.Ec2, f"{clouds.Ec2.top}placement/availability-zone"),
        (clouds.Ec2, f"{clouds.Ec2.top}network/interfaces/macs/"),
        (clouds.Hetzner, f"{clouds.Hetzner.meta_path}/private-networks"),
    ],
)
def test_an_optional_path_costs_a_first_boot_neither_keys_nor_user_data(launch, image, kind, path):
    machine = launch(kind(DATA))
    machine.cloud.files[path] = 500
    result = image.boot()
    assert (result.errors, len(result.warnings), "500" in result.warnings[0]) == ([], 1, True)
    assert (machine.keys("debian"), image.read("/srv/a")) == ([KEY], "first")


def test_what_an_outage_kept_back_is_applied_by_the_next_boot(launch, image):
    machine, top = launch(clouds.OpenStack(DATA)), clouds.OpenStack.top
    machine.card("eth0", MAC)
    machine.cloud.files.update({f"{top}vendor_data.json": 500, f"{top}network_data.json": 500})
    image.boot()
    assert MAC not in machine.network()
    image.add("/srv/a", "the owner's")
    machine.edit(DATA)
    machine.cloud.files[f"{top}vendor_data.json"] = json.dumps("#cloud-config\ngroups: [vendor]")
    assert image.boot().problems == []
    assert fields(image, "group", "vendor")
    assert (MAC in machine.network(), image.read("/srv/a")) == (True, "the owner's")


def test_ec2_keys_that_did_not_come_are_installed_by_the_next_boot(launch, image):
    machine = launch(clouds.Ec2(DATA))
    machine.cloud.files[f"{clouds.Ec2.top}public-keys/0/openssh-key"] = 500
    assert (bool(image.boot().warnings), image.read("/srv/a")) == (True, "first")
    machine.edit(DATA)
    assert (image.boot().problems, machine.keys("debian")) == ([], [KEY])


@pytest.mark.parametrize("header", ["", "## template: jinja\n"])
def test_new_meta_data_has_only_a_template_read_again(launch, image, serve, header):
    text = f"{header}#cloud-config\nfinal_message: 'at {{{{ ds.meta_data.local_ipv4 }}}}'"
    files = serve({"/a": text})
    machine = launch(clouds.Ec2(f"#include\n{files.url}/a\n"))
    image.boot()
    machine.cloud.files[f"{clouds.Ec2.top}local-ipv4"] = "10.9.9.9"
    files.requests.clear()
    image.boot()
    assert ("at 10.9.9.9" in image.read("/run/cloud-init/combined-cloud-config.json")) == bool(
        header
    )
    assert bool(files.requests) == bool(header)


def test_a_seed_that_turns_up_does_not_take_a_machine_from_its_cloud(launch, image):
    machine = launch(clouds.Ec2(DATA))
    image.configure("datasource_list: [NoCloud, Ec2, None]")
    image.add("/sys/class/dmi/id/sys_vendor", "Amazon EC2\n")
    image.boot()
    image.boot(RESCUE, instance_id="i-stranger")
    assert image.read("/var/lib/cloud/data/instance-id") == f"{machine.cloud.instance_id}\n"


def test_only_with_other_dmi_is_another_id_a_new_instance(launch, image):
    machine, path = launch(clouds.OpenStack(DATA)), clouds.OpenStack.meta_path
    image.boot()
    other = clouds.UUID.replace("aa01", "bb02")
    machine.cloud.files[path] = machine.cloud.files[path].replace(clouds.UUID, other)
    assert "another instance" in image.boot().warnings[0]
    assert image.read("/var/lib/cloud/data/instance-id") == f"{clouds.UUID}\n"
    image.add("/sys/class/dmi/id/product_uuid", f"{other}\n")
    assert image.boot().problems == []
    assert image.read("/var/lib/cloud/data/instance-id") == f"{other}\n"
