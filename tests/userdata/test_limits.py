import base64
import gzip
import json
import random
import resource

import pytest

from tests.support.user_data import multipart, read
from tests.userdata.test_formats import ARCHIVE, BOTH, CONFIG, SAVED, SCRIPT
from tiny_ci import limits


def nested_mime(depth):
    opening = "".join(
        f"Content-Type: multipart/mixed; boundary=b{n}\n\n--b{n}\n" for n in range(depth)
    )
    return f"{opening}\n#!/bin/sh\n".encode()


def aliases(levels=8):
    rows = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, levels + 1)]
    return "\n".join(["#cloud-config", "a0: &a0 x", *rows]).encode()


def doubling_patch(times=40, value=""):
    steps = [{"op": "add", "path": "/a", "value": value}]
    steps += [{"op": "copy", "from": "", "path": f"/{n}"} for n in range(times)]
    return f"#cloud-config-jsonp\n{json.dumps(steps)}".encode()


def bomb(mebibytes):
    return gzip.compress(b"#!/bin/sh\n") + gzip.compress(bytes(1 << 20)) * mebibytes


def bombs_in_parts():
    part = b"--B\nContent-Type: application/gzip\nContent-Transfer-Encoding: base64\n\n"
    return multipart()[:-6] + (part + base64.encodebytes(bomb(10))) * 50


def bombs_in_files():
    entry = {"encoding": "gz+b64", "content": base64.b64encode(bomb(15)).decode()}
    entries = [{**entry, "path": f"/{n}"} for n in range(40)]
    return f"#cloud-config\nwrite_files: {json.dumps(entries)}".encode()


OVER = {
    "size": lambda: b"#!/bin/sh\n" + b"#" * limits.BYTES,
    "gzip": lambda: bomb(1000),
    "gzip in parts": bombs_in_parts,
    "yaml depth": lambda: b"#cloud-config\na: " + b"[" * 100_000,
    "yaml nodes": lambda: b"#cloud-config\nruncmd: [" + b"a," * 5_000_000 + b"]",
    "yaml lines": lambda: b"#cloud-config\nruncmd:\n" + b"- a\n" * 4_000_000,
    "aliases": aliases,
    "parts": lambda: multipart(*[("x-shellscript", "#!/bin/sh")] * (limits.PARTS + 1)),
    "many parts": lambda: multipart(*[("plain", "")] * 100_000),
    "mime lines": lambda: multipart(("plain", "\n" * 10_000_000)),
    "mime depth": lambda: nested_mime(5000),
    "archive": lambda: b"#cloud-config-archive\n" + b"- '#!/bin/sh'\n" * (limits.PARTS + 1),
    "long archive": lambda: b"#cloud-config-archive\n" + b"- a\n" * 900_000,
    "includes": lambda: b"#include\n" + b"/a\n" * 5_000_000,
    "aliases in parts": lambda: multipart(*[("cloud-config", aliases(5).decode())] * 10),
    "gzip in files": bombs_in_files,
    "long patch": lambda: b"#cloud-config-jsonp\n[" + b"{}," * 5_000_000 + b"{}]",
    "text in a patch": lambda: doubling_patch(12, "x" * 1_000_000),
    "text in a template": lambda: b"## template: jinja\n{{ 'x' * 1000000000 }}",
    "patch": doubling_patch,
    "template": lambda: (
        b"## template: jinja\n{% for _ in range(9999) %}{{ 'x' * 9999 }}{% endfor %}"
    ),
}


def small_machine():
    resource.setrlimit(resource.RLIMIT_AS, (256 << 20, 256 << 20))


@pytest.mark.parametrize("make", OVER.values(), ids=OVER)
@pytest.mark.sweep
def test_oversized_input_is_refused_in_256_mib(image, make):
    image.add("/big", make())
    run = image.process("schema", "-c", image.path("/big"), preexec_fn=small_machine)
    assert run.code == 1
    assert "the limit" in run.err


def test_input_at_the_limits_is_taken(image):
    parts = [("x-shellscript", "#!/bin/sh")] * limits.PARTS
    assert len(read(image, multipart(*parts)).scripts) == limits.PARTS
    assert len(read(image, nested_mime(limits.DEPTH)).scripts) == 1
    assert len(read(image, bomb(15)).scripts["part-001"]) == 10 + (15 << 20)


def test_a_long_file_within_the_limits_is_read_whole(image):
    found = read(image, "#cloud-config\nruncmd:\n" + f"- echo {'[a], ' * 10}\n" * 25_000)
    assert (found.problems, len(found.config["runcmd"])) == ([], 25_000)


def test_includes_may_go_ten_deep_and_may_not_loop(image):
    for number in range(11):
        image.add(f"/{number}", f"#include /{number + 1}")
    image.add("/11", SCRIPT)
    image.add("/loop", "#include\n/loop\n/loop\n/11")
    assert read(image, "#include /2").problems == []
    assert "limit" in read(image, "#include /1").problems[0][1]
    looped = read(image, "#include /loop")
    assert "limit" in looped.problems[0][1] and len(looped.scripts) == 1


SAMPLES = [
    CONFIG + "merge_how: [{name: list, settings: [append]}, [dict]]\ntiny_ci: {reapply: on}",
    SCRIPT,
    BOTH,
    ARCHIVE,
    "## template: jinja\n#cloud-config\n{% if name %}hostname: {{ name }}{% endif %}\n",
    '#cloud-config-jsonp\n[{"op": "add", "path": "/a", "value": [1]}, '
    '{"op": "move", "from": "/a/0", "path": "/b"}]',
    "#include\n/etc/hostname\nfile:///etc\n",
    multipart(
        ("plain; charset=latin-1\nContent-Disposition: a; filename*=utf-8''%41", SCRIPT),
        ("cloud-config\nContent-Transfer-Encoding: base64\nMerge-Type: list(append)", "YTogMQ=="),
    ).decode(),
]
DEBRIS = [
    b"\0",
    b"\xff",
    b"\n",
    b"\r",
    b"\t",
    b"--B\n",
    b"\n- ",
    b"\xc2\xb2",
    *b": { [ ] } * & ! \" ' % = ; / #".split(),
]


def damaged(raw, chance):
    for _ in range(chance.randrange(4)):
        at = chance.randrange(len(raw) + 1)
        raw = raw[:at] + chance.choice([b"", *DEBRIS]) + raw[at + chance.choice([0, 1, 5, 999]) :]
    return raw


@pytest.mark.parametrize("seed", range(4))
def test_damaged_input_gives_problems_and_never_an_exception(image, seed):
    chance, levels = random.Random(seed), set()
    for _ in range(500):
        text = damaged(chance.choice(SAMPLES).encode(), chance).decode("latin-1")
        raw = chance.choice(list(SAVED.values()))(text)
        found = read(image, damaged(raw, chance) if chance.random() < 0.3 else raw)
        assert isinstance(found.config, dict)
        assert not any("internal error" in text for _, text in found.problems)
        levels.update(level for level, _ in found.problems)
    assert {"error", "warning"} <= levels
