import base64
import email
import gzip
import json
import textwrap
from email.mime.application import MIMEApplication
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText

import pytest

from tests.support.user_data import multipart, read

CONFIG = "#cloud-config\nwrite_files:\n- path: /a\n  content: |\n    café\n\n    two\n"
WANTED = {"write_files": [{"path": "/a", "content": "café\n\ntwo\n"}]}
SCRIPT = "#!/bin/sh\ncat <<END\n  café\n\nEND\n"
BOTH = multipart(("cloud-config", CONFIG), ("x-shellscript", SCRIPT)).decode()
ARCHIVE = "#cloud-config-archive\n" + json.dumps([CONFIG, {"content": SCRIPT}]) + "\n"
SAVED = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "blank lines": lambda text: f"\n \n{text}".encode(),
    "first line indented": lambda text: f" {text}".encode(),
    "heredoc": lambda text: ("\n" + textwrap.indent(text, "    ")).encode(),
    "heredoc with tabs": lambda text: textwrap.indent(text, "\t").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip and newline": lambda text: gzip.compress(text.encode()) + b"\n",
    "base64": lambda text: base64.encodebytes(text.encode()),
    "base64 twice": lambda text: base64.b64encode(base64.b64encode(text.encode())),
    "base64 of gzip": lambda text: base64.b64encode(gzip.compress(text.encode())).rstrip(b"="),
    "base64 in utf-16": lambda text: base64.b64encode(text.encode()).decode().encode("utf-16"),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("text", [CONFIG, SCRIPT, BOTH, ARCHIVE], ids=lambda text: text[:15])
def test_however_it_is_saved_the_result_is_the_same(image, text, save):
    found = read(image, save(text))
    assert found.problems == []
    assert found.config == ({} if text is SCRIPT else WANTED)
    assert list(found.scripts.values()) == ([] if text is CONFIG else [SCRIPT.encode()])


@pytest.mark.parametrize(
    "start",
    ["---\n#cloud-config", "# cloud-config", "#Cloud-Config ", "# Licence\n\n#cloud-config\n---"],
)
def test_marker_as_people_type_it(image, start):
    assert read(image, f"{start}\nhostname: a\n") == ({"hostname": "a"}, {}, [])


@pytest.mark.parametrize("start", [b"#!/bin/sh\nexit\n", b"\xef\xbb\xbf#!/bin/sh\r\nexit\r\n"])
def test_binary_payload_stays_intact(image, start):
    payload = b"\x1f\x8b\r\x00\r\n\xff\r"
    assert read(image, start + payload).scripts == {"part-001": b"#!/bin/sh\nexit\n" + payload}


def test_script_that_mentions_mime_stays_a_script(image):
    script = b"#!/bin/sh\nsendmail <<END\nMIME-Version: 1.0\nContent-Type: multipart/mixed\nEND\n"
    assert read(image, script).scripts == {"part-001": script}


def test_nested_and_encoded_parts(image):
    inner = MIMEMultipart(_subparts=[MIMEText(SCRIPT, "x-shellscript", "iso-8859-1")])
    packed = MIMEApplication(gzip.compress(CONFIG.encode()), "x-gzip")
    named = MIMEText("echo no marker\n", "x-shellscript")
    named.add_header("Content-Disposition", "attachment", filename="../my set-up.sh")
    outer = MIMEMultipart(_subparts=[packed, inner, named])
    outer.preamble, outer.epilogue = "#!/bin/before", "#!/bin/after"
    scripts = {"part-002": SCRIPT.encode(), ".._myset-up.sh": b"echo no marker\n"}
    assert read(image, outer.as_bytes()) == (WANTED, scripts, [])


def test_bad_part_fails_alone(image):
    found = read(
        image,
        multipart(
            ("cloud-config", "a: [secret"),
            ("x-thing", "?"),
            ("plain", base64.b64encode(gzip.compress(b"#!/bin/sh")[:-9]).decode()),
            ("cloud-config", "hostname: a"),
        ),
    )
    assert found.config == {"hostname": "a"}
    assert [(level, text.split(":")[0]) for level, text in found.problems] == [
        ("error", "user-data[3]"),
        ("error", "user-data[1]"),
        ("warning", "user-data[2]"),
    ]
    assert "secret" not in str(found.problems)


def test_wrong_boundary_is_named(image):
    ((level, text),) = read(image, BOTH.replace("boundary=B", "boundary=C")).problems
    assert level == "error" and "boundary" in text


@pytest.mark.parametrize("text", ["hostname: a", "hello", "aGVsbG8=", "#cloud-confg\na: 1"])
def test_data_of_no_known_kind_is_an_error(image, text):
    found = read(image, text)
    assert found.config == {}
    assert [(level, "#cloud-config" in text) for level, text in found.problems] == [("error", True)]


def test_launch_index_drops_the_parts_of_other_machines(image):
    raw = multipart(
        ("x-shellscript\nLaunch-Index: 0", "#!/bin/other"),
        ("cloud-config", "launch-index: 0\nfqdn: other"),
        ("cloud-config\nLaunch-Index: 1", "launch-index: 0\nhostname: mine"),
        ("cloud-config-archive", "[{content: '#!/a', launch-index: 2}, '#!/all']"),
    )
    found = read(image, raw, launch_index=1)
    assert (found.config["hostname"], "fqdn" in found.config) == ("mine", False)
    assert list(found.scripts.values()) == [b"#!/all"]
    assert len(read(image, raw).scripts) == 3


def patched(image, *steps):
    patch = f"#cloud-config-jsonp\n{json.dumps(steps)}"
    return read(
        image, multipart(("cloud-config", "runcmd: &a [a, b]\nbootcmd: *a"), ("plain", patch))
    )


def test_patch_changes_earlier_parts(image):
    found = patched(
        image,
        {"op": "test", "path": "/runcmd/0", "value": "a"},
        {"op": "add", "path": "/runcmd/-", "value": "c"},
        {"op": "replace", "path": "/runcmd/0", "value": "z"},
        {"op": "remove", "path": "/runcmd/1"},
        {"op": "copy", "from": "/runcmd/1", "path": "/hostname"},
        {"op": "move", "from": "/bootcmd/0", "path": "/bootcmd/1"},
    )
    assert found == ({"runcmd": ["z", "c"], "bootcmd": ["b", "a"], "hostname": "c"}, {}, [])


@pytest.mark.parametrize(
    "step",
    [
        {"op": "test", "path": "/runcmd/0", "value": "x"},
        {"op": "add", "path": "/runcmd/9", "value": "x"},
        {"op": "add", "path": "/runcmd/0/0", "value": "x"},
        {"op": "replace", "path": "/nothing", "value": "x"},
        {"op": "shred", "path": "/runcmd"},
        "text",
    ],
)
def test_failing_patch_changes_nothing(image, step):
    found = patched(image, {"op": "remove", "path": "/bootcmd"}, step)
    assert found.config == {"runcmd": ["a", "b"], "bootcmd": ["a", "b"]}
    assert "user-data[2]: step 2" in found.problems[0][1]


def test_make_mime_gives_what_python_and_a_boot_can_read(image, tmp_path):
    (tmp_path / "c.yaml").write_text(CONFIG)
    (tmp_path / "s:1.sh").write_text(SCRIPT)
    parts = ["-a", f"{tmp_path}/c.yaml:cloud-config", "-a", f"{tmp_path}/s:1.sh:x-shellscript"]
    made = image.cli("devel", "make-mime", *parts).out
    leaves = email.message_from_string(made).get_payload()
    assert [leaf.get_payload(decode=True).decode() for leaf in leaves] == [CONFIG, SCRIPT]
    assert read(image, made) == (WANTED, {"s1.sh": SCRIPT.encode()}, [])
    odd = ("devel", "make-mime", "-a", f"{tmp_path}/c.yaml:odd")
    assert (image.cli(*odd).code, image.cli(*odd, "--force").code) == (1, 0)
    assert "x-shellscript-per-boot\n" in image.cli("devel", "make-mime", "-l").out


@pytest.mark.parametrize(
    "start", ["## template: jinja", "---\n##template:Jinja ", "\n  ## template: jinja"]
)
def test_template_header_as_people_type_it(image, start):
    text = f"{start}\n#cloud-config\nhostname: {{{{ name }}}}"
    assert read(image, text) == ({"hostname": "x"}, {}, [])


@pytest.mark.parametrize("start", ["# # template: jinja", "# ## template: jinja"])
def test_template_header_that_is_commented_out_renders_nothing(image, start):
    assert read(image, f"{start}\n#cloud-config\nfqdn: a{{{{ name }}}}").config == {
        "fqdn": "a{{ name }}"
    }


def test_template_header_below_the_marker_gets_a_notice(image):
    ((level, text),) = read(image, "#cloud-config\n## template: jinja\nhostname: a").problems
    assert level == "notice" and "first line" in text


@pytest.mark.parametrize(
    ("typed", "command"),
    [
        ('echo "a #b" > f', 'echo "a #b" > f'),
        ("echo 'level: high # why' > f # it's so", "echo 'level: high # why' > f # it's so"),
        ('echo "a" # it\'s a "comment"', 'echo "a"'),
    ],
)
def test_a_hash_inside_a_commands_quotes_is_no_comment(image, typed, command):
    assert read(image, f"#cloud-config\nruncmd:\n- {typed}\n").config["runcmd"] == [command]


def test_markdown_fence_is_named(image):
    assert "```" in read(image, f"```yaml\n{CONFIG}```\n").problems[0][1]
