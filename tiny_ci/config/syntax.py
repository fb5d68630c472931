"""PyYAML's errors as one line that says what to do, and quotes nothing of the document."""

from __future__ import annotations

import re

from tiny_ci import limits
from tiny_ci.config.pyyaml import yaml
from tiny_ci.errors import ConfigError

UNPRINTABLE = r"[^\t\n\r -~\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]"
QUOTATION = r""", but (found|got).*|((?<=character)|(?<=handle)) ['"].*['"]"""
NO_BREAK_SPACE = "\xa0"  # text that is copied from a web page has them
RETYPE_IT = "replace the no-break spaces on this line with plain ones"
HINTS = {
    "cannot start any token": "indent with spaces, not tabs, and quote a value that starts "
    "with @, ` or %",
    "tab character": "indent with spaces, not tabs",
    "mapping values are not allowed": "check the indentation, and quote a value that holds ': '",
    "escape": "use single quotes round text with backslashes",
    "nesting depth": f"the limit is {limits.DEPTH} levels, so flatten it",
    "',' or": "add the comma, close the bracket, or quote a value that starts with one",
    "end of stream": "close the quote or bracket",
}


def explained(error: Exception, text: str, name: str) -> ConfigError:
    if not isinstance(error, yaml.MarkedYAMLError):
        return _bad_character(text, name)
    problem = re.sub(QUOTATION, "", error.problem or "")
    hint = next((hint for sign, hint in HINTS.items() if sign in problem), "")
    is_at_end = error.problem_mark is not None and error.problem_mark.index >= len(text)
    unclosed = is_at_end or "end of stream" in problem or "simple key" in (error.context or "")
    mark = (unclosed and error.context_mark) or error.problem_mark
    line = mark.line + 1 if mark else 1
    before = max(line - 2, 0)
    for number, row in enumerate(text.split("\n", line)[before:line], before + 1):
        if NO_BREAK_SPACE in row:
            line, hint = number, RETYPE_IT
        elif row.lstrip().startswith("```"):
            line, hint = number, "remove the ``` lines round it"
    return ConfigError(
        f"{name}:{line}: not valid YAML ({problem})",
        hint or "check the indentation, colons and quotes on and before this line",
    )


def _bad_character(text: str, name: str) -> ConfigError:
    odd = re.search(UNPRINTABLE, text)
    line = text.count("\n", 0, odd.start() if odd else 0) + 1
    return ConfigError(
        f"{name}:{line}: a control character, or a byte that is not UTF-8",
        "save the file as UTF-8 text",
    )
