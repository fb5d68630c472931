"""An image like Raspberry Pi OS's under real systemd. The wizard and the board are stand-ins."""

import json

from tests.boot.harness.tools import sh
from tests.support import raspberry_pi as pi
from tests.support.image import KEY

SSH = "ssh -i /root/id -o StrictHostKeyChecking=no -o BatchMode=yes"
WIZARD = """\
[Unit]
After=systemd-user-sessions.service
[Service]
Type=oneshot
ExecStart=/bin/sh -c 'touch /srv/wizard; sleep 600'
[Install]
WantedBy=multi-user.target
"""
GADGET = """\
#!/bin/sh
echo "$*" >> /srv/gadget
mkdir -p /usr/lib/modules-load.d
echo g_ether > /usr/lib/modules-load.d/usb-gadget.conf
echo dtoverlay=dwc2,dr_mode=peripheral >> /boot/firmware/config.txt
"""
SPI = "rpi: {interfaces: {spi: true}}\n"
IS_REBOOTING = "systemctl is-active tiny-ci-reboot"


def as_shipped(make_machine):
    machine = make_machine(settings="network: {config: disabled}\n")
    for path, text in {**pi.FILES, "/etc/cloud/cloud.cfg": pi.CLOUD_CFG}.items():
        machine.write(path, text, 0o440 if path == pi.NOPASSWD else 0o644)
    machine.write("usr/lib/systemd/system/userconfig.service", WIZARD)
    machine.out(
        "useradd -m -u 1000 -s /usr/sbin/nologin pi; ssh-keygen -q -t ed25519 -N '' -f "
        "/etc/ssh/ssh_host_ed25519_key; systemctl disable ssh getty@tty1; "
        "systemctl enable userconfig"
    )
    return machine


def card(machine, text, instance="card-1"):
    machine.write("boot/firmware/user-data", f"#cloud-config\n{text}")
    machine.write("boot/firmware/meta-data", f"instance-id: {instance}\n")


def status(machine):
    found = json.loads(machine.run("tiny-ci status --wait --format=json").stdout)
    return found["errors"] + found["recoverable_errors"].get("WARNING", [])


def test_imagers_seed_boots_to_a_login_with_one_reboot(make_machine):
    machine = as_shipped(make_machine)
    sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", machine.path("root/id"))
    seed = pi.SEEDS["users with a key"].replace(KEY, machine.read("root/id.pub").strip())
    seed += "rpi: {enable_usb_gadget: true, interfaces: {i2c: true}}\n"
    card(machine, seed.replace("avahi-daemon", "sudo") + "runcmd: [echo runcmd >> /srv/order]\n")
    machine.write(pi.CONFIG_TXT, pi.CONFIG + "[pi5]")
    machine.write("usr/bin/rpi-usb-gadget", GADGET, 0o755)
    machine.add_unit("last", "sleep 7; echo unit >> /srv/order", "After=cloud-final.service")
    poll = "until cloud-init status | grep done; do sleep 0.5; done"
    machine.add_unit("poller", f"{poll}; echo poller >> /srv/order")

    machine.start()
    waited = machine.run("cloud-init status --wait")
    machine.wait_until_off()

    assert (waited.returncode, waited.stdout.lstrip(".\n")) == (1, "status: running\n")
    assert "about to reboot" in waited.stderr
    assert machine.read("srv/order") == "runcmd\nunit\n"
    assert machine.read("srv/gadget") == "on -f\n"
    assert machine.read(pi.CONFIG_TXT).endswith("[pi5]\n[all]\ndtoverlay=dwc2,dr_mode=peripheral\n")
    machine.write("opt/last", "#!/bin/sh\n", 0o755)
    assert machine.boot() == "running"
    said = machine.out(f"{SSH} alice@127.0.0.1 'id -u; sudo -n id -u' 2>&1")
    assert (said.endswith("1000\n0\n"), "Nobody" in said) == (True, False)
    assert machine.read("srv/order") == "runcmd\nunit\npoller\n"
    assert (status(machine), machine.read("srv/wizard")) == ([], None)
    assert machine.out("visudo -c >&2; systemctl is-enabled ssh getty@tty1") == "enabled\nenabled\n"

    machine.write("srv/spi", f"#cloud-config\n{SPI}")
    assert "take effect at the next boot" in machine.out("tiny-ci apply /srv/spi 2>&1")
    machine.write(pi.CONFIG_TXT, pi.CONFIG)
    assert "next boot" in machine.out("tiny-ci single --name raspberry_pi 2>&1")
    assert machine.run(IS_REBOOTING).returncode


def test_the_reboot_is_only_for_a_change_and_never_loops(make_machine):
    machine = as_shipped(make_machine)
    machine.write("usr/local/sbin/shutdown", '#!/bin/sh\necho "$*" >> /srv/shutdown\n', 0o755)

    def boot(text, instance, config=pi.CONFIG):
        """The problems, or None if the machine went down. The wizard never ends."""
        machine.write(pi.CONFIG_TXT, config)
        card(machine, text, instance)
        machine.start()
        if "about to reboot" in machine.run("tiny-ci status --wait").stderr:
            machine.wait_until_off()
            return None
        problems = status(machine)
        assert machine.run(f"systemctl start cloud-final; {IS_REBOOTING}").stdout == "inactive\n"
        machine.kill()
        return problems

    assert boot(f"{SPI}runcmd: [touch /srv/ran]", "set", "dtparam=spi=on\n") == []
    assert (machine.read("srv/wizard"), machine.read("srv/ran")) == ("", "")
    assert boot(SPI + "power_state: {mode: poweroff}", "merged") == []
    assert machine.read("srv/shutdown") == "-P -- now\n"

    machine.write("etc/cloud/cloud.cfg.d/95.cfg", "cloud_config_modules: [[raspberry_pi, always]]")
    unmet = SPI + "power_state: {mode: poweroff, condition: exit 1}"
    assert boot(unmet, "lost") is None
    (warning,) = boot(unmet, "lost")
    assert "had to be set again" in warning

    machine.add_unit("slow", "sleep 600", "After=cloud-final.service")
    card(machine, SPI, "called-off")
    machine.write(pi.CONFIG_TXT, pi.CONFIG)
    machine.start()
    machine.run("tiny-ci status --wait")
    assert machine.out("tiny-ci status") == "status: running\n"
    machine.out("systemctl stop tiny-ci-reboot")
    assert status(machine) == []
    machine.kill()

    machine.write("etc/fstab", "/boot/firmware /boot/firmware none bind,ro\n")
    (error,) = boot(SPI, "read-only")
    assert "/boot/firmware is read-only" in error
    assert machine.read(pi.CONFIG_TXT) == pi.CONFIG
