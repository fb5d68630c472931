"""Keeping a firmware's text as text in YAML, whatever characters it has.

A template is rendered with a plain word in its place, and the text is put in afterwards.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

Words = dict[str, str]  # each risky text, and the word that stands for it

WORD = "tinycitext{}x"
HARMLESS = r"\w([\w ./()+=-]*[\w./)+=-])?"


def words_for(texts: Iterable[str]) -> Words:
    """A word for each text that YAML could take for markup, also after a change of case."""
    forms = {form for text in texts for form in (text, text.lower(), text.upper())}
    risky = sorted((f for f in forms if not re.fullmatch(HARMLESS, f)), key=lambda f: (-len(f), f))
    return {text: WORD.format(number) for number, text in enumerate(risky)}


def is_cloud_config(text: str) -> bool:
    """Comments may precede the marker, and a MIME part needs none."""
    for line in map(str.strip, text.split("\n")):
        if re.match(r"#\s*cloud-config|[\w-]+:(\s|$)", line):
            return not line.lower().startswith(("content-type:", "mime-version:"))
        if line.startswith(("#!", "#cloud-", "#include")) or line[:1] not in "#-":
            break
    return False


def hide(text: str, words: Words) -> str:
    for each, word in words.items():
        text = text.replace(each, word)
    return text


def reveal(text: str, words: Words) -> str:
    return hide(text, {word: each for each, word in words.items()})


def reveal_in_yaml(text: str, words: Words) -> str:
    """Each scalar that gets such a text is quoted anew. All lines keep their numbers."""
    from tiny_ci.config.pyyaml import yaml

    try:
        tokens = list(yaml.scan(text, yaml.SafeLoader))
    except yaml.YAMLError:  # the reader names the line
        tokens = []
    for token in reversed(tokens):
        if not isinstance(token, yaml.ScalarToken) or token.style in ("|", ">"):
            continue
        if (value := reveal(token.value, words)) != token.value:
            start, end = token.start_mark.index, token.end_mark.index
            quoted = yaml.safe_dump(value, default_style='"', width=1 << 30).strip()
            text = text[:start] + quoted + "\n" * text.count("\n", start, end) + text[end:]
    return reveal(text, words)
