"""--working-dir: a job runs the files as they were submitted, whatever happens to the pool."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from code_support import KEPT, copies, fetches, files_in, finish, project, ship, stored
from forwarder import Forwarder
from pool import Job, until
from token_support import Holder
from warm_support import Installation, await_successors, write_files

MIB = 1 << 20


def test_it_runs_what_was_submitted_after_a_reset_on_a_new_host_and_in_a_retry(pool):
    pool.agent("a")
    folder = project(pool)
    job = ship(pool, folder, "--min 1 --max 2 --settle 0")
    place = job.says(r"version one in generation 0 on a at (\S+)")[1]
    project(pool, "two")
    os.kill(job.running()["ranks"][0]["pid"], signal.SIGKILL)
    job.says(f"version one in generation 1 on a at {place}$")
    shutil.rmtree(folder)
    pool.agent("b")
    job.says("version one in generation 2 on b")
    finish(pool, job)
    assert "the job wrote" not in job.logs()
    assert copies(pool) == []

    pool.coordinator.stop()
    pool.start(listen=pool.address)
    pool.do("drain", "a")
    pool.do("drain", "b")
    pool.agent("c")
    retried = pool.muster("retry", job.id)
    assert f"without any checkpoint that job {job.id} wrote" in retried.stderr
    again = Job(pool, retried.stdout.strip())
    assert again.wait() == 0
    assert "version one in generation 0 on c" in again.logs()
    pool.do("rm", job.id)
    assert len(stored(pool)) == 1
    pool.do("rm", again.id)
    until(lambda: not stored(pool))


def test_the_same_files_are_sent_once_through_the_coordinators_one_port(pool):
    pool.start()
    with Forwarder(pool.address) as tunnel:
        pool.env["MUSTER_COORDINATOR"] = tunnel.address
        agent = pool.agent("a", slots=2)
        folder = project(pool, ballast=MIB)
        jobs = [ship(pool, folder)]
        (archive,) = stored(pool)
        written = archive.stat().st_mtime_ns
        elsewhere = shutil.copytree(folder, pool.dir / "elsewhere", copy_function=shutil.copy)
        jobs.append(ship(pool, elsewhere))
        assert len({job.says(r"version one .* at (\S+)")[1] for job in jobs}) == 2
        finish(pool, jobs[1])
        assert ship(pool, folder).wait() == 0
        assert (stored(pool), archive.stat().st_mtime_ns, fetches(agent)) == ([archive], written, 1)

        (cached,) = pool.dir.glob("state/muster/*/archives/*")
        cached.write_bytes(cached.read_bytes().replace(b"version one", b"version ten"))
        job = ship(pool, folder)
        assert (job.wait(), fetches(agent)) == (0, 2)
        assert "version one" in job.logs()


def test_what_the_job_writes_is_kept_and_named(pool):
    pool.agent("a")
    folder = project(pool)
    write_files(folder, dict.fromkeys(("same", "edited", "lib/same", "gone"), "shipped\n"))
    write_files(folder, {"dated": "step 1", "best": "old", "last": "new"})
    job = ship(
        pool,
        folder,
        program="""
        if [ $MUSTER_GENERATION = 0 ]; then
            mkdir out lib/__pycache__; echo 1 > out/step; echo changed > edited; cp -p same copied
            : > lib/__pycache__/a.pyc; rm gone; ln -s $DONE link
            printf 'step 2' > dated; touch -r same dated; mv last best; exit 1
        fi; cat out/step edited""",
    )
    assert job.wait() == 0
    count, place, names = job.says(KEPT).groups()
    expected = ["best", "copied", "dated", "edited", "link", "out/step"]
    assert (count, files_in(Path(place))) == ("6", expected)
    assert len(set(names.split(", ")) & set(expected)) == 5
    assert copies(pool) == [Path(place)]
    assert re.search(r"\] 1\n.*\] changed\n", job.logs())
    assert (folder / "edited").read_text() == "shipped\n"


@pytest.mark.parametrize("signo", [signal.SIGKILL, signal.SIGTERM])
def test_written_files_outlive_the_agent(pool, signo):
    agent = pool.agent("a")
    job = ship(pool, project(pool), program="echo $MUSTER_GENERATION >> log; exec ./run.sh")
    place = Path(job.says(r"generation 0 on a at (\S+)")[1])
    agent.signal(signo)
    agent.wait()
    if signo == signal.SIGTERM:
        job.says(KEPT)
    agent = pool.agent("a")
    job.says(f"version one in generation 1 on a at {place}$")
    agent.kill()
    pool.do("cancel", job.id)
    job.wait()
    pool.agent("a")
    until(lambda: len(re.findall(KEPT, job.logs())) == 2, job.logs)
    assert (files_in(place), (place / "log").read_text()) == (["log"], "0\n1\n")


def test_without_a_coordinator_written_files_outlive_the_command(pool):
    folder = project(pool)
    write_files(folder, {"inner/input": "data"})
    flags = "--min", 1, "--working-dir", "..", "--chdir", "."
    result = pool.muster("run", *flags, "cp", "input", "output", cwd=folder / "inner")
    assert result.returncode == 0, result.stderr
    place = Path(re.search(KEPT, result.stderr)[2])
    assert (files_in(place), (place / "inner/output").read_text()) == (["inner/output"], "data")


def test_without_a_coordinator_a_copy_that_cannot_be_made_ends_the_job(pool):
    folder = project(pool)
    pool.env["XDG_STATE_HOME"] = str(folder / "run.sh")
    result = pool.muster("run", "--min", 1, "--working-dir", folder, "true")
    assert result.returncode == 1
    assert re.search("no host can start it: .*XDG_STATE_HOME", result.stderr)


def test_a_job_that_goes_on_in_another_copy_is_told_so(pool):
    told = r"\[(\w) agent\] .*in another host's copy is missing or old"
    pool.agent("a")
    job = ship(pool, project(pool), "--min 1 --max 2 --settle 0")
    os.kill(job.running()["ranks"][0]["pid"], signal.SIGKILL)
    job.says("in generation 1 on a")
    assert not re.search(told, job.logs())
    pool.agent("b")
    job.says("in generation 2 on a")
    assert re.findall(told, job.logs()) == ["a"]
    pool.agents["a"].kill()
    job.says("in generation 3 on b")
    assert re.findall(told, job.logs()) == ["a", "b"]


def test_growth_waits_for_a_file_in_the_copy(pool):
    pool.agent("a")
    program = "while :; do date > saved; sleep 0.3; done"
    job = ship(pool, project(pool), "--min 1 --max 2 --settle 20ms --grow after:saved", program)
    job.running(1)
    pool.agent("b")
    job.running(2)


@pytest.mark.parametrize("harm", ["removed", "changed"])
def test_a_coordinator_that_has_lost_the_files_gets_them_from_a_host(pool, harm):
    pool.agent("a")
    job = ship(pool, project(pool), "--min 1 --max 2 --settle 0")
    job.running(1)
    pool.coordinator.kill()
    (archive,) = stored(pool)
    if harm == "removed":
        archive.unlink()
    else:
        archive.write_bytes(archive.read_bytes().replace(b"version one", b"version ten"))
    pool.start(listen=pool.address)
    pool.agent("b")
    job.says("version one in generation 1 on b")


@pytest.mark.long
def test_files_that_nobody_has_are_asked_for_by_name(pool):
    pool.start()
    folder = project(pool)
    job = ship(pool, folder)
    stored(pool)[0].unlink()
    pool.agent("a")
    job.says("host a is excluded: .* has lost them; submit the same files again")
    ship(pool, folder, "--min 9")
    pool.do("undrain", "a")
    job.says("version one")


def test_archives_stay_within_the_state_size_and_only_ended_jobs_give_way(pool):
    pool.start("--max-state-size", "32M")
    folders = [project(pool, name=name, ballast=7 * MIB) for name in "abc"]
    first, second = ship(pool, folders[0]), ship(pool, folders[1])
    refused = pool.muster("submit", "--min", 1, "--working-dir", folders[2], "true")
    assert refused.returncode == 1
    assert "no room for the job's files (7MiB)" in refused.stderr
    assert "--max-state-size" in refused.stderr
    pool.do("cancel", first.id)
    first.wait()
    ship(pool, folders[2])
    until(lambda: len(stored(pool)) == 2)
    assert "no longer has that job's files" in pool.muster("retry", first.id).stderr
    pool.agent("a")
    second.says("version one")


def test_a_host_without_room_is_excluded_and_says_why(pool):
    disk = pool.dir / "small"
    disk.mkdir()
    mount = f'mount -t tmpfs -o size=3m none {disk} && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("it takes a mount namespace")
    pool.agent("a", "--state-dir", disk, prefix=prefix)
    pool.agent("b")
    for size in 4 * MIB, 2 * MIB:  # Too large to fetch, and too large to unpack.
        job = ship(pool, project(pool, ballast=size), "--min 1 --max 2")
        job.says("host a is excluded: it cannot get the job's files: .*No space left.*--state-dir")
        job.says("version one in generation 0 on b")
        pool.do("cancel", job.id)
        job.wait()
    finish(pool, job := ship(pool, project(pool, name="little"), "--min 2"))


def test_a_user_shares_no_archive_with_another(pool):
    pool.start()
    alice, bob, host = (Holder(pool, *who.split()) for who in ("alice user", "bob user", "h agent"))
    folder = project(pool)
    for user in alice, bob:
        ship(pool, folder, env=user.env)
    assert [path.name[64:] for path in stored(pool)] == ["-alice", "-bob"]
    assert "agent" in host.refusal("submit", "--min", 1, "--working-dir", folder, "true")
    assert len(stored(pool)) == 2


@pytest.mark.slow
def test_ranks_start_warm_in_the_copy_also_on_a_spare(pool):
    python = Installation(pool.dir / "venv").python
    rank = """import os, time
began_at = time.monotonic()
import heavy, own
print("warm" if heavy.imported_at < began_at else "cold", own.VERSION, os.environ["MUSTER_HOST"])
time.sleep(600)
"""
    write_files(pool.dir / "project", {"rank.py": rank, "own.py": "VERSION = 'one'"})
    pool.add("ab")
    job = ship(pool, pool.dir / "project", program=[python, "rank.py"])
    job.says("cold one a")
    shutil.rmtree(pool.dir / "project")
    for agent in pool.agents.values():
        await_successors(agent, job)
    os.kill(job.pids()[0], signal.SIGKILL)
    job.says("warm one a")
    pool.agents["a"].kill()
    assert job.says(r"(\w+) one b")[1] == "warm"


@pytest.mark.long
def test_more_hosts_than_the_coordinator_serves_at_once_start_together(pool):
    pool.add([f"h{number}" for number in range(48)])
    job = ship(pool, project(pool, ballast=16 * MIB), "--min 1 --max 48")
    job.running(48, generation=0)
    assert "excluded" not in job.logs()
    finish(pool, job)
