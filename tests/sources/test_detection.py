import pytest

DMI = "/sys/class/dmi/id"


def chosen(image):
    run = image.cli("detect")
    names = [line.split()[0] for line in run.out.splitlines() if line.split()[1] == "yes"]
    assert run.code == (0 if names else 1)
    return names


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"product_uuid": "EC2E1916-9099-7CAF-FD21-012345ABCDEF", "sys_vendor": "Xen"}, "Ec2"),
        ({"product_uuid": "45E12AEC-DCD1-B213-94ED-012345ABCDEF", "sys_vendor": "Xen"}, "Ec2"),
        ({"sys_vendor": "Amazon EC2"}, "Ec2"),
        ({"product_serial": "srv-1.gb1.brightbox.com"}, "Ec2"),
        ({"product_serial": "GoogleCloud-12AB"}, "GCE"),
        ({"product_serial": "ds=nocloud;s=http://127.0.0.1/"}, "NoCloud"),
        ({"product_name": "OpenStack Nova"}, "OpenStack"),
        ({"chassis_asset_tag": "7783-7084-3265-9085-8269-3286-77"}, "Azure"),
        ({"sys_vendor": "Hetzner"}, "Hetzner"),
    ],
)
def test_dmi_identifies_the_platform_except_in_a_container(image, fields, name):
    for field, value in fields.items():
        image.add(f"{DMI}/{field}", f"{value}\n")
    assert chosen(image) == [name, "None"]
    image.add("/run/systemd/container", "docker")
    assert chosen(image) == []


def test_a_uuid_that_starts_with_ec2_by_chance_is_not_aws(image):
    image.add(f"{DMI}/product_uuid", "ec2e1916-9099-7caf-fd21-012345abcdef\n")
    image.add(f"{DMI}/sys_vendor", "QEMU\n")
    assert chosen(image) == []


def test_with_nothing_found_the_boot_is_disabled(image):
    assert image.boot().problems == []
    assert image.status()["status"] == "disabled"


@pytest.mark.parametrize(
    ("listed", "names"),
    [
        ("[ Ec2, None ]", ["Ec2", "None"]),
        ("\n- ec2\n- null", ["Ec2", "None"]),
        ("Ec2, None", ["Ec2", "None"]),
        ("['GCE']", ["GCE"]),
        ("[None]", ["None"]),
        ("[Ec2, GCE, None]", []),
        ("[MAAS, Ec2, None]", []),
    ],
)
def test_only_a_list_of_one_is_taken_on_trust(image, listed, names):
    image.configure(f"datasource_list: {listed}")
    assert chosen(image) == names


def test_an_unsupported_name_is_named_and_hides_nothing(image):
    image.configure("datasource_list: [MAAS, NoCloud, None]")
    image.seed()
    assert chosen(image) == ["NoCloud", "None"]
    assert "not supported" in image.cli("detect").out.splitlines()[0]


@pytest.mark.parametrize(
    ("path", "text", "names"),
    [
        ("/proc/cmdline", "ro ds=openstack", ["OpenStack", "None"]),
        ("/proc/cmdline", "ci.ds=Azure", ["Azure", "None"]),
        ("/proc/cmdline", "ds=nocloud-net\\;s=/x", ["NoCloud", "None"]),
        ("/proc/cmdline", "ci.datasource.ec2.strict_id=false", ["Ec2", "None"]),
        ("/proc/cmdline", "ci.di.policy=search,notfound=enabled", ["None"]),
        ("/etc/cloud/ds-identify.cfg", "# ours\r\ndatasource: 'GCE'\r\n", ["GCE", "None"]),
    ],
)
def test_the_kernel_line_and_the_detection_file_steer_it(image, path, text, names):
    image.add(path, text)
    assert chosen(image) == names


def test_the_policy_can_disable_the_boot(image):
    image.seed()
    image.add("/etc/cloud/ds-identify.cfg", "policy: disabled\n")
    image.boot()
    assert (image.cli("detect").code, image.status()["status"]) == (1, "disabled")
