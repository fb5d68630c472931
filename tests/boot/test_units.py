"""How the units fit into a boot: ordering, aliases, drop-ins and being switched off."""

import json

import pytest

from tests.boot.harness import typical

ALIASES = (
    "cloud-init-local.service", "cloud-init.service", "cloud-init-network.service",
    "cloud-config.service", "cloud-config.target", "cloud-final.service", "cloud-init.target",
)  # fmt: skip


def stages_started(machine):
    """The stages whose units started Python, and did not only pass on an earlier one's result."""
    return sorted(
        stage
        for stage in ("local", "network", "config", "final")
        if "running '" in machine.out(f"journalctl -b -o cat -u tiny-ci-{stage}")
    )


def test_other_units_follow_and_are_wanted_by_cloud_inits_names(machine):
    machine.seed_from(typical.SEED)
    for number, alias in enumerate(ALIASES):
        machine.add_unit(f"wanted{number}", f"touch /srv/wanted{number}", f"After={alias}", alias)
        note = f"cp -L /run/cloud-init/status.json /srv/after{number}"
        machine.add_unit(f"after{number}", note, f"After={alias}")
    machine.add_unit("last", "touch /srv/last", "After=multi-user.target", "cloud-init.target")

    assert machine.boot() == "running"

    assert "ordering cycle" not in machine.out("journalctl -b")
    assert machine.read("srv/last") == ""
    ended = ["init-local", "init", "init", "modules-config", "init", *["modules-final"] * 2]
    for number, stage in enumerate(ended):
        assert machine.read(f"srv/wanted{number}") == "", ALIASES[number]
        assert json.loads(machine.read(f"srv/after{number}"))["v1"][stage]["finished"]
    assert stages_started(machine) == ["final", "local"]


def test_systemd_answers_for_cloud_inits_units_as_if_each_had_done_its_work(machine):
    real = "cloud-init-local cloud-init-network cloud-config cloud-final"
    for kind in ("Requisite", "BindsTo"):
        machine.add_unit(kind, "true", f"{kind}=cloud-final.service\nAfter=cloud-final.service")
    machine.seed("#cloud-config\nhostname: a\n")

    for _ in range(2):
        assert machine.boot() == "running"

        assert machine.out(f"systemctl is-enabled {real}").split() == ["enabled"] * 4
        states = machine.out(f"systemctl is-active {real} cloud-init Requisite BindsTo")
        assert states.split() == ["active"] * 7
        for name in (*real.split(), "cloud-init"):
            assert machine.out(f"journalctl -b -q -t tiny-ci -u {name}"), name
        machine.poweroff()


def test_a_drop_in_gives_a_stage_its_own_unit_and_a_masked_name_disables_one(machine):
    machine.seed_from(typical.SEED)
    machine.write("etc/systemd/system/cloud-config.service.d/a.conf", "[Unit]\nAfter=ssh.service\n")
    machine.path("etc/systemd/system/cloud-final.service").symlink_to("/dev/null")
    amazon = "[Service]\nExecStart=\nExecStart=/bin/rm -f /var/lib/cloud/instance\n"
    machine.write("etc/systemd/system/cloud-init-local.service.d/a.conf", amazon)

    for _ in range(2):
        assert machine.boot() == "running"

        assert stages_started(machine) == ["config", "network"]
        assert (typical.missing(machine), typical.runcmd_runs(machine)) == (["deferred-file"], 0)
        assert machine.out("cloud-init status --wait") == "status: done\n"
        machine.poweroff()


def test_a_boot_with_every_alias_masked_is_not_done(machine):
    machine.seed_from(typical.SEED)
    for stage in ("local", "network", "config", "final"):
        alias = machine.path("etc/systemd/system") / f"tiny-ci-{stage}.service"
        alias.unlink(missing_ok=True)
        alias.symlink_to("/dev/null")

    assert machine.boot() == "running"

    assert machine.out("cloud-init status") == "status: not started\n"
    assert machine.run("cloud-init status --wait").returncode == 1


def test_commands_wait_for_a_slow_service_but_not_for_those_that_wait_for_them(machine):
    machine.add_unit("slow", "systemctl is-system-running; sleep 34; echo up > /run/slow")
    machine.add_unit(
        "polls", "until [ -e /var/lib/cloud/instance/boot-finished ]; do sleep 1; done"
    )
    machine.add_unit("asks", "cloud-init --debug status -w")
    machine.add_unit("follows", "true", "After=cloud-final.service", wanted_by="")
    machine.add_unit("starts", "systemctl start follows")
    machine.seed("#cloud-config\nruncmd: [cp /run/slow /srv/saw]\n")

    assert machine.boot(timeout=120) == "running"

    assert machine.read("srv/saw") == "up\n"
    assert "The final stage waits for slow.service\n" in machine.out("journalctl -b -u cloud-final")


@pytest.mark.parametrize("how", ["marker-file", "kernel-command-line", "environment-variable"])
def test_each_way_of_disabling(machine, how):
    machine.seed_from(typical.SEED)
    if how == "marker-file":
        machine.write("etc/cloud/cloud-init.disabled", "")
    if how == "environment-variable":
        setting = "[Manager]\nDefaultEnvironment=KERNEL_CMDLINE=cloud-init=disabled\n"
        machine.write("etc/systemd/system.conf.d/a.conf", setting)
    machine.write("etc/ssh/sshd_not_to_be_run", "")

    machine.boot("cloud-init=disabled" * (how == "kernel-command-line"))

    found = json.loads(machine.out("cloud-init status --wait --format=json"))
    assert (found["status"], found["boot_status_code"]) == ("disabled", f"disabled-by-{how}")
    assert stages_started(machine) == []


def test_with_no_datasource_sshd_still_gets_host_keys(make_machine):
    machine = make_machine(settings="")
    machine.path("etc/systemd/system/sshd-keygen.service").symlink_to("/dev/null")

    assert machine.boot() == "running"

    assert machine.out("cloud-init status; systemctl is-active ssh") == "status: disabled\nactive\n"
    assert stages_started(machine) == ["local"]
