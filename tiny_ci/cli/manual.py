"""The man page and the bash completion, made from the commands' own parsers."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from tiny_ci import __version__, table
from tiny_ci.cli import devel
from tiny_ci.cli import parser as arguments

MAN_PAGE = "/usr/share/man/man1/tiny-ci.1"
COMPLETIONS = "/usr/share/bash-completion/completions"
INTRODUCTION = """\
.SH NAME
tiny-ci \\- set up a Linux machine from cloud-init's inputs
.SH SYNOPSIS
.B tiny-ci
.I COMMAND
.RI [ OPTION ...]
.SH DESCRIPTION
At boot, tiny-ci finds the instance's datasource and applies its user-data, changing only what
differs. It also answers to the name
.BR cloud-init .
Every command takes
.BI \\-\\-root " DIR"
to work on an image tree, and
.B \\-\\-debug
to show the log.
.B tiny-ci \\-\\-version
prints the version.
.SH COMMANDS
"""
ENDING = """\
.SH FILES
.TP
.I /etc/cloud/cloud.cfg\\fR,\\fP /etc/cloud/cloud.cfg.d/*.cfg
The image's own config.
.TP
.I /etc/cloud/cloud-init.disabled
If it exists, nothing runs at boot.
.TP
.I /var/lib/cloud\\fR,\\fP /run/cloud-init
The state of the instance, and of this boot.
.TP
.I /var/log/cloud-init.log\\fR,\\fP /var/log/cloud-init-output.log
The log, and what stages and scripts printed.
.SH EXIT STATUS
0 on success, 1 after an error, 2 for a mistake on the command line.
.B status
exits 2 after a warning, and
.B plan \\-\\-exit\\-code
if anything would change.
"""
COMPLETION = """\
_tiny_ci() {{
    local word command= previous=$3 words= hidden='-*'
    for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
        case $command:$word in {names}) command+=${{command:+ }}$word ;; esac
    done
    [ "$previous" != = ] || previous=${{COMP_WORDS[COMP_CWORD-2]}}
    case $command:$previous in
        single:-n | single:--name) words='{modules}' ;;
        *:--root | :-f | :--file) ;;
{cases}
    esac
    # Where no word fits, bash offers file names; options would hide them.
    [[ $2 != -* ]] || hidden=
    mapfile -t COMPREPLY < <(compgen -W "$words" -X "$hidden" -- "$2")
}}
complete -o default -F _tiny_ci tiny-ci cloud-init
"""


def files() -> dict[str, bytes]:
    """Each file's content, by the path at which it is installed."""
    parsers = dict(_parsers())
    return {
        MAN_PAGE: _man_page(parsers).encode(),
        f"{COMPLETIONS}/tiny-ci": _completion(parsers).encode(),
        f"{COMPLETIONS}/cloud-init": f". {COMPLETIONS}/tiny-ci\n".encode(),
    }


def _parsers() -> Iterator[tuple[str, argparse.ArgumentParser]]:
    for prefix, commands in (
        ("tiny-ci ", arguments.COMMANDS),
        ("tiny-ci devel ", devel.TOOLS),
        ("", arguments.PROGRAMS),
    ):
        for name, description in commands.items():
            yield prefix + name, arguments.command_parser(prefix + name, name, description)


def _own_arguments(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    shown = (action for action in parser._actions if action.help != argparse.SUPPRESS)
    return [action for action in shown if action.dest not in ("help", "root", "debug")]


def _roff(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")


def _spelled(action: argparse.Action) -> str:
    choices = "|".join(map(str, action.choices or ()))
    value = "" if action.nargs == 0 else str(action.metavar or choices or action.dest.upper())
    return " ".join(filter(None, (", ".join(action.option_strings), value)))


def _man_page(parsers: dict[str, argparse.ArgumentParser]) -> str:
    lines = [f'.TH TINY-CI 1 "" "tiny-ci {__version__}"', ".nh", ".ad l", INTRODUCTION.rstrip()]
    for name, parser in parsers.items():
        if name == "tiny-ci devel":  # each of its tools has a section
            continue
        summary = parser.description or ""
        lines += [f".SS {_roff(name)}", _roff(f"{summary[:1].upper()}{summary[1:]}.")]
        for action in _own_arguments(parser):
            text = (action.help or "").replace("%%", "%")
            lines += [".TP", f"\\fB{_roff(_spelled(action))}\\fR", _roff(text)]
        example = (parser.epilog or "").partition("\n")[2].strip()
        lines += [".PP", f"Example: \\fI{_roff(' '.join(example.split()))}\\fR"]
    return "\n".join([*lines, ENDING])


def _completion(parsers: dict[str, argparse.ArgumentParser]) -> str:
    cases = [f"        :*) words='{' '.join(arguments.COMMANDS)} --help --version --root' ;;"]
    for name, parser in parsers.items():
        if name not in arguments.PROGRAMS:
            command, words = name.removeprefix("tiny-ci "), ["--help", "--root", "--debug"]
            for action in _own_arguments(parser):
                choices = " ".join(map(str, action.choices or ()))
                words += action.option_strings or [choices]
                if action.option_strings and action.nargs != 0:
                    after = " | ".join(f"'{command}:{flag}'" for flag in action.option_strings)
                    cases.append(f"        {after}) words='{choices}' ;;")
            cases.append(f"        '{command}':*) words='{' '.join(filter(None, words))}' ;;")
    names = [f":{name}" for name in arguments.COMMANDS] + [f"devel:{name}" for name in devel.TOOLS]
    return COMPLETION.format(
        names=" | ".join(names), modules=" ".join(table.BY_NAME), cases="\n".join(cases)
    )
