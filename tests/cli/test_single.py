import pytest

from tests.support.image import SEED

A_FILE = "write_files: [{path: /etc/a, content: one}]\n"


def test_it_runs_whatever_the_semaphore_says_and_prints_the_result(image):
    image.boot(A_FILE)
    image.add("/etc/a", "edited")

    run = image.cli("single", "--name", "write-files")

    assert (run.code, run.err, image.read("/etc/a")) == (0, "", "one")
    assert run.out == (
        "Using the stored user-data of instance i-1, not a file that `apply` was given; "
        "--file names one\n"
        "write_files: changed\n  file /etc/a (updated)\n"
    )
    assert image.cli("single", "-n", "write_files").out.endswith("write_files: unchanged\n")


def test_called_as_cloud_init_it_obeys_the_semaphore(image):
    image.boot(A_FILE)
    image.add("/etc/a", "edited")

    assert image.cli("single", "--name", "write_files", called="cloud-init").code == 0
    assert image.read("/etc/a") == "edited"

    image.cli("single", "--name=write_files", "--frequency=always", called="cloud-init")
    assert image.read("/etc/a") == "one"


@pytest.mark.parametrize(
    ("frequency", "texts"),
    [("always", ["one", "one"]), ("instance", ["edited", "edited"]), ("once", ["one", "edited"])],
)
def test_a_given_frequency_is_obeyed(image, frequency, texts):
    image.boot(A_FILE)

    for text in texts:
        image.add("/etc/a", "edited")
        run = image.cli("single", "--name=write_files", f"--frequency={frequency}")

        assert (run.code, image.read("/etc/a")) == (0, text)
        assert ("write_files: skipped" in run.out) == (text == "edited")


def test_a_key_given_for_a_name_suggests_its_module(image):
    assert "did you mean 'users_groups'?" in image.cli("single", "--name", "users").err


def test_it_warns_of_an_edited_seed_and_takes_a_file_in_either_place(image):
    image.boot(A_FILE)
    image.seed(A_FILE.replace("one", "two"))
    edited = image.path(f"{SEED}/user-data")

    stored = image.cli("single", "--name", "write_files")
    assert "the seed has been edited" in stored.err
    assert (stored.code, image.read("/etc/a")) == (0, "one")

    for words in (["--file", edited, "single"], ["single", "--file", edited]):
        image.add("/etc/a", "edited")
        assert image.cli(*words, "--name", "write_files").out.startswith(f"Using {edited}")
        assert image.read("/etc/a") == "two"


@pytest.mark.parametrize("called", ["tiny-ci", "cloud-init"])
def test_a_file_that_cannot_be_read_does_not_fall_back_on_the_stored_one(image, tmp_path, called):
    image.boot(A_FILE)
    image.add("/etc/a", "edited")
    (tmp_path / "bad.yaml").write_text("#cloud-config\nwrite_files: [\n")

    words = ("single", "--name=write_files", "--frequency=always", "--file", tmp_path / "bad.yaml")
    run = image.cli(*words, called=called)

    assert (run.code, image.read("/etc/a")) == (1, "edited")
    assert "bad.yaml:3: not valid YAML" in run.err


def test_a_script_in_the_file_is_named_as_not_run(image, tmp_path):
    image.boot("")
    (tmp_path / "script").write_text("#!/bin/sh\n")

    assert "is not run" in image.cli("single", "-n", "runcmd", "-f", tmp_path / "script").err


def test_user_data_that_the_image_refuses_is_not_read_when_the_parsed_copy_is_lost(image):
    image.configure("allow_userdata: false")
    image.boot(A_FILE)
    image.path("/var/lib/cloud/instances/i-1/user-config.json").unlink()

    assert image.cli("single", "--name", "write_files").code == 0
    assert image.read("/etc/a") is None


def test_it_never_replaces_the_instances_host_keys(image):
    image.boot("")
    before = image.snapshot()

    for called in ("tiny-ci", "cloud-init"):
        assert image.cli("single", "-n", "ssh", "--frequency=always", called=called).code == 0

    assert image.snapshot() == before


def test_exit_codes_for_nothing_to_do_a_failure_and_an_unknown_name(image):
    image.boot("timezone: Nowhere")

    runs = [image.cli("single", "--name", name) for name in ("runcmd", "timezone", "runcmds")]

    assert [run.code for run in runs] == [0, 1, 1]
    assert runs[0].out.endswith("runcmd: skipped (nothing is configured)\n")
    assert runs[2].err == "tiny-ci: there is no module 'runcmds'; did you mean 'runcmd'?\n"


def test_before_any_boot_it_says_what_to_do(image):
    run = image.cli("single", "--name", "runcmd")

    assert (run.code, run.err.count("\n")) == (1, 1)
    assert "no instance yet" in run.err


def test_the_list_of_modules_shows_each_ones_last_result(image):
    image.boot(A_FILE + "timezone: Nowhere")
    image.boot()

    rows = {
        row[0]: row[1:] for row in map(str.split, image.cli("modules", "--list").out.splitlines())
    }

    assert rows["write_files"] == ["init", "once-per-instance", "changed"]
    assert rows["timezone"] == ["config", "once-per-instance", "failed"]
    assert rows["set_hostname"] == ["init", "always", "unchanged"]
    assert rows["runcmd"] == ["config", "once-per-instance", "-"]


def test_an_empty_file_name_is_refused(image):
    image.boot(A_FILE)
    image.add("/etc/a", "edited")

    for words in (["-f", "", "init"], ["single", "-n", "write_files", "-f", ""], ["apply", ""]):
        assert image.cli(*words).code == 2
    assert image.read("/etc/a") == "edited"
