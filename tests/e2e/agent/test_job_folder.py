"""A job whose folder a host lacks."""

import sys

import pytest


def submit_from_a_lost_folder(pool, flags, command):
    """The agents' folder has another script of the same name."""
    folder = pool.dir / "project"
    folder.mkdir()
    (folder / "train.sh").write_text("echo new code")
    (pool.dir / "train.sh").write_text("echo old code")
    job = pool.start().submit(flags, command, cwd=folder)
    folder.rename(pool.dir / "elsewhere")
    return job, folder


def test_a_command_that_names_its_file_is_not_run_elsewhere(pool):
    job, folder = submit_from_a_lost_folder(pool, "--min 1", ["sh", "-c", "exec sh train.sh"])
    pool.agent("a")

    assert job.wait() == 127
    assert f"cannot enter {folder}" in job.status()["detail"]
    assert "--chdir" in job.status()["detail"]
    assert "old code" not in job.logs()


@pytest.mark.parametrize("flags", ["", "--preload json"])
def test_any_other_command_is_told_once_where_it_runs(pool, flags):
    script = "import os; print('in', os.getcwd()); exit(os.environ['MUSTER_GENERATION'] == '0')"
    job, folder = submit_from_a_lost_folder(
        pool, f"--min 2 {flags}", [sys.executable, "-c", script]
    )
    pool.agent("a", "--slots", 2)

    assert job.wait() == 0
    assert f"[a rank 1] in {pool.dir}\n" in job.logs()
    assert job.logs().count(f"run in {pool.dir}, since they cannot enter {folder}") == 1
