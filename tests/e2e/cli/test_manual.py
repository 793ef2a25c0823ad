"""The manual page and bash's completion, which are both made from --help."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from pool import MUSTER, ROOT


def complete(line):
    words = [MUSTER, *line.split(" ")]
    script = f"""
        source {shlex.quote(str(ROOT / "packaging/completion.sh"))}
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _muster "$1" "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """
    return subprocess.check_output(["bash", "-c", script, "bash", *words], text=True).split()


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("s", "submit stack status scale signal store"),
        ("help dr", "drain"),
        ("run --max", "--max --max-failures"),
        ("logs 7 --f", "--follow"),
        ("logs -f --ra", "--rank"),
        ("run --gpu-visibility ", "host rank"),
        ("run --gpu-visibility = r", "rank"),
        ("run --max ", "all"),
        ("run --min ", ""),
        ("agent --drain-signal US", "USR1 USR2"),
        ("run -- python --m", ""),
        ("nonsense --", ""),
    ],
)
def test_completion(line, offers):
    assert sorted(complete(line)) == sorted(offers.split())


def test_every_flag_is_completed_and_in_the_manual(pool):
    manual = (Path(MUSTER).parents[1] / "packaging/muster.1").read_text()
    manual = manual.replace(r"\-", "-").replace(r"\&", "")
    sections = {part.split()[0]: part for part in manual.split(".SS muster ")[1:]}
    commands = re.findall(r"^  (\w+)  ", pool.do("--help"), re.MULTILINE)
    assert "run" in commands and list(sections) == commands
    for command in commands:
        flags = re.findall(r"^  (?:-\S+ )?(--[\w-]+)", pool.do(command, "--help"), re.MULTILINE)
        assert flags and set(flags) <= set(complete(f"{command} --"))
        entries = " ".join(re.findall(r"^\.TP\n\\fB(.*)\\fR", sections[command], re.MULTILINE))
        assert set(flags) <= set(re.findall(r"--[\w-]+", entries))


@pytest.mark.parametrize("daemon", ["coordinator", "agent", "store"])
def test_the_variables_that_a_daemon_names_are_its_own(pool, daemon):
    text = pool.do(daemon, "--help")
    names = re.findall(r"MUSTER_(\w+)", text)
    assert names and all(f"  --{name.lower().replace('_', '-')} " in text for name in names)
