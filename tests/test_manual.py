"""The manual's links lead somewhere, and it has every command and option."""

import re

import pytest

from tests.support.image import PROJECT
from tiny_ci.cli import manual

PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)

    assert broken == []


def test_the_commands_page_has_each_option_of_the_man_page():
    parts = re.split(r"(?m)^### (.*)\n", (PROJECT / "docs/commands.md").read_text())
    sections = {
        name: text for names, text in zip(parts[1::2], parts[2::2]) for name in names.split(", ")
    }
    missing = [
        (command, action.option_strings)
        for command, parser in manual._parsers()
        for action in manual._own_arguments(parser)
        if action.option_strings not in ([], ["--version"])
        and set(re.findall(r"--?[\w-]+", sections[command.removeprefix("tiny-ci ")])).isdisjoint(
            action.option_strings
        )
    ]

    assert missing == []
