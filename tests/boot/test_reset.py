"""A factory reset under real systemd, from the owner's own SSH session and at boot."""

from tests.boot.harness import images

SSH = "ssh -i /root/id -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o BatchMode=yes"
HOST_KEY = "etc/ssh/ssh_host_ed25519_key"


def card(machine, user, key, more=""):
    entry = f"{{name: {user}, sudo: 'ALL=(ALL) NOPASSWD:ALL', ssh_authorized_keys: ['{key}']}}"
    machine.write("boot/firmware/meta-data", "instance-id: dev-1\n")
    machine.write("boot/firmware/user-data", f"#cloud-config\nusers: [{entry}]\n{more}")


def logins(machine):
    names = ("owner", "next", "last")
    return [name for name in names if not machine.run(f"{SSH} {name}@127.0.0.1 true").returncode]


def test_what_tools_and_commands_made_for_the_owner_lets_no_one_in(make_machine):
    machine = make_machine(packages=images.CONSUMERS)
    key = machine.out("ssh-keygen -qt ed25519 -N '' -f /root/id && cat /root/id.pub").strip()
    ca = machine.out("openssl req -x509 -newkey ed25519 -nodes -keyout /dev/null -subj /CN=owner")
    trusted = "sha256sum /etc/ssl/certs/* | cut -c1-64 | sort -u"
    before = machine.out(trusted)
    machine.write("srv/conf", "the image's\n")
    machine.seed(f"""#cloud-config
ca_certs: {{remove_defaults: true, trusted: [{ca!r}]}}
apt: {{debconf_selections: {{a: app app/word password s3cret}}}}
mounts: [[tmpfs, /srv, tmpfs]]
write_files: [{{path: /srv/new/token, content: s3cret}}, {{path: /srv/conf, content: s3cret}}]
runcmd:
  - echo precious > /srv/conf
  - useradd -m last && mkdir /home/last/.ssh && echo {key} > /home/last/.ssh/authorized_keys
""")
    assert machine.boot() == "running"
    assert (logins(machine), machine.read("etc/ssl/certs/ca-certificates.crt")) == (["last"], ca)
    assert "s3cret" in machine.read("var/cache/debconf/passwords.dat")

    machine.out("tiny-ci reset --yes")

    assert (logins(machine), machine.out(trusted)) == ([], before)
    assert machine.run("grep -r s3cret /var/cache/debconf").stdout == ""
    assert machine.out("cat /srv/conf; umount /srv; cat /srv/*") == "precious\nthe image's\n"
    assert "bare-root" not in machine.out("mount")


def test_a_device_goes_from_owner_to_owner(machine):
    key = machine.out("ssh-keygen -qt ed25519 -N '' -f /root/id && cat /root/id.pub").strip()
    settings = "datasource: {NoCloud: {seedfrom: 'file:///boot/firmware/'}}\n"
    machine.write("etc/cloud/cloud.cfg.d/60-card.cfg", settings)
    secrets = "hostname: s3cret\nruncmd: [echo s3cret]\n"
    secrets += "write_files: [{path: /etc/token, content: s3cret}]\n"
    card(machine, "owner", key, secrets)
    assert machine.boot() == "running"
    name, keys = machine.read("etc/hostname"), [machine.read(HOST_KEY)]
    machine.write("boot/firmware/user-data", "")
    assert machine.run("tiny-ci reset --yes").returncode == 1
    card(machine, "next", key, secrets)

    said = machine.out(f"{SSH} owner@127.0.0.1 sudo tiny-ci reset --yes")

    assert "remove: user owner" in said and machine.read("etc/hostname") != name
    machine.poweroff()
    assert machine.run_offline("grep -rl s3cret /etc /home /root /var").stdout == ""
    assert machine.boot() == "running"
    assert logins(machine) == ["next"]
    keys.append(machine.read(HOST_KEY))
    card(machine, "last", key)
    machine.poweroff()

    for _ in range(2):
        assert machine.boot("tiny-ci.reset") == "running"

        assert (logins(machine), machine.out("tiny-ci status")) == (["last"], "status: done\n")
        assert machine.out("pwck -rq && grpck -r && ls /home") == "last\n"
        assert "s3cret" not in machine.out("hostname; cat /var/log/cloud-init*")
        assert "modules:final" in machine.read("var/log/cloud-init-output.log")
        keys.append(machine.read(HOST_KEY))
        machine.poweroff()
    assert len({*keys}) == 3 and keys[2] == keys[3]
