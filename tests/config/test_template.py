import json
import random
import sys

import pytest

from tiny_ci.config import template

WITHOUT_JINJA = "sys.modules['jinja2'] = None"
DATA = {"v1": {"region": "north"}, "ds": {"meta-data": {"local-hostname": "web", "ips": ["a"]}}}


@pytest.fixture
def render(image):
    def run(body, before=""):
        image.add("/t", f"## template: jinja\n{body}")
        image.add("/data", json.dumps(DATA))
        words = ("devel", "render", image.path("/t"), "-i", image.path("/data"))
        return image.process(*words, before=before) if before else image.cli(*words)

    return run


@pytest.mark.parametrize("before", ["", WITHOUT_JINJA])
def test_placeholders_need_no_jinja(render, before):
    body = "{{region}} {{ ds.meta_data.local_hostname }} {{ ds.meta_data.ips.0 }}\n{{ v1.a.b }}\n"
    run = render(body, before)
    assert run.out == "north web a\nCI_MISSING_JINJA_VAR/a\n"
    assert "/t:3: 'a' has no value" in run.err


@pytest.mark.parametrize(
    "body", ["{% if a %}{% endif %}", "{{ a | upper }}", "{# open", "{{ a[b] }}"]
)
def test_anything_more_asks_for_jinja(render, body):
    run = render(f"\n{body}", WITHOUT_JINJA)
    assert run.code == 1 and "/t:3:" in run.err and "install Jinja2" in run.err


def test_blocks_are_trimmed_and_do_works(render):
    body = "{% set l = [] %}\n{% do l.append(region | upper) %}\n{{ l[0] }}\n"
    assert render(body).out == "NORTH\n"


@pytest.mark.parametrize(
    "body", ["{{ 1 hunter2 }}", "{{ region.__class__() }}", "{{ 'hunter2' + 1 }}"]
)
def test_mistake_names_its_line_and_quotes_nothing(render, body):
    run = render(f"\n{body}\n")
    assert run.code == 1 and "/t:3:" in run.err and "hunter2" not in run.err


def test_fill_takes_both_kinds_of_template():
    assert template.fill("## template:basic\n$a ${a} $b", {"a": 1}, "t") == "1 1 $b"
    assert template.fill("## template:jinja\n{{a}} $a", {"a": 1}, "t") == "1 $a"


def test_names_and_comments_give_what_jinja_gives(monkeypatch):
    pieces = [
        "{{ ds.meta_data['local-hostname'] }}", '{{ds["meta_data"].ips[0]}}', "{{- region -}}",
        "{# a #}", "{#\n{{ a }}\n-#}", "{#- a #}", "{{ v1['none'] }}", "\n", " ", "x",
    ]  # fmt: skip
    chance, values = random.Random(1), template.variables(DATA)
    texts = ["".join(chance.choices(pieces, k=6)) for _ in range(200)]
    with_jinja = [template.render(text, values, "t") for text in texts]

    monkeypatch.setitem(sys.modules, "jinja2", None)

    assert [template.render(text, values, "t") for text in texts] == with_jinja
