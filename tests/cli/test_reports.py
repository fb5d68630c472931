"""query, cloud-id, analyze, features, collect-logs, and what all commands share."""

import gzip
import json
import os
import tarfile

import pytest

from tiny_ci.cli import parser

LOG = """\
2030-01-02 03:04:05,000 - log_util.py[DEBUG]: Cloud-init v. 25.1 running 'init-local' at X. Up 1 s.
2030-01-02 03:04:05,250 - handlers.py[DEBUG]: start: init-local/search-NoCloud: searching
2030-01-02 03:04:05,500 - handlers.py[DEBUG]: finish: init-local/search-NoCloud: SUCCESS: found
a line of something else
2030-01-02 03:04:05,750 - handlers.py[DEBUG]: finish: init-local: SUCCESS: done
2030-01-02 03:04:06,000 - handlers.py[DEBUG]: start: init-network: running
2030-01-02 03:04:06,000 - handlers.py[DEBUG]: start: init-network/config-ssh: running
2030-01-02 03:04:07,500 - handlers.py[DEBUG]: finish: init-network/config-ssh: FAIL: ssh failed
2030-01-02 03:04:08,000 - handlers.py[DEBUG]: finish: init-network: FAIL: done
"""


@pytest.mark.parametrize(
    ("words", "out"),
    [
        (["v1.instance_id"], "i-1"),
        (["instance_id"], "i-1"),
        (["ds.meta_data.local-hostname"], "seeded"),
        (["ds.meta_data.local_hostname"], "seeded"),
        (["region"], "null"),
        (["v1._beta_keys"], '[\n "subplatform"\n]'),
        (["-l", "v1"], None),
        (["-f", "{{ v1.platform }}/{{ ds.meta_data.instance_id }}"], "nocloud/i-1"),
        (["userdata"], "#cloud-config\nhostname: web1"),
        (["vendordata"], ""),
        (["combined_cloud_config.hostname"], "web1"),
    ],
)
def test_query_prints_text_bare_and_the_rest_as_json(image, words, out):
    image.boot(gzip.compress(b"#cloud-config\nhostname: web1"))
    out = "\n".join(json.loads(image.cli("query", "--all").out)["v1"]) if out is None else out

    assert image.cli("query", *words).out == f"{out}\n"


def test_query_reads_the_files_that_it_is_given(image, tmp_path):
    (tmp_path / "data").write_text('{"v1": {"region": "north"}}')
    (tmp_path / "binary").write_bytes(b"\xff\xfe")
    words = ("query", "-i", tmp_path / "data", "-u", tmp_path / "binary")

    assert image.cli(*words, "region").out == "north\n"
    assert image.cli(*words, "userdata").out == "ci-b64://4=\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "give a KEY"),
        (["v1.nope"], "v1 has no 'nope'"),
        (["-l", "region"], "no keys to list"),
        (["-a", "-i", "/dev/null"], "is not instance data"),
    ],
)
def test_a_bad_query_gets_one_line(image, words, cause):
    image.boot("")

    run = image.cli("query", *words)

    assert (run.code, [cause in line for line in run.err.splitlines()]) == (1, [True])


def test_cloud_id_follows_the_boot(image):
    def cloud_id(*words):
        run = image.cli(*words, called="cloud-id")
        return run.code, run.out

    assert cloud_id() == (3, "not started\n")
    image.boot("")
    assert cloud_id() == (0, "nocloud\n")
    assert cloud_id("-l") == (0, "nocloud\tNone\n")
    assert json.loads(cloud_id("-j")[1])["instance_id"] == "i-1"
    image.add("/etc/cloud/cloud-init.disabled")
    assert cloud_id() == (2, "disabled\n")


def test_analyze_times_each_event(image, tmp_path):
    image.add("/var/log/cloud-init.log", LOG * 2)

    shown = image.cli("analyze", "show").out.splitlines()

    assert [line for line in shown[3:14] if line] == [
        "Starting stage: init-local",
        "|`->found @00.25000s +00.25000s",
        "Finished stage: (init-local) 00.75000 seconds",
        "Starting stage: init-network",
        "|`->ssh failed @01.00000s +01.50000s",
        "Finished stage: (init-network) 02.00000 seconds",
        "Total Time: 2.75000 seconds",
    ]
    assert shown[-1] == "2 boot records analyzed"
    assert "\ninit-network/config-ssh=FAIL\n" in image.cli("analyze", "show", "-f", "%n=%r").out
    image.cli("analyze", "dump", "-o", tmp_path / "dump")
    assert image.cli("analyze", "blame", "-i", tmp_path / "dump").out.splitlines()[:3] == [
        "-- Boot Record 01 --",
        "     01.50000s (init-network/config-ssh)",
        "     00.25000s (init-local/search-NoCloud)",
    ]


def test_analyze_reads_our_own_log(image):
    image.boot("")
    image.boot()

    blamed = image.cli("analyze", "blame").out

    assert "s (init-network/config-users_groups)\n" in blamed
    assert blamed.endswith("\n2 boot records analyzed\n")
    assert image.cli("analyze", "boot").code == 1


@pytest.mark.parametrize("asked", [False, True])
def test_collect_logs_holds_secrets_only_when_asked(image, tmp_path, asked):
    image.configure("chpasswd:\n  list: |\n    root:SECRET1\n")
    image.boot("password: SECRET2\nwrite_files: [{path: /a, content: SECRET3}]")
    image.add("/var/log/cloud-init-output.log", "a script said SECRET2\nand more\n", 0o640)
    (tmp_path / "logs.tar.gz").write_text("an older one")

    run = image.cli("collect-logs", "-t", tmp_path / "logs.tar.gz", *["-u"] * asked)

    assert (run.code, (tmp_path / "logs.tar.gz").stat().st_mode & 0o777) == (0, 0o600)
    with tarfile.open(tmp_path / "logs.tar.gz") as archive:
        files = {m.name.partition("/")[2]: archive.extractfile(m).read() for m in archive}
    assert b"and more" in files["var/log/cloud-init-output.log"]
    assert json.loads(files["run/cloud-init/instance-data.json"])["v1"]["instance_id"] == "i-1"
    assert [b"SECRET%d" % n in b"".join(files.values()) for n in (1, 2, 3)] == [asked] * 3


def test_an_empty_root_is_refused(image):
    image.boot("")

    run = image.process("clean", "--root", "", before=f"import os; os.chdir({str(image.root)!r})")

    assert (run.code, "cannot be empty" in run.err, image.status()["status"]) == (2, True, "done")


def test_status_ends_its_line_of_dots_when_the_time_runs_out(image):
    run = image.cli("status", "--timeout", "0.2")

    assert (run.code, run.out) == (1, ".\nstatus: not started\n")


def test_features_are_cloud_inits(image):
    assert (
        image.cli("features", called="cloud-init").out == "NETWORK_CONFIG_V1\nNETWORK_CONFIG_V2\n"
    )


@pytest.mark.parametrize(
    "words", ["", "once a", "weekly a true", "once a/b true", "instance a true"]
)
def test_cloud_init_per_exits_with_1_on_misuse(image, words):
    run = image.cli(*words.split(), called="cloud-init-per")

    assert (run.code, len(run.err.splitlines())) == (1, 1)


@pytest.mark.parametrize("name", [*parser.COMMANDS, *parser.PROGRAMS])
def test_every_command_has_help_with_an_example_and_one_line_for_a_mistake(image, name):
    called, words = (name, []) if name in parser.PROGRAMS else ("tiny-ci", [name])

    helped = image.cli(*words, "--help", called=called)
    mistake = image.cli(*words, "--no-such-flag", called=called)

    assert (helped.code, "\nexample:\n" in helped.out) == (0, True)
    assert (bool(mistake.code), len(mistake.err.splitlines())) == (True, 1)


def test_the_last_update_is_a_real_date(image):
    image.boot("")
    os.utime(image.path("/var/lib/cloud/data/status.json"), (1_800_000_000, 1_800_000_000))

    assert image.status()["last_update"] == "Fri, 15 Jan 2027 08:00:00 +0000"
