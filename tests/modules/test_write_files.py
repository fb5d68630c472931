import base64
import cProfile
import gzip
import hashlib
import json
import os
import pstats
import random

import pytest

from tests.support.image import STAGES, needs_root
from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.support import file_entries

TEXT = b"one\ntwo\n"
PACKED = gzip.compress(TEXT, mtime=0)
IN_TWO_MEMBERS = gzip.compress(TEXT[:3], mtime=0) + gzip.compress(TEXT[3:], mtime=0)


def b64(raw):
    return base64.b64encode(raw).decode()


def files(*entries, **more):
    return json.dumps({"write_files": list(entries), **more})


def test_a_file_is_written_exactly_and_then_left_alone(image):
    config = "write_files: [{path: /srv/a/b, content: no newline}, {path: /srv/empty}]"

    assert image.apply(config).problems == []

    assert (image.read("/srv/a/b"), image.mode("/srv/a/b")) == ("no newline", 0o644)
    assert image.read("/srv/empty") == ""
    before = image.snapshot()
    assert image.apply(config).changes == []
    assert image.snapshot() == before


@pytest.mark.parametrize(
    ("encoding", "content"),
    [
        ("text/plain", json.dumps(TEXT.decode())),
        ("''", f"!!binary {b64(TEXT)}"),
        ("b64", b64(TEXT)),
        ("Base64", b64(TEXT).rstrip("=")),
        ("b64", json.dumps(f"{b64(TEXT)[:4]}\n {b64(TEXT)[4:]}\n")),
        ("gz", f"!!binary {b64(PACKED)}"),
        ("gzip", f"!!binary {b64(IN_TWO_MEMBERS)}"),
        *((name, b64(PACKED)) for name in ("gz+b64", "gz+base64", "gzip+b64", "GZIP+BASE64")),
    ],
)
def test_every_encoding_gives_the_same_bytes(image, encoding, content):
    config = f"write_files: [{{path: /a, encoding: {encoding}, content: {content}}}]"

    assert image.apply(config).problems == []
    assert image.path("/a").read_bytes() == TEXT


def test_random_bytes_survive_the_round_trip(image):
    chance = random.Random(1)
    blobs = [chance.randbytes(chance.randrange(300)) for _ in range(40)]
    packed = [b64(gzip.compress(blob)) for blob in blobs]

    image.apply(
        files(
            *({"path": f"/{n}", "encoding": "gz+b64", "content": c} for n, c in enumerate(packed))
        )
    )

    assert [image.path(f"/{n}").read_bytes() for n in range(40)] == blobs


@pytest.mark.parametrize(
    ("typed", "mode", "has_notice"),
    [
        ("755", 0o755, True),
        ("0640", 0o640, False),
        ("0o600", 0o600, False),
        ("'644'", 0o644, False),
        ("'4755'", 0o4755, False),
        ("420", 0o644, True),
        ("493", 0o755, True),
        ("384", 0o600, True),
        ("400", 0o400, True),
        ("'420'", 0o420, False),
        ("'502'", 0o502, False),
        ("1517", 0o2755, True),
        ("2536", 0o4750, True),
        ("320", 0o500, True),
    ],
)
def test_permissions_are_octal_unless_a_bare_number_is_usual_only_as_a_decimal(
    image, typed, mode, has_notice
):
    result = image.apply(f"write_files: [{{path: /a, permissions: {typed}}}]")

    assert (image.mode("/a"), result.problems) == (mode, [])
    assert [f"mode {mode:04o}" in text for text in result.notices] == [True] * has_notice


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("{content: x}", "path: is required"),
        ("{path: '~/x'}", "'~' is not expanded"),
        ("{path: /srv/}", "names a folder"),
        ("{path: /etc}", "/etc is a directory"),
        ("{path: /etc/hosts/x}", "Not a directory"),
        ("{path: /x, permissions: rwx}", "must be an octal mode"),
        ("{path: /x, permissions: '493'}", "must be an octal mode"),
        ("{path: /x, permissions: 511}", "in quotes"),
        ("{path: /x, permissions: 602}", "in quotes"),
        ("{path: /x, permission: '0600'}", "did you mean 'permissions'"),
        ("{path: /x, mode: '0600'}", "did you mean 'permissions'"),
        ("{path: /x, onwer: root}", "did you mean 'owner'"),
        ("{path: /x, Encoding: b64}", "did you mean 'encoding'"),
        ("{path: /x, contents: a}", "did you mean 'content'"),
        ("{path: /x, apend: true}", "did you mean 'append'"),
        ("{path: /x, encoding: base-64, content: YQ==}", "is unknown"),
        ("{path: /x, encoding: b64, content: 'dGV4dA==...'}", "cannot be decoded"),
        ("{path: /x, encoding: b64, content: YQ==Yg==}", "cannot be decoded"),
        ("{path: /x, encoding: b64, content: dGV4dH}", "cut short"),
        (f"{{path: /x, encoding: gz+b64, content: {b64(PACKED + b'more')}}}", "damaged"),
        ("{path: /x, content: {a: b}}", "must be text"),
        ("{path: /x, encoding: b64, content: 'top secret!'}", "cannot be decoded"),
        (f"{{path: /x, encoding: gz+b64, content: {b64(PACKED[:-6])}}}", "cut short"),
        ("{path: /x, append: maybe}", "must be true or false"),
        ("{path: /x, validate: visudo}", "must hold %s"),
        ('{path: /x, validate: "sh \'%s"}', "never closed"),
        ("{path: /x, source: {uri: /etc/hosts, checksum: 'md5:00'}}", "must be sha256:"),
        ("{path: /x, source: {uri: /missing}}", "no such file"),
        ("just text", "must be a mapping"),
    ],
)
def test_one_bad_entry_fails_alone(image, entry, cause):
    result = image.apply(f"write_files: [{{path: /first}}, {entry}, {{path: /last}}]")

    assert [cause in text for text in result.errors] == [True]
    assert "top secret" not in result.out
    assert [image.read(path) for path in ("/first", "/x", "/last")] == ["", None, ""]


@pytest.mark.parametrize("old", ["", "a\n", "no newline", "# more\n"])
def test_append_never_adds_its_text_twice(image, old):
    image.add("/etc/list", old)
    config = files({"path": "/etc/list", "content": "more\n", "append": True})

    image.boot(config)
    image.boot(config, instance_id="i-2")

    assert image.apply(config).changes == []
    assert image.read("/etc/list") == f"{old}more\n"


@pytest.mark.parametrize("defer", [False, True])
def test_a_write_and_an_append_to_one_path_come_to_rest(image, defer):
    config = files(
        {"path": "/a", "content": "1\n"},
        {"path": "//a", "content": "2\n", "append": True, "defer": defer},
    )

    image.apply(config)

    assert image.read("/a") == "1\n2\n"
    assert image.apply(config).changes == []


def test_a_deferred_file_is_written_by_the_final_stage(image):
    image.seed(files({"path": "/early"}, {"path": "/late", "defer": True}))

    for stage in (("init", "--local"), ("init",), ("modules",)):
        image.cli(*stage)
    assert (image.read("/early"), image.read("/late")) == ("", None)

    image.cli("modules", "--mode=final")
    assert image.read("/late") == ""


@needs_root
@pytest.mark.parametrize(
    ("owner", "ids"), [("root:adm", (0, 4)), (":sudo", (0, 27)), ("7:8", (7, 8)), ("7", (7, 0))]
)
def test_an_owner_is_a_name_or_an_id(image, owner, ids):
    assert image.apply(files({"path": "/a", "owner": owner})).problems == []
    assert image.owner("/a") == ids


@needs_root
def test_files_wait_for_the_user_that_the_same_config_makes(image):
    result = image.boot(
        files(
            {"path": "/srv/app.conf", "owner": "app:app"},
            {"path": "/home/app/.config/x", "owner": "app:app"},
            users=["app"],
        )
    )

    assert result.problems == []
    owned = ("/srv/app.conf", "/home/app", "/home/app/.config", "/home/app/.profile")
    assert {image.owner(path) for path in owned} == {(1000, 1000)}


@needs_root
def test_a_file_whose_owner_never_comes_is_an_error(image):
    result = image.boot(files({"path": "/a", "owner": "ghost"}, {"path": "/b"}))

    assert result.errors == ["write_files: /a: there is no user 'ghost'; add it under 'users'"]
    assert (image.read("/a"), image.read("/b")) == (None, "")


@pytest.mark.parametrize("name", ["a", "n" * 80])
def test_a_backup_keeps_the_old_content_only_when_it_changes(image, name):
    image.add(f"/srv/{name}", "old", 0o600)
    config = files({"path": f"/srv/{name}", "content": "new", "backup": True})

    image.apply(config)
    image.apply(config)

    (backup,) = image.path("/srv").glob(f"{name}.*")
    assert (backup.read_text(), backup.stat().st_mode & 0o777) == ("old", 0o600)
    assert image.read(f"/srv/{name}") == "new"


def test_a_validator_does_not_run_in_a_tree(image, tmp_path):
    result = image.apply(files({"path": "/a", "validate": f"cp %s {tmp_path}/ran"}))

    assert result.skipped == ["command validate /a (no command runs under --root)"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["sha256", "sha1"])
def test_a_source_is_fetched_with_its_headers_and_checked(image, serve, kind):
    web = serve({"/f": TEXT})
    checksum = f"{kind}:{hashlib.new(kind, TEXT).hexdigest().upper()}"
    source = {"uri": f"{web.url}/f", "headers": {"X-Key": "k"}, "checksum": checksum}

    assert image.apply(files({"path": "/a", "source": source})).problems == []

    assert image.path("/a").read_bytes() == TEXT
    assert web.requests[0].headers["X-Key"] == "k"


def test_a_wrong_checksum_writes_nothing_not_even_the_content(image, serve):
    image.add("/a", "old")
    source = {"uri": serve({"/f": TEXT}).url + "/f", "checksum": "sha1:" + "0" * 40}

    result = image.apply(files({"path": "/a", "source": source, "content": "spare"}))

    assert hashlib.sha1(TEXT).hexdigest() in result.errors[0]
    assert image.read("/a") == "old"


def test_content_stands_in_for_a_source_that_is_missing(image, serve):
    source = {"uri": serve({}).url + "/f"}

    result = image.apply(files({"path": "/a", "source": source, "content": "spare"}))

    assert "'content' is written instead" in result.warnings[0]
    assert image.read("/a") == "spare"


@pytest.mark.sweep
def test_ten_thousand_entries_take_linear_work(image):
    def many(count):
        return files(*({"path": f"/{count}/{n}", "content": "x"} for n in range(count)))

    def calls(count):
        with cProfile.Profile() as profile:
            image.apply(many(count))
        return pstats.Stats(profile).total_calls

    image.apply(many(1))
    assert calls(600) < 4.5 * calls(150)
    assert image.apply(many(10_000)).problems == []
    assert len(list(image.path("/10000").iterdir())) == 10_000


def test_without_root_a_new_accounts_file_is_skipped_and_nothing_is_left_waiting(image):
    image.seed("users: [bob]\nwrite_files: [{path: /home/bob/a}, {path: /b, owner: bob}]")

    # Root becomes another user, who may still reach the image's files.
    become = "import ctypes, os\nif not os.getuid(): os.seteuid(1); ctypes.CDLL(None).setfsuid(0)"
    runs = [image.process(*stage, before=become) for stage in STAGES]

    assert [run.err for run in runs if "write_files" in run.err] == []
    assert image.status()["recoverable_errors"] == {}
    assert not image.path("/home/bob").exists() and image.read("/b") is None


def append(text, **more):
    return {"path": "/list", "content": text, "append": True, **more}


@pytest.mark.parametrize(
    ("old", "new"),
    [("jimbob\n", "jimbob\nbob\n"), ("bob\nx\n", "bob\nx\nbob\n"), ("x\nbob\n", "x\nbob\n")],
)
def test_append_skips_only_the_same_last_lines(image, old, new):
    image.add("/list", old, 0o600)

    image.apply(files(append("bob\n")))

    assert (image.read("/list"), image.mode("/list")) == (new, 0o600)


def test_appended_text_is_known_by_its_record_until_it_is_removed(image):
    image.boot(files(append("a\n"), append("b\n", defer=True)))
    image.add("/list", image.read("/list") + "by hand\n")

    image.boot(files(append("a\n"), append("b\n"), append("c\n")), instance_id="i-2")
    assert image.read("/list") == "a\nb\nby hand\nc\n"

    image.add("/list", "b\nc\n")
    image.apply(files(append("a\n"), append("b\n")))
    assert image.read("/list") == "b\nc\na\n"


@needs_root
def test_what_an_earlier_release_appended_is_not_added_again(image):
    image.boot(files(append("a\n")))
    image.path("/var/lib/cloud/data/appended.json").unlink()
    image.add("/list", "a\nby hand\n")

    assert image.cli("apply").code == 0
    assert image.read("/list") == "a\nby hand\n"


@needs_root
@pytest.mark.parametrize(
    ("folder_mode", "given", "access"),
    [
        (0o755, {}, (0o640, (7, 8))),
        (0o755, {"permissions": "0600"}, (0o600, (7, 8))),
        (0o755, {"owner": "root:adm"}, (0o640, (0, 4))),
        (0o1777, {}, (0o644, (0, 0))),
    ],
)
def test_a_file_keeps_the_access_that_its_entry_does_not_give(image, folder_mode, given, access):
    image.add("/srv/a", "old", 0o640)
    os.chown(image.path("/srv/a"), 7, 8)
    image.path("/srv").chmod(folder_mode)

    assert image.apply(files({"path": "/srv/a", "content": "new", **given})).problems == []

    assert (image.mode("/srv/a"), image.owner("/srv/a")) == access


def test_a_later_entry_does_not_open_what_an_earlier_one_made_private(image):
    image.apply(files({"path": "/list", "permission": "0600"}, append("secret")))
    assert image.read("/list") is None

    image.apply(files({"path": "/list", "permissions": "0600"}, append("secret")))
    assert image.mode("/list") == 0o600


def test_a_harmless_unknown_key_is_only_a_warning(image):
    result = image.apply(files({"path": "/a", "comment": "x"}))

    assert (result.errors, len(result.warnings), image.read("/a")) == ([], 1, "")


def test_no_bare_number_gives_an_unusual_mode_and_every_common_one_is_read():
    def read(number):
        return file_entries.mode(Config(number, Problems()), Problems())

    for mode in filter(None, map(read, range(8000))):
        assert mode & 0o400
        assert not mode & 0o002 or mode & 0o022 == 0o022
    for mode in (0o400, 0o440, 0o444, 0o500, 0o600, 0o640, 0o644, 0o664, 0o700, 0o750, 0o2775):
        assert read(mode) == read(int(f"{mode:o}")) == mode


@pytest.mark.parametrize(
    ("folder", "source", "given", "mode"),
    [
        (0o755, 0o600, {}, 0o600),
        (0o700, 0o644, {}, 0o600),
        (0o750, 0o644, {}, 0o640),
        (0o755, 0o644, {}, 0o644),
        (0o700, 0o600, {"permissions": "0644"}, 0o644),
    ],
)
def test_a_copy_of_a_local_source_is_no_more_open(image, folder, source, given, mode):
    image.add("/srv/d/s", "s", source)
    image.path("/srv/d").chmod(folder)

    image.apply(files({"path": "/copy", "source": {"uri": "file:///srv/d/s"}, **given}))

    assert image.mode("/copy") == mode


@pytest.mark.parametrize(
    ("typed", "said"),
    [("permissions:0600", "needs a colon and a blank"), ("Permissions: '0600'", "'Permissions'")],
)
def test_a_mistyped_key_is_named_as_it_was_typed(image, typed, said):
    (error,) = image.apply(f"write_files: [{{path: /a, {typed}}}]").errors

    assert (said in error, image.read("/a")) == (True, None)
