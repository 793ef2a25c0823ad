"""Runs as `python launch.py ARGUMENTS`, and becomes `python ARGUMENTS` with our sitecustomize.

An interpreter that would not load that module would run the job itself, so it is found out here.
"""

import os
import sys

LINE_FD = 4  # As in keeper.h.
OLDEST_PYTHON = (3, 9)


def read_strings(path: str) -> "list[bytes]":
    with open(path, "rb") as file:
        return file.read().split(b"\0")[:-1]


def interpreter_flags(arguments: "list[str]") -> str:
    letters = ""
    words = iter(arguments)
    for word in words:
        if word == "--check-hash-based-pycs":
            next(words, None)
            continue
        if word in ("-", "--") or not word.startswith("-"):
            break
        for position, letter in enumerate(word[1:], 2):
            if letter in "cm":
                return letters
            if letter in "WX":
                if position == len(word):
                    next(words, None)
                break
            letters += letter
    return letters


def objection(folder: str) -> str:
    if sys.version_info < OLDEST_PYTHON:
        return "it needs Python 3.9 or later"
    is_deaf = sys.flags.ignore_environment or sys.flags.no_site
    if is_deaf or set(interpreter_flags(sys.argv[1:])) & set("EIS"):
        return "it cannot work under Python's -E, -I or -S; leave that flag out"
    if os.pathsep in folder:
        return "the agent's --state-dir has a colon in its path; choose another"
    return ""


def main() -> None:
    folder = os.path.dirname(sys.argv[0])
    reason = objection(folder)
    if reason:
        os.write(LINE_FD, reason.encode())
        return
    # From /proc: a wrapper may have added flags, and Python itself may have added variables.
    argv = read_strings("/proc/self/cmdline")
    argv.remove(os.fsencode(sys.argv[0]))
    env = dict(entry.partition(b"=")[::2] for entry in read_strings("/proc/self/environ"))
    rest = [env[b"PYTHONPATH"]] if b"PYTHONPATH" in env else []
    if rest:
        env[b"MUSTER_PYTHONPATH"] = rest[0]
    env[b"PYTHONPATH"] = b":".join([os.fsencode(folder), *filter(None, rest)])
    os.execve(sys.executable, argv, env)


if __name__ == "__main__":
    main()
