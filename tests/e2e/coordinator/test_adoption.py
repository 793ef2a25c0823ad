"""A coordinator whose journal is behind, whose clock is wrong, or that meets a namesake."""

import re
import shutil
import signal
from pathlib import Path

import pytest
from pool import MUSTER, Job, is_alive, placed, until

WRONG_CLOCK = Path(MUSTER).parents[1] / "tests/standins/libwrong_clock.so"
QUICK = "--host-timeout", "2s"
NOTE = 'echo "$MUSTER_GENERATION" >>"runs-$RANK";'
UNTIL_TOLD = NOTE + "until [ -e done ]; do sleep 0.02; done; echo last"


def state_of(pool):
    return pool.dir / "state/muster/coordinator"


def back_up(pool, *flags):
    pool.coordinator.stop()
    shutil.copytree(state_of(pool), pool.dir / "backup")
    pool.start(*flags, listen=pool.address)


def restore(pool, *flags, **options):
    """With no state at all, if there is no backup."""
    pool.coordinator.kill()
    shutil.rmtree(state_of(pool))
    if (pool.dir / "backup").exists():
        shutil.copytree(pool.dir / "backup", state_of(pool))
    pool.start(*flags, listen=pool.address, **options)


def clock_ahead(hours):
    return {"LD_PRELOAD": str(WRONG_CLOCK), "WRONG_CLOCK": str(hours * 3600)}


def generations_run(pool):
    return [int(line) for line in (pool.dir / "runs-0").read_text().split()]


def test_an_empty_state_directory_adopts_jobs_with_their_counts(pool):
    pool.add("ab", slots=2)
    job = pool.submit("--min 3 --name kept", UNTIL_TOLD)
    other = pool.submit("--min 1", "exec sleep 600")
    job.running(), other.running()
    pool.do("signal", job.id, "KILL")
    before = job.running(generation=1)

    restore(pool)
    until(lambda: len(pool.status()["jobs"]) == 2)
    after = job.running()
    for field in "generation", "failures", "resets", "name":
        assert after[field] == before[field]
    assert placed(after) == placed(before)
    assert other.running()["generation"] == 0
    queued = pool.submit("--min 1", "true")
    assert int(queued.id) == 3

    pool.coordinator.kill()
    pool.start(listen=pool.address)
    (pool.dir / "done").touch()
    assert job.wait() == queued.wait() == 0
    assert generations_run(pool)[-1] == 1
    assert job.logs().count("] last") == 3 and "adopted generation 1" in job.logs()


def test_run_follows_its_job_into_an_empty_state_directory(pool):
    agent = pool.agent("a")
    script = "seq 100; until [ -e done ]; do sleep 0.02; done; seq 1001 3000; exit 0"
    run = pool.spawn("run", "--min", 1, "--", "sh", "-c", script)
    run.says(r"\b100$")
    agent.signal(signal.SIGSTOP)
    restore(pool)
    (pool.dir / "done").touch()
    run.says("lost|cannot|closed")
    agent.signal(signal.SIGCONT)

    assert run.wait() == 0, run.output()
    numbers = re.findall(r"(?m)(?:^|\] )(\d+)$", run.output())
    assert list(map(int, numbers)) == [*range(1, 101), *range(1001, 3001)]


def test_a_job_that_finished_unseen_is_adopted_as_finished(pool):
    pool.start(*QUICK)
    pool.add("ab")
    job = pool.submit("--min 2", UNTIL_TOLD)
    job.running()
    pids = job.pids()
    pool.coordinator.kill()
    (pool.dir / "done").touch()
    until(lambda: not any(map(is_alive, pids)))

    restore(pool, *QUICK)
    until(lambda: pool.status()["jobs"])
    assert job.wait() == 0
    assert generations_run(pool) == [0]


def test_an_older_journal_adopts_a_job_that_has_moved_to_a_host_it_never_knew(pool):
    pool.agent("a")
    job = pool.submit("--min 1", UNTIL_TOLD)
    job.running()
    back_up(pool)
    pool.agent("b")
    pool.do("drain", "a")
    moved = job.running(generation=1)
    until(lambda: len(generations_run(pool)) == 2)
    pool.agents["b"].signal(signal.SIGSTOP)

    restore(pool)
    until(lambda: pool.host("a")["reason"] == "")
    pool.agents["b"].signal(signal.SIGCONT)
    assert placed(job.running(generation=1)) == placed(moved)
    assert generations_run(pool) == [0, 1]


@pytest.mark.slow
def test_no_generation_number_repeats_though_no_agent_remembers_it(pool):
    pool.start(*QUICK)
    pool.agent("a")
    job = pool.submit("--min 1 --max-failures 9", UNTIL_TOLD)
    job.running()
    back_up(pool, *QUICK)
    until(lambda: pool.host("a")["reason"] == "" and generations_run(pool) == [0])
    pool.do("signal", job.id, "KILL")
    job.running(generation=1)
    history = pool.dir / "state/muster/agent-a/history"
    # The next coordinator's welcome is a sure way for the agent to hear of the position.
    seen = history.read_bytes()
    pool.coordinator.kill()
    pool.start(*QUICK, listen=pool.address)
    until(lambda: history.read_bytes() != seen and generations_run(pool) == [0, 1])
    pool.coordinator.kill()
    pool.agents["a"].stop()

    restore(pool, *QUICK)
    pool.agent("a")
    until(lambda: len(generations_run(pool)) == 3)
    assert generations_run(pool)[2] > 1


@pytest.mark.parametrize("restarts_agent", [False, True])
def test_jobs_that_have_ended_stay_ended_under_an_older_journal(pool, restarts_agent):
    pool.agent("a")
    finished = pool.submit("--min 1", UNTIL_TOLD)
    finished.running()
    failed = pool.submit("--min 1 --max-failures 0", "echo run >>failed; exit 7")
    cancelled = pool.submit("--min 1", "touch cancelled")
    back_up(pool)
    until(lambda: pool.host("a")["reason"] == "")
    pool.do("cancel", cancelled.id)
    (pool.dir / "done").touch()
    assert (finished.wait(), failed.wait()) == (0, 7)
    unknown = pool.submit("--min 1", "true")
    assert unknown.wait() == 0
    if restarts_agent:
        pool.agents["a"].stop()

    restore(pool)
    if restarts_agent:
        pool.agent("a")
    assert (finished.wait(), failed.wait(), cancelled.wait()) == (0, 7, 1)
    assert cancelled.status()["state"] == "cancelled"
    later = pool.submit("--min 1", "true")
    assert later.wait() == 0 and int(later.id) > int(unknown.id)
    assert generations_run(pool) == [0] and (pool.dir / "failed").read_text() == "run\n"
    assert not (pool.dir / "cancelled").exists()


@pytest.mark.parametrize("restarts_again", [False, True])
def test_an_adopted_job_whose_number_is_taken_gets_another(pool, restarts_again):
    agent = pool.agent("a")
    job = pool.submit("--min 1")
    pids = job.running() and job.pids()
    agent.signal(signal.SIGSTOP)
    restore(pool)
    assert pool.submit("--min 1", "true").id == job.id
    if restarts_again:
        # Each takes a commit, until the new journal has come further than the old.
        for size in range(1, 9):
            pool.do("scale", job.id, "--max", size)
        pool.coordinator.kill()
        pool.start(listen=pool.address)
    agent.signal(signal.SIGCONT)

    until(lambda: len(pool.status()["jobs"]) == 2)
    adopted = Job(pool, "2")
    assert adopted.running() and adopted.pids() == pids


def test_a_job_is_adopted_though_a_new_journal_has_passed_its_number(pool):
    agent = pool.agent("a")
    for _ in range(3):
        assert pool.submit("--min 1", "true").wait() == 0
    job = pool.submit("--min 1")
    pids = job.running() and job.pids()
    pool.coordinator.kill()
    pool.start(listen=pool.address)
    until(lambda: agent.output().count("joined") == 2)
    agent.signal(signal.SIGSTOP)
    restore(pool)
    for _ in range(4):
        pool.submit("--min 9", "true")
    pool.coordinator.kill()
    pool.start(listen=pool.address)
    agent.signal(signal.SIGCONT)

    until(lambda: len(pool.status()["jobs"]) == 5)
    adopted = Job(pool, "5")
    assert adopted.running() and adopted.pids() == pids


@pytest.mark.parametrize("has_backup", [False, True])
def test_a_cancelled_job_whose_ranks_are_still_saving_stays_cancelled(pool, has_backup):
    agent = pool.agent("a")
    save = "touch saving; until [ -e done ]; do sleep 0.02; done; touch saved; exit"
    job = pool.submit("--min 1 --grace 10m", f"trap '{save}' TERM; {NOTE} sleep 600 & wait")
    until((pool.dir / "runs-0").exists)
    if has_backup:
        back_up(pool)
        until(lambda: agent.output().count("joined") == 2)
    pool.do("cancel", job.id)
    until((pool.dir / "saving").exists)

    restore(pool)
    until(lambda: agent.output().count("joined") == 2 + has_backup)
    (pool.dir / "done").touch()
    assert job.wait() == 1 and job.status()["state"] == "cancelled"
    assert (pool.dir / "saved").exists() and generations_run(pool) == [0]


def test_an_agent_that_was_restarted_shows_that_the_clock_has_jumped(pool):
    agent = pool.agent("a")
    job = pool.submit("--min 1 --time-limit 1h", UNTIL_TOLD)
    job.running()
    pool.coordinator.kill()
    agent.stop()

    pool.start(listen=pool.address, env=clock_ahead(2))
    pool.host_becomes("a", "absent")
    pool.agent("a")
    pool.coordinator.says("jumped ahead")
    job.running(generation=1)


def test_a_restarted_agent_whose_own_clock_has_jumped_ends_no_job(pool):
    agent = pool.agent("a")
    job = pool.submit("--min 1 --time-limit 1h", UNTIL_TOLD)
    job.running()
    pool.coordinator.kill()
    agent.stop()

    pool.start(listen=pool.address)
    pool.agent("a", env=clock_ahead(2))
    job.running(generation=1)
    assert "jumped" not in pool.coordinator.output()


def test_a_copy_from_before_the_clock_jumped_ends_no_job(pool):
    agent = pool.agent("a")
    job = pool.submit("--min 1 --time-limit 1h", UNTIL_TOLD)
    job.running()
    pool.coordinator.stop()
    shutil.copytree(state_of(pool), pool.dir / "backup")
    pool.start(listen=pool.address, env=clock_ahead(2))
    until(lambda: agent.output().count("joined") == 2)
    assert pool.submit("--min 9", "true").id == "2"
    pool.coordinator.kill()
    pool.start(listen=pool.address, env=clock_ahead(2))
    until(lambda: agent.output().count("joined") == 3)
    assert "jumped" not in pool.coordinator.output()

    restore(pool, env=clock_ahead(2))
    pool.coordinator.says("jumped ahead")
    until(lambda: agent.output().count("joined") == 4)
    (pool.dir / "done").touch()
    assert job.wait() == 0 and generations_run(pool) == [0]


def test_a_namesake_waits_while_the_first_agent_may_have_ranks(pool):
    first = pool.agent("a")
    job = pool.submit("--min 1", UNTIL_TOLD)
    before = job.running()
    first.signal(signal.SIGSTOP)
    pool.coordinator.kill()
    pool.start(listen=pool.address)
    namesake = pool.spawn("agent", "--name", "a", "--state-dir", "elsewhere")
    namesake.says("may still have ranks under another agent named a.*muster forget a")
    first.signal(signal.SIGCONT)

    assert namesake.wait() != 0 and "already connected" in namesake.output()
    assert placed(job.running()) == placed(before)
    assert generations_run(pool) == [0]


def test_an_agent_whose_name_was_given_away_ends_its_ranks(pool):
    pool.start(*QUICK)
    first = pool.agent("a")
    job = pool.submit("--min 1")
    (pid,) = job.running() and job.pids()
    first.signal(signal.SIGSTOP)
    pool.host_becomes("a", "lost")
    pool.do("forget", "a")
    pool.agent("a", "--state-dir", "elsewhere")
    job.running(generation=1)

    first.signal(signal.SIGCONT)
    until(lambda: not is_alive(pid))
    job.running(generation=1)
