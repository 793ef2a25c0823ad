"""deploy/systemd. No systemd runs here: its checker reads the units, and we run their commands."""

import grp
import os
import re
import resource
import shlex
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from pool import MUSTER, ROOT

FOLDER = ROOT / "deploy/systemd"
UNITS = ["muster-coordinator.service", "muster-agent.service"]


def values(unit, key):
    return re.findall(rf"^{key}=(.*)", (FOLDER / unit).read_text(), re.MULTILINE)


def verify(root, edit=lambda text: text):
    """Returns its complaints about the units, installed under that root."""
    shutil.copytree("/lib/systemd/system", root / "usr/lib/systemd/system", symlinks=True)
    for folder in "etc/systemd/system", "usr/bin":
        (root / folder).mkdir(parents=True)
    for program in MUSTER, "/bin/sh":
        shutil.copy(program, root / "usr/bin")
    for unit in UNITS:
        (root / "etc/systemd/system" / unit).write_text(edit((FOLDER / unit).read_text()))
    command = ["systemd-analyze", "verify", f"--root={root}", "--recursive-errors=no", *UNITS]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.stderr or result.returncode


def test_the_units_pass_systemd_s_checker(tmp_path):
    assert not verify(tmp_path)


@pytest.mark.parametrize(
    ("good", "bad"), [("KillMode", "KilMode"), ("notify", "notified"), ("muster agent", "mister")]
)
def test_the_checker_refuses_a_broken_unit(tmp_path, good, bad):
    assert bad in verify(tmp_path, lambda text: text.replace(good, bad))


def test_systemd_makes_the_user(tmp_path):
    (tmp_path / "etc").mkdir()
    command = ["systemd-sysusers", "--dry-run", f"--root={tmp_path}", FOLDER / "muster.sysusers"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Creating user 'muster'" in result.stderr


def relocate(text, folder):
    return text.replace("%S", str(folder)).replace("/etc/muster", str(folder))


def environment_of(unit, folder):
    words = shlex.split(relocate(" ".join(values(unit, "Environment")), folder))
    return dict(word.split("=", 1) for word in words)


def test_the_units_commands_make_a_token_once_and_a_pool_that_runs_a_job(pool):
    (line,) = values(UNITS[0], "ExecStartPre")
    group = grp.getgrgid(os.getgid()).gr_name
    make_token = shlex.split(relocate(line[1:], pool.dir).replace("-g muster", f"-g {group}"))
    token = pool.dir / "token"
    subprocess.run(make_token, check=True)
    first = token.read_text()
    subprocess.run(make_token, check=True)
    assert len(first) > 40 and token.read_text() == first
    assert stat.S_IMODE(token.stat().st_mode) == 0o640

    assert [values(unit, "ExecStart") for unit in UNITS] == [
        ["muster coordinator"],
        ["muster agent"],
    ]
    pool.start(env=environment_of(UNITS[0], pool.dir))
    pool.agent("a", env=environment_of(UNITS[1], pool.dir))
    pool.env["MUSTER_TOKEN_FILE"] = str(token)
    assert pool.submit("--min 1", "true").wait() == 0
    assert (pool.dir / "muster/coordinator/journal.db").exists()


def test_ranks_get_the_unit_s_limit_on_open_files(pool):
    (limit,) = values(UNITS[1], "LimitNOFILE")
    assert int(limit) >= 65536
    # Only root may raise the hard limit.
    limit = min(int(limit), resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    pool.agent("a", prefix=["prlimit", f"--nofile={limit}"])

    assert f"] {limit}\n" in pool.do("run", "--min", 1, "--", "sh", "-c", "ulimit -n")


@pytest.mark.parametrize("daemon", ["coordinator", "agent"])
def test_each_sample_setting_is_a_flag(pool, daemon):
    names = re.findall(r"^#MUSTER_(\w+)=", Path(FOLDER, f"{daemon}.env").read_text(), re.MULTILINE)
    flags = {"--" + name.lower().replace("_", "-") for name in names}
    assert flags and flags <= set(pool.do(daemon, "--help").split())
