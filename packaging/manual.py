"""Usage: manual.py PROGRAM. Prints muster(1), made of what the program says for --help."""

import itertools
import re
import subprocess
import sys
from collections.abc import Iterator

# A flag or a command, and what it is for.
ENTRY = re.compile(r"  (\S.*?)  +(\S.*)")

CLOSING = r""".SH EXIT STATUS
0 for success, and 2 for wrong usage.
A job that fails gives the exit code of the rank that is to blame, or 128 and its signal.
Anything else gives 1.
.SH FILES
.TP
.I ~/.config/muster/token
The pool's secret. Whoever has it can run commands on every host.
.TP
.I ~/.local/state/muster/
The state of the coordinator and of agents.
.TP
.I /etc/muster/
The token and the settings of muster\-coordinator.service and muster\-agent.service.
.SH SEE ALSO
The pages in share/doc/muster, or in docs/ of the source."""


def ask(*words: str) -> str:
    return subprocess.run(
        [sys.argv[1], *words], check=True, stdout=subprocess.PIPE, encoding="utf-8"
    ).stdout


def escape(text: str) -> str:
    for plain, escaped in ("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ("~", r"\(ti"):
        text = text.replace(plain, escaped)
    return r"\&" + text


def is_indented(line: str) -> bool:
    return line.startswith(" ")


def render(paragraph: str) -> Iterator[str]:
    """Indented lines are a list of flags, or else an example that must stay as it is."""
    for indented, group in itertools.groupby(paragraph.splitlines(), is_indented):
        lines = list(group)
        if not indented:
            if lines != ["Flags:"]:
                yield from (".PP", *map(escape, lines))
        elif lines[0].startswith("  -"):
            for line in lines:
                if entry := ENTRY.fullmatch(line):
                    yield from (".TP", rf"\fB{escape(entry[1])}\fR", escape(entry[2]))
                else:
                    yield escape(line.strip())
        else:
            yield from (".PP", ".EX", *map(escape, lines), ".EE")


def describe(command: str) -> Iterator[str]:
    usage, *paragraphs = ask(command, "--help").split("\n\n")
    yield ".SS " + escape(" ".join(usage.split()[1:]))
    for paragraph in paragraphs:
        yield from render(paragraph)


def manual() -> Iterator[str]:
    usage, summary, listing, *rest = ask("--help").split("\n\n")
    commands = dict(ENTRY.findall(listing))
    yield f'.TH MUSTER 1 "" "{ask("--version").strip()}" "User Commands"'
    yield from (".nh", ".ad l", ".SH NAME", rf"muster \- {summary[0].lower()}{summary[1:-1]}")
    yield from (".SH SYNOPSIS", escape(usage.partition(" ")[2]), ".SH DESCRIPTION")
    for command, purpose in commands.items():
        yield from (".TP 14", f".B {command}", escape(purpose))
    for paragraph in rest:
        yield from render(paragraph)
    yield ".SH COMMANDS"
    for command in commands:
        yield from describe(command)
    yield CLOSING


sys.stdout.buffer.write("".join(f"{line}\n" for line in manual()).encode())
