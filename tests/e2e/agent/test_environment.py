"""What a rank finds when it starts: its variables, its folder and its descriptors."""

import ctypes.util
import os
import re
from pathlib import Path

import psutil
import pytest
from pool import MUSTER

DEFAULTED = ("OMP_NUM_THREADS", "PYTHONUNBUFFERED", "GLOO_SOCKET_IFNAME")


@pytest.fixture(autouse=True)
def without_the_testers_own_settings(pool):
    for name in DEFAULTED:
        pool.env.pop(name, None)


def environments(job, **state):
    job.running(**state)
    return [psutil.Process(pid).environ() for pid in job.pids()]


def start(pool, flags, **options):
    return pool.submit(flags, ["sleep", "600"], **options)


def test_ranks_get_torchruns_variables(pool):
    pool.agent("a", slots=2)
    pool.agent("b", env={"FROM_AGENT": "b's own", "RANK": "99"})
    job = start(pool, "--min 3 --max-failures 5")
    ranks = environments(job)

    expected = {
        "RANK": "012",
        "ROLE_RANK": "012",
        "LOCAL_RANK": "010",
        "GROUP_RANK": "001",
        "NODE_RANK": "001",
        "WORLD_SIZE": "333",
        "ROLE_WORLD_SIZE": "333",
        "LOCAL_WORLD_SIZE": "221",
        "GROUP_WORLD_SIZE": "222",
        "LOCAL_SIZE": "221",
        "CROSS_RANK": "001",
        "CROSS_SIZE": "222",
        "ROLE_NAME": ["default"] * 3,
        "MASTER_ADDR": ["127.0.0.1"] * 3,
        "MASTER_PORT": [ranks[0]["MASTER_PORT"]] * 3,
        "TORCHELASTIC_USE_AGENT_STORE": ["True"] * 3,
        "TORCHELASTIC_RUN_ID": [ranks[0]["TORCHELASTIC_RUN_ID"]] * 3,
        "TORCHELASTIC_RESTART_COUNT": "000",
        "TORCHELASTIC_MAX_RESTARTS": "555",
        "TORCHELASTIC_SIGNALS_TO_HANDLE": ["SIGTERM,SIGINT,SIGHUP,SIGQUIT"] * 3,
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": "111",
        "OMP_NUM_THREADS": ["1", "1", None],
        "PYTHONUNBUFFERED": "111",
        "GLOO_SOCKET_IFNAME": ["lo"] * 3,
        "CUDA_VISIBLE_DEVICES": [""] * 3,
        "MUSTER_JOB": [job.id] * 3,
        "MUSTER_HOST": "aab",
        "MUSTER_GENERATION": "000",
        "FROM_AGENT": [None, None, "b's own"],
    }
    found = {name: [env.get(name) for env in ranks] for name in expected}
    assert found == {name: list(values) for name, values in expected.items()}
    error_files = {Path(env["TORCHELASTIC_ERROR_FILE"]) for env in ranks}
    assert len(error_files) == 3
    assert all(path.parent.is_dir() and not path.exists() for path in error_files)


def test_the_restart_count_is_the_same_on_a_host_that_came_late(pool):
    pool.agent("a")
    job = start(pool, "--min 1 --max 2 --settle 0")
    (first,) = environments(job)
    pool.agent("b")

    for env in environments(job, world=2):
        assert env["MUSTER_GENERATION"] == env["TORCHELASTIC_RESTART_COUNT"] == "1"
        assert env["TORCHELASTIC_RUN_ID"] == first["TORCHELASTIC_RUN_ID"]


def test_a_rank_inherits_no_token_no_descriptor_and_no_ignored_signal(pool):
    pool.agent("a", env={"MUSTER_TOKEN_FILE": str(pool.token_file)})
    job = start(pool, "--min 1")
    (env,) = environments(job)
    proc = Path(f"/proc/{job.pids()[0]}")

    assert "MUSTER_TOKEN_FILE" not in env
    assert pool.token_file.read_text().strip() not in repr(env)
    assert os.readlink(proc / "fd/0") == "/dev/null"
    masks = re.findall(r"Sig(?:Blk|Ign):\s(\w+)", (proc / "status").read_text())
    # The C library keeps signals 32 and 33 to itself.
    assert [int(mask, 16) & ~(3 << 31) for mask in masks] == [0, 0]
    pool.do("cancel", job.id)
    listing = pool.do("run", "--min", 1, "--", "sh", "-c", "ls /proc/$$/fd; true")
    assert re.findall(r"\] (\d+)", listing) == ["0", "1", "2"]


def test_a_rank_is_not_told_its_agents_place_among_a_schedulers_tasks(pool):
    names = "SLURM_PROCID SLURM_NTASKS SLURM_LOCALID SLURM_STEP_NODELIST OMPI_COMM_WORLD_RANK"
    place = dict.fromkeys([*names.split(), "PMI_SIZE"], "7")
    pool.agent("a", env={**place, "SLURM_JOB_ID": "12"})

    (env,) = environments(start(pool, "--min 1 --env SLURM_NTASKS=3"))

    assert {name: env[name] for name in place if name in env} == {"SLURM_NTASKS": "3"}
    assert env["SLURM_JOB_ID"] == "12"


def test_env_beats_a_file_which_beats_the_agent(pool):
    pool.agent("a", slots=2, env={"A": "agent", "B": "agent", "C": "agent"})
    (pool.dir / "job.env").write_text("B=file\nC=file\nOMP_NUM_THREADS=7\n")
    flags = (
        "--env C=x=$y --env-file job.env --env PASSED --env EMPTY= --env GLOO_SOCKET_IFNAME=mine"
    )
    job = start(pool, f"--min 2 {flags}", env={"PASSED": "two\nlines", "KEPT_BACK": "1"})

    expected = {
        "A": "agent",
        "B": "file",
        "C": "x=$y",
        "PASSED": "two\nlines",
        "EMPTY": "",
        "KEPT_BACK": None,
        "OMP_NUM_THREADS": "7",
        "GLOO_SOCKET_IFNAME": "mine",
    }
    for env in environments(job):
        assert {name: env.get(name) for name in expected} == expected


def test_a_ranks_own_variables_cannot_be_set(pool):
    result = pool.muster("run", "--min", 1, "--env", "RANK=5", "--", "printenv", "RANK")

    assert result.stdout.endswith("rank 0] 0\n")
    assert "your RANK is ignored" in result.stderr


@pytest.mark.parametrize(("opening", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_an_env_file_as_people_write_them(pool, opening, ending):
    lines = [
        "PLAIN=a b",
        "# a comment",
        "",
        "export EXPORTED=1",
        "  SPACED = 2  # why",
        'DOUBLE="a # \\"b\\"" # why',
        "SINGLE='$HOME '",
        "HASH=a#b",
        "EMPTY=",
        "ACCENT=é",
        "EXPANDED=${PLAIN}/$PASSED",
        "PASSED  # as if PASSED=mine",
    ]
    (pool.dir / "job.env").write_bytes((opening + ending.join(lines)).encode())
    pool.agent("a")
    (env,) = environments(start(pool, "--min 1 --env-file job.env", env={"PASSED": "on"}))

    expected = {
        "PLAIN": "a b",
        "EXPORTED": "1",
        "SPACED": "2",
        "DOUBLE": 'a # "b"',
        "SINGLE": "$HOME ",
        "HASH": "a#b",
        "EMPTY": "",
        "ACCENT": "é",
        "EXPANDED": "a b/on",
        "PASSED": "on",
    }
    assert {name: env.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'A=1\nB="secret\n', "job.env, line 2: a quoted value"),
        (b"A: secret\n", "job.env, line 1"),
        (b"=secret\n", "job.env, line 1"),
        ("A=secret\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_env_file_is_refused_without_showing_values(pool, content, words):
    (pool.dir / "job.env").write_bytes(content)
    result = pool.muster("run", "--env-file", "job.env", "--", "true")

    assert result.returncode == 2
    assert words in result.stderr
    assert "secret" not in result.stderr


def test_a_program_is_sought_in_the_jobs_path_and_folder(pool):
    pool.agent("a")
    tool = pool.dir / "project/venv/tool"
    tool.parent.mkdir(parents=True)
    tool.write_text('#!/bin/sh\necho "$(pwd -P) $PWD $1"\n')
    tool.chmod(0o755)
    project = tool.parents[1]
    expected = f"[a rank 0] {project} {project} a $b\n"

    by_path = ["--chdir", "project", "--env", "PATH", "--", "tool", "a $b"]
    assert pool.do("run", "--min", 1, *by_path, env={"PATH": str(tool.parent)}) == expected
    assert pool.do("run", "--min", 1, "--", "venv/tool", "a $b", cwd=project) == expected


def test_a_host_without_the_submitters_folder_uses_its_own(pool):
    gone = pool.dir / "gone"
    gone.mkdir()
    job = pool.start().submit("--min 1", "pwd", cwd=gone)
    gone.rmdir()
    pool.agent("a")

    assert job.wait() == 0
    assert f"[a rank 0] {pool.dir}\n" in job.logs()


@pytest.mark.parametrize("name", ["mimalloc", "jemalloc"])
def test_an_allocator_in_ld_preload_reaches_ranks_and_upsets_nothing(pool, name):
    if b"__asan_init" in Path(MUSTER).read_bytes():
        pytest.skip("a sanitizer tolerates no other allocator")
    env = {"LD_PRELOAD": ctypes.util.find_library(name)}
    maps = pool.do("run", "--slots", 1, "--", "cat", "/proc/self/maps", env=env)
    assert f"/lib{name}.so" in maps
