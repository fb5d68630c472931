"""Tools that a boot starts before it needs their answers."""

# It makes its key, but then does not end.
KEYGEN = '#!/bin/sh\n/usr/bin/ssh-keygen "$@"\n: > /run/made\nexec sleep 600\n'
VISUDO = """#!/bin/sh
until [ -e /run/made ]; do sleep 0.05; done
sleep 0.3
chrt -p $$ > /srv/policy
exec /usr/sbin/visudo "$@"
"""
NO_PRIORITIES = "[Service]\nCapabilityBoundingSet=~CAP_SYS_NICE\n"


def test_none_outlives_the_run_or_is_waited_for_at_idle_priority(machine):
    machine.write("usr/local/bin/ssh-keygen", KEYGEN, 0o755)
    machine.write("usr/local/sbin/visudo", VISUDO, 0o755)
    machine.write("etc/systemd/system/tiny-ci-local.service.d/container.conf", NO_PRIORITIES)
    machine.path("etc/systemd/system/tiny-ci-config.service").symlink_to("/dev/null")
    machine.write("etc/ssh/sshd_not_to_be_run", "")
    machine.seed("""#cloud-config
users: [default, ann]
ssh_pwauth: true
cloud_init_modules: [users_groups]
cloud_config_modules: [ssh, set_passwords]
""")

    machine.boot()

    assert machine.run("cloud-init status").returncode == 0
    left = "find /run/cloud-init -name 'checked-by-*' -o -path '*/new-host-keys/*'"
    assert machine.out(f"{left}; grep -lx sleep /proc/*/comm || true") == ""
    assert "SCHED_OTHER" in machine.read("srv/policy")
