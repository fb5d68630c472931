import json
import re
import shutil

import pytest

from tests.support.image import KEY, SEED, STAGES, needs_root

INSTANCE = "/var/lib/cloud/instances/i-1"
A_FILE = "write_files: [{path: /etc/a, content: one}]\n"
HOST_KEY = "/etc/ssh/ssh_host_ed25519_key"


def test_a_first_boot_leaves_cloud_inits_layout_with_its_modes(image):
    assert image.boot(A_FILE + "runcmd: [date]").problems == []

    assert image.link("/var/lib/cloud/instance") == INSTANCE
    assert image.link("/run/cloud-init/status.json") == "../../var/lib/cloud/data/status.json"
    assert image.read("/var/lib/cloud/data/instance-id") == "i-1\n"
    assert image.read("/var/lib/cloud/data/previous-instance-id") == "NO_PREVIOUS_INSTANCE_ID\n"
    assert image.read("/run/cloud-init/cloud-id") == "nocloud\n"
    assert image.read(f"{INSTANCE}/scripts/runcmd") == "#!/bin/sh\ndate\n"
    assert re.fullmatch(r"\d+: [\d.]+\n", image.read(f"{INSTANCE}/sem/config_write_files"))
    assert re.fullmatch(r"[\d.]+ - .* - v\. .*\n", image.read(f"{INSTANCE}/boot-finished"))
    modes = {
        f"{INSTANCE}/user-data.txt": 0o600,
        f"{INSTANCE}/cloud-config.txt": 0o600,
        f"{INSTANCE}/vendor-data.txt": 0o600,
        f"{INSTANCE}/scripts/runcmd": 0o700,
        f"{INSTANCE}/sem/consume_data": 0o644,
        "/var/lib/cloud/sem/config_scripts_per_once.once": 0o644,
        "/var/lib/cloud/scripts/per-boot": 0o755,
        "/run/cloud-init/instance-data.json": 0o644,
        "/run/cloud-init/instance-data-sensitive.json": 0o600,
        "/run/cloud-init/combined-cloud-config.json": 0o600,
        "/var/log/cloud-init.log": 0o640,
        "/var/log/cloud-init-output.log": 0o640,
    }
    assert {path: image.mode(path) for path in modes} == modes
    result = json.loads(image.read("/var/lib/cloud/data/result.json"))
    assert result == {"v1": {"datasource": f"DataSourceNoCloud [seed={SEED}]", "errors": []}}


def test_the_logs_have_the_lines_that_tools_look_for(image):
    image.boot(A_FILE)

    log, output = (image.read(f"/var/log/cloud-init{end}.log") for end in ("", "-output"))
    assert re.search(r"Running module write_files \(.*\) with frequency once-per-instance\n", log)
    assert re.search(r"Cloud-init v\. \S+ finished at .*\. Datasource DataSourceNoCloud", log)
    banners = re.findall(r"Cloud-init v\. \S+ running '(.*)' at .*\. Up [\d.]+ seconds\.", output)
    assert banners == ["init-local", "init", "modules:config", "modules:final"]


def test_a_reboot_changes_nothing_and_keeps_an_administrators_edits(image):
    image.boot(A_FILE + "hostname: web1\nmanage_etc_hosts: localhost")
    image.add("/etc/a", "edited")
    image.add("/etc/hostname", "renamed\n")
    image.add("/etc/hosts", image.read("/etc/hosts") + "127.0.1.1 renamed\n")
    before = image.snapshot()

    again = image.boot()

    assert (again.problems, image.snapshot()) == ([], before)
    assert "changed" not in again.states.values()


@pytest.mark.needs("ssh-keygen")
def test_a_new_instance_id_runs_everything_again_with_new_host_keys(image):
    image.boot(A_FILE)
    old_key = image.read(HOST_KEY)
    image.add("/etc/a", "edited")

    image.boot(A_FILE, instance_id="i-2")

    assert image.read("/etc/a") == "one"
    assert image.read(HOST_KEY) not in (None, old_key)
    assert image.read("/var/lib/cloud/data/previous-instance-id") == "i-1\n"


@pytest.mark.parametrize("instance_id", ["../../../../etc", "..", "a/b", "x" * 400])
def test_an_odd_instance_id_stays_one_folder_and_one_instance(image, instance_id):
    assert image.boot(A_FILE, instance_id=instance_id).problems == []
    image.add("/etc/a", "edited")

    image.boot()

    assert len(list(image.path("/var/lib/cloud/instances").iterdir())) == 1
    assert image.read("/etc/a") == "edited"


def test_trust_mode_ignores_a_new_id_until_clean(image):
    image.boot(A_FILE + "manual_cache_clean: true")

    image.boot(A_FILE.replace("one", "two"), instance_id="i-2")
    assert image.read("/etc/a") == "one"

    image.cli("clean")
    image.boot()
    assert image.read("/etc/a") == "two"


@pytest.mark.parametrize("sources", ["", "datasource_list: [NoCloud, None]"])
def test_a_known_machine_whose_seed_is_gone_stays_itself(image, sources):
    image.configure(sources)
    image.boot("hostname: web1")
    shutil.rmtree(image.path(SEED))
    before = image.snapshot()

    assert image.boot().errors == []

    assert image.snapshot() == before
    assert image.link("/var/lib/cloud/instance") == INSTANCE


@pytest.mark.needs("ssh-keygen")
def test_with_no_datasource_the_boot_is_disabled_but_host_keys_are_made(image):
    image.boot()

    assert (image.status()["status"], image.cli("status").code) == ("disabled", 0)
    assert image.read(HOST_KEY).startswith("-----BEGIN OPENSSH PRIVATE KEY")
    assert "debian" not in image.read("/etc/passwd")


def test_a_module_list_replaces_the_stages_own_and_may_set_frequencies(image):
    image.configure("cloud_init_modules: [[write-files, always], cc_byobu, nonesuch]")
    first = image.boot(A_FILE + "hostname: web1")
    image.add("/etc/a", "edited")

    image.boot()

    assert (image.read("/etc/a"), image.read("/etc/hostname")) == ("one", "localhost\n")
    assert first.warnings == [
        "/etc/cloud/cloud.cfg.d/50-test.cfg:1: cloud_init_modules[2]: "
        "there is no module 'nonesuch'; see `tiny-ci modules --list`"
    ]


def test_a_module_that_two_stages_list_runs_once(image):
    image.configure("cloud_init_modules: [write_files]\ncloud_config_modules: [write_files]")

    image.boot(A_FILE)

    assert image.read("/var/log/cloud-init.log").count("Running module write_files ") == 1


def test_removing_a_semaphore_by_hand_reruns_its_module(image):
    image.boot(A_FILE)
    image.add("/etc/a", "edited")
    image.path(f"{INSTANCE}/sem/config_write_files").unlink()

    image.boot()

    assert image.read("/etc/a") == "one"


def test_an_edited_system_config_counts_on_the_next_boot(image):
    image.boot("")
    image.configure("manage_etc_hosts: true")

    image.boot()

    assert "127.0.1.1 seeded seeded\n" in image.read("/etc/hosts")


def test_cloud_dir_moves_the_state(image):
    image.configure("system_info: {paths: {cloud_dir: /data/cloud}}")
    image.seed(A_FILE)
    image.path("/data").mkdir()
    image.path("/var/lib/cloud").rename(image.path("/data/cloud"))

    assert image.boot().problems == []

    assert image.link("/data/cloud/instance") == "/data/cloud/instances/i-1"
    assert [path.name for path in image.path("/var/lib/cloud").rglob("*")] == [
        "data", "system-config.json",
    ]  # fmt: skip
    assert image.link("/var/lib/cloud/data/system-config.json").startswith("/data/cloud/")
    assert image.status()["status"] == "done"


def test_the_network_stage_does_the_local_work_if_that_did_not_run(image):
    image.seed(A_FILE)

    assert [image.cli(*stage).code for stage in STAGES[1:]] == [0, 0, 0]

    assert (image.read("/etc/a"), image.status()["status"]) == ("one", "done")


def test_status_follows_the_boot_and_exits_as_cloud_inits_does(image):
    image.seed("")
    assert image.cli("status").out == "status: not started\n"
    image.cli("init", "--local")
    assert image.cli("status").out == "status: running\n"
    waited = image.cli("status", "--wait", "--timeout=0")
    assert (waited.code, waited.err) == (1, "tiny-ci: the boot has not ended after 0 s\n")

    codes = {}
    for number, config in enumerate(["{}", "write_file: []", "timezone: Nowhere"]):
        image.boot(config, instance_id=f"i-{number}")
        run = image.cli("status", "--wait", "--long")
        codes[run.code] = run.out.splitlines()[:2]

    assert codes == {
        0: ["status: done", "extended_status: done"],
        2: ["status: done", "extended_status: degraded done"],
        1: ["status: error", "extended_status: error - done"],
    }


@needs_root
@pytest.mark.parametrize("user_data", ["#cloud-config\nusers: [", "#cloud-config\nusers: 5", "#?"])
def test_broken_user_data_still_gives_the_default_user_its_keys(image, user_data):
    result = image.boot(
        user_data.encode().replace(b"#?", b"what"), meta_data=f"public-keys: [{KEY}]"
    )

    assert result.errors
    assert image.read("/home/debian/.ssh/authorized_keys") == f"{KEY}\n"


def test_no_command_runs_under_root_so_the_images_own_boot_will_run_it(image, tmp_path):
    result = image.boot(f"bootcmd: [touch {tmp_path}/ran]\nruncmd: [touch {tmp_path}/ran]")

    assert not (tmp_path / "ran").exists()
    assert (result.states["bootcmd"], result.states["scripts_user"]) == ("skipped", "skipped")
    assert not image.path(f"{INSTANCE}/sem/config_scripts_user").exists()


@pytest.mark.parametrize(
    ("release", "user", "group"),
    [("ID=ubuntu", "ubuntu", "lxd"), ('ID="amzn"', "ec2-user", "wheel"),
     ('ID=mine\nID_LIKE="rhel fedora"', "cloud-user", "adm"), ("ID=poky", "cloud-user", None)],
)  # fmt: skip
def test_os_release_gives_the_default_user(image, release, user, group):
    image.path("/etc/cloud/cloud.cfg.d/00-test.cfg").unlink()
    image.add("/etc/os-release", release)

    image.boot("users: []")

    config = json.loads(image.read("/run/cloud-init/combined-cloud-config.json"))
    default = config["system_info"]["default_user"]
    assert default["name"] == user
    assert group in default["groups"] if group else default["groups"] == []


def test_of_a_repeated_key_the_last_counts_and_a_notice_says_so(image):
    booted = image.boot("hostname: one\nhostname: two")

    assert (booted.problems, image.read("/etc/hostname")) == ([], "two\n")
    assert "user-data:3: key 'hostname' is repeated, and only this one counts; join the two" in (
        booted.notices
    )


def test_work_is_flushed_and_recorded_by_a_python_without_ctypes(image):
    image.seed("write_files: [{path: /srv/a, content: text}]")
    cut_down = "import os; sys.modules['_ctypes'] = None; os.sync = lambda: print('synced')"

    run = image.process("init", before=cut_down)

    assert (run.code, "synced" in run.out) == (0, True), run.err
    assert image.read("/var/lib/cloud/instance/sem/config_write_files")


def test_a_reboot_parses_no_yaml_where_the_state_is_moved(image):
    image.configure("system_info: {paths: {cloud_dir: /data/cloud}}")
    image.add("/data/cloud/seed/nocloud/meta-data", "instance-id: i-1\n")
    image.boot()
    told = "import atexit; atexit.register(lambda: print('yaml' in sys.modules))"

    assert image.process("init", "--local", before=told).out.endswith("False\n")
