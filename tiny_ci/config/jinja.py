"""Rendering Jinja: with Jinja2 where it is installed, or else names and comments alone."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tiny_ci import limits
from tiny_ci.config.text import MISSING
from tiny_ci.config.verbatim import Words, hide
from tiny_ci.errors import ConfigError

STEP = r"""\.(\w+)|\[\s*(?:"([^"\\]*)"|'([^'\\]*)'|(\d+))\s*\]"""
PLACEHOLDER = rf"\{{\{{-?\s*(?P<name>[A-Za-z_]\w*(?:{STEP})*)\s*(?:-\}}\}}\s*|\}}\}})"
# As with Jinja2's trim_blocks, a comment takes the line break after it.
COMMENT = r"(?P<comment>\{#.*?(?:-#\}\s*|\+#\}|#\}\n?))"
MARKUP = rf"(?s){PLACEHOLDER}|{COMMENT}|\{{[{{%#]"


def render(body: str, variables: Mapping[str, Any], name: str, skipped: int, words: Words) -> str:
    """`skipped` header lines are above `body` in the file `name`. `words` stand in for values."""
    try:
        import jinja2  # noqa: F401
    except ImportError:
        return _fill_placeholders(body, variables, name, skipped, words)
    return _render_in_sandbox(body, variables, name, skipped, words)


def _fill_placeholders(
    body: str, variables: Mapping[str, Any], name: str, skipped: int, words: Words
) -> str:
    pieces, size, end = [], len(body), 0
    for found in re.finditer(MARKUP, body):
        if not found["name"] and not found["comment"]:
            line = skipped + body.count("\n", 0, found.start()) + 1
            problem = f"{name}:{line}: only {{{{ names }}}} and comments work without Jinja2"
            raise ConfigError(problem, "install Jinja2 (python3-jinja2) in the image")
        before, end = body[end : found.start()], found.end()
        text = hide(str(_look_up(variables, found["name"])), words) if found["name"] else ""
        size += len(text)
        _check_size(size, name)
        pieces += [before.rstrip() if found[0][2] == "-" else before, text]
    return "".join(pieces) + body[end:]


def _look_up(value: Any, name: str) -> Any:
    for key in map("".join, re.findall(STEP, f".{name}")):
        try:
            value = value[int(key) if isinstance(value, list) else key]
        except (LookupError, TypeError, ValueError):
            return MISSING + key
    return value


def _render_in_sandbox(
    body: str, variables: Mapping[str, Any], name: str, skipped: int, words: Words
) -> str:
    from jinja2 import ChainableUndefined, TemplateSyntaxError
    from jinja2.sandbox import SandboxedEnvironment

    class Missing(ChainableUndefined):
        def __str__(self) -> str:
            return f"{MISSING}{self._undefined_name}"

    environment = SandboxedEnvironment(
        undefined=Missing,
        finalize=lambda value: hide(value, words) if isinstance(value, str) else value,
        trim_blocks=True,
        keep_trailing_newline=True,
        extensions=["jinja2.ext.do"],
    )
    pieces, size = [], 0
    try:
        for piece in environment.from_string(body).generate(variables):
            pieces.append(piece)
            if (size := size + len(piece)) > limits.BYTES:
                break
    except TemplateSyntaxError as error:
        # Only a tag's or a filter's name is known to be no secret.
        message = error.message or ""
        if not message.startswith(("No filter", "No test", "Encountered unknown tag")):
            message = re.sub(r" ?['\"].*['\"]", "", message)
        problem = f"{name}:{skipped + error.lineno}: not valid Jinja ({message.rstrip('.')})"
        raise ConfigError(problem, "correct it, or put {% raw %} round plain text") from None
    except MemoryError:
        size = limits.BYTES + 1
    except Exception as error:
        problem = f"{name}:{skipped + _line_of(error)}: the template fails ({type(error).__name__})"
        raise ConfigError(problem, "check the names and types on this line") from None
    _check_size(size, name)
    return "".join(pieces)


def _line_of(error: Exception) -> int:
    from traceback import walk_tb

    frames = walk_tb(error.__traceback__)
    return [1, *(line for frame, line in frames if frame.f_code.co_filename == "<template>")][-1]


def _check_size(size: int, name: str) -> None:
    if size > limits.BYTES:
        over = f"{name}: the result is over the limit of {limits.SIZE}"
        raise ConfigError(over, "make it smaller")
