import email
import json

import pytest
import yaml

from tests.support.image import KEY, SEED, needs_root
from tests.support.user_data import multipart
from tests.support.web import Reply
from tiny_ci.boot.user_data import BootReader
from tiny_ci.host import Host
from tiny_ci.record import Record

INSTANCE = "/var/lib/cloud/instance"
BUSY = Reply(503, headers={"Retry-After": "3600"})


@pytest.fixture
def quick(image):
    image.configure(
        """
        cloud_init_modules: [write_files]
        cloud_config_modules: []
        cloud_final_modules: []
        """
    )
    return image


def config_of(image):
    return json.loads(image.read("/run/cloud-init/combined-cloud-config.json"))


def scripts(image, folder=f"{INSTANCE}/scripts"):
    host = Host(str(image.root))
    paths = {name: f"{folder}/{name}" for name in host.names(folder)}
    return {name: host.text(path) for name, path in paths.items() if host.which(path)}


def test_layers_lie_in_order(quick, monkeypatch):
    def layer(name, count):
        return f"#cloud-config\ndevice_aliases: {json.dumps(dict.fromkeys('abcdef'[:count], name))}"

    quick.add("/etc/cloud/cloud.cfg", layer("main", 6))
    quick.configure(layer("first", 5), "10.cfg")
    quick.configure(layer("last", 4), "20.cfg")
    monkeypatch.setenv(
        "DEBUG_PROC_CMDLINE", r"ro cc: device_aliases:\n%20 {a: k, b: k, c: k} end_cc"
    )
    quick.add(f"{SEED}/vendor-data", layer("vendor", 2))
    assert quick.boot(layer("user", 1)).problems == []
    found = config_of(quick)["device_aliases"]
    assert [found[key] for key in "abcdef"] == ["user", "vendor", "k", "last", "first", "main"]


def run_with(image, user_data, vendor=(), vendor2=()):
    record = Record("NoCloud", "i-1")
    record.user_data, record.vendor_data, record.vendor_data2 = user_data, vendor, vendor2
    return image.run(record)


def test_second_vendor_data_outranks_the_first_and_both_keep_their_scripts(image):
    def vendor(name):
        return [f"#cloud-config\nhostname: {name}".encode(), f"#!/{name}".encode()]

    run = run_with(image, b"", vendor("one"), vendor("two"))
    assert BootReader(run, bool).read().layers == [
        {},
        {"hostname": "two"},
        {"hostname": "one"},
    ]
    assert list(scripts(image, f"{run.instance.folder}/scripts/vendor").values()) == [
        "#!/one",
        "#!/two",
    ]


@pytest.mark.parametrize(
    ("switch", "hostname"),
    [("enabled: false", None), ("disabled_handlers: text/x-shellscript", "v")],
)
def test_user_can_switch_vendor_data_off(quick, switch, hostname):
    vendor = multipart(("cloud-config", "hostname: v"), ("x-shellscript", "#!/v"))
    quick.add(f"{SEED}/vendor-data", vendor)
    quick.boot(f"vendor_data: {{{switch}}}")
    assert config_of(quick).get("hostname") == hostname
    assert scripts(quick, f"{INSTANCE}/scripts/vendor") == {}


def test_image_can_refuse_user_data(quick):
    quick.configure("allow_userdata: false", "60.cfg")
    quick.boot("#!/bin/sh")
    assert scripts(quick) == {}


def test_system_files_may_be_templates_and_may_merge(quick):
    quick.configure("runcmd: [high]", "70.cfg")
    rules = "merge_how: list(append)+dict(recurse_list)"
    quick.configure("## template: jinja\nruncmd: [{{ instance_id }}]\n" + rules, "60.cfg")
    for instance_id in ("i-1", "i-2"):
        assert quick.boot("", instance_id=instance_id).problems == []
        assert config_of(quick)["runcmd"] == ["high", instance_id]
    quick.configure("runcmd: [edited]", "70.cfg")
    quick.boot()
    assert config_of(quick)["runcmd"] == ["edited", "i-2"]


def test_kernel_url_is_fetched_once(quick, serve, monkeypatch):
    web = serve({"/c?a=b": "#cloud-config\nwrite_files: [{path: /a, content: b}]"})
    monkeypatch.setenv("DEBUG_PROC_CMDLINE", f"ro cloud-config-url={web.url}/c?a=b")
    assert quick.boot("").problems == []
    quick.boot("", instance_id="i-2")
    assert (quick.read("/a"), len(web.requests)) == ("b", 1)
    assert quick.mode("/etc/cloud/cloud.cfg.d/91_kernel_cmdline_url.cfg") == 0o600


def test_parts_are_saved_where_tools_look(quick):
    named = "x-shellscript\nContent-Disposition: attachment; filename=runcmd"
    parts = [
        ("cloud-config", "## template: jinja\nhostname: {{ v1.local_hostname }}"),
        ("cloud-config", "ssh_pwauth: no"),
        ("x-shellscript-per-boot", "#!/boot"),
        (named, "#!/one"),
        (named, "#!/two"),
    ]
    assert quick.boot(multipart(*parts)).problems == []
    assert scripts(quick) == {"runcmd.001": "#!/one", "runcmd.002": "#!/two"}
    assert scripts(quick, "/var/lib/cloud/scripts/per-boot") == {"part-003": "#!/boot"}
    merged = yaml.safe_load(quick.read(f"{INSTANCE}/cloud-config.txt"))
    assert merged == {"hostname": "seeded", "ssh_pwauth": False}
    expanded = email.message_from_string(quick.read(f"{INSTANCE}/user-data.txt.i"))
    assert (expanded["Number-Attachments"], len(expanded.get_payload())) == ("5", 5)
    for name in ("cloud-config.txt", "user-data.txt.i", "vendor-data.txt.i"):
        assert quick.mode(f"/var/lib/cloud/instances/i-1/{name}") == 0o600


def test_nothing_is_fetched_before_the_stage_that_may_wait(image, serve):
    web = serve({})
    image.seed(f"#include {web.url}")
    assert image.cli("init", "--local").code == 0
    assert web.requests == []


def test_failed_include_is_tried_again_and_scripts_keep_their_names(quick, serve):
    web = serve({"/once": "#!/once", "/late": BUSY, "/last": "#!/last"})
    user_data = f"#include-once {web.url}/once\n#include\n# note\n{web.url}/late\n{web.url}/last"
    (error,) = quick.boot(user_data).errors
    assert error.startswith("user-data:4: cannot include") and "503" in error
    web.answers.update({"/once": None, "/late": "#!/late"})
    assert quick.boot().problems == []
    wanted = {"part-001": "#!/once", "part-002": "#!/last", "part-002.001": "#!/late"}
    assert scripts(quick) == wanted
    web.requests.clear()
    quick.boot()
    assert web.requests == []


def test_missing_include_is_not_tried_again(quick, serve):
    web = serve({})
    assert "hidden" not in quick.boot(f"#include {web.url}/a?token=hidden").errors[0]
    quick.boot()
    assert len(web.requests) == 1


def test_layers_survive_a_failure_to_save(image):
    run = run_with(image, multipart(("cloud-config", "hostname: a"), ("plain", "#!/a")))
    image.add(run.instance.folder, "a file, where the folder should be")
    found = BootReader(run, bool).read()
    assert found.layers == [{"hostname": "a"}]
    assert "cannot save a script" in found.problems[0][1]


def test_no_code_runs_under_root(quick, tmp_path):
    ran = tmp_path / "ran"
    hook, handler = f"#!/bin/sh\ntouch {ran}", f"open('{ran}', 'w')"
    result = quick.boot(multipart(("cloud-boothook", hook), ("part-handler", handler)))
    assert result.problems + quick.boot().problems == []
    assert not ran.exists()


@needs_root
@pytest.mark.parametrize("broken", [b"#cloud-config\nusers: [", b"words", b"\x1f\x8bcut"])
def test_broken_user_data_leaves_the_owner_a_way_in(image, broken):
    image.configure("ssh_genkeytypes: [ed25519]")
    result = image.boot(broken, meta_data=f"public-keys: [{KEY}]\n")
    assert result.errors[0].startswith("user-data:")
    assert KEY in image.read("/home/debian/.ssh/authorized_keys")


def test_plain_cloud_config_imports_nothing_heavy(quick):
    quick.seed("hostname: a")
    show = "import atexit; atexit.register(lambda: print(*sys.modules))"
    loaded = set(quick.process("init", "--local", before=show).out.split())
    assert "tiny_ci.boot.user_data" in loaded
    assert not loaded & {"email", "gzip", "hashlib", "urllib3", "urllib.request", "jinja2"}


@needs_root
def test_values_as_people_type_them(image, serve):
    web, hashed = serve({"/big": "fetched"}), "$y$j9T$salt$" + "a" * 43
    modes = {"755": 0o755, "0640": 0o640, "0o600": 0o600, "'644'": 0o644, "420": 0o644}
    files = ", ".join(f"{{path: /m{n}, permissions: {typed}}}" for n, typed in enumerate(modes))
    image.configure("ssh_genkeytypes: ed25519")
    image.seed(
        f"""
        hostname: 010
        password: {hashed}
        users:
          - default
          - name: ann
            groups: adm
            expiredate: 2030-01-02
            plain_text_passwd: 1234
            lock_passwd: false
        write_files: [{files}, {{path: /big, source: {{uri: "{web.url}/big"}}}}]
        """
    )
    image.add(f"{SEED}/meta-data", "instance_id: 007")
    assert image.boot().problems == []
    assert [image.mode(f"/m{n}") for n in range(5)] == list(modes.values())
    assert image.read("/var/lib/cloud/data/instance-id") == "007\n"
    assert (image.read("/etc/hostname"), image.read("/big")) == ("010\n", "fetched")
    shadow = {line.split(":")[0]: line.split(":") for line in image.read("/etc/shadow").split()}
    assert (shadow["debian"][1], shadow["ann"][1][0], shadow["ann"][7]) == (hashed, "$", "21916")
