"""drain, undrain, forget, scale and signal."""

import signal

import pytest
from hosts_support import FAILS_ON_DEMAND


def test_a_drain_outlasts_the_agent_until_undrain(pool):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2")
    job.running(world=2)
    pool.do("drain", "B")
    job.running(world=1)
    pool.agents["b"].stop()
    pool.agent("b")
    assert pool.host("b")["state"] == "drained"

    pool.do("undrain", "b")
    job.running(world=2, generation=2)


def test_a_drain_when_idle_lets_jobs_finish_and_takes_no_new_ones(pool):
    pool.agent("a", slots=2)
    job = pool.submit("--min 1", FAILS_ON_DEMAND)
    job.running()
    pool.do("drain", "a", "--when-idle")
    late = pool.submit("--min 1")
    late.until(lambda status: "a was drained" in status["detail"])
    assert pool.host("a")["state"] == "draining"
    (pool.dir / "done").touch()

    assert job.wait() == 0
    assert job.status()["generation"] == 0
    assert (pool.host("a")["state"], late.status()["state"]) == ("drained", "waiting")


def test_forget_confirms_that_a_silent_host_is_gone(pool):
    pool.start("--host-timeout", "2s")
    pool.agent("a")
    job = pool.submit("--min 1")
    job.running()
    assert "stop its agent first" in pool.muster("forget", "a").stderr
    pool.agents["a"].signal(signal.SIGSTOP)
    job.until(lambda status: "'muster forget HOST' confirms" in status["detail"])
    pool.agent("b")
    assert job.status()["generation"] == 0
    pool.do("forget", "a")

    job.running(generation=1)
    assert (job.hosts(), pool.host("a")) == (["b"], None)


def test_scale_shrinks_and_grows_a_job_at_no_cost(pool):
    pool.add("ab", slots=2)
    job = pool.submit("--min 1 --max 4 --max-failures 0")
    job.running(world=4)
    pool.do("scale", job.id, "--max", 1)
    job.running(world=1)
    pool.do("scale", job.id, "--min", 3, "--max", 3)
    job.running(world=3)
    pool.do("scale", job.id, "--min", 5, "--max", "all")

    job.until(lambda status: "needs 5 slots, has 4" in status["detail"])
    job.says("reset 1: it was scaled; 4 -> 1 rank")
    job.says("reset 2: it was scaled; 1 -> 3 ranks")


def test_a_host_that_joins_after_a_scale_is_named_as_the_cause(pool):
    pool.agent("a")
    job = pool.submit("--min 1")
    job.running(world=1)
    pool.do("scale", job.id, "--max", 2)
    pool.agent("b")

    job.says("reset 1: host b joined; 1 -> 2 ranks")


def test_undrain_says_that_it_cannot_end_a_preemption(pool):
    (pool.dir / "warning").write_text("10m")
    pool.agent("a", "--preemption-check", "cat warning")
    pool.host_becomes("a", "drained")
    result = pool.muster("undrain", "a")

    assert result.returncode == 1
    assert "host a takes no work yet" in result.stderr


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("drain nobody", 1, "no agent named 'nobody' has joined"),
        ("undrain nobody", 1, "no agent named 'nobody' has joined"),
        ("forget nobody", 1, "no agent named 'nobody' has joined"),
        ("drain a --deadline soon", 2, "soon"),
        ("drain a --deadline 1s --when-idle", 2, "either --deadline or --when-idle"),
        ("scale 1", 2, "give --min, --max or both"),
        ("scale 1 --min 3 --max 2", 2, "the minimum size, 3, is above the maximum, 2"),
        ("scale 9 --min 1", 1, "9"),
        ("signal 1 NOPE", 2, "NOPE"),
    ],
)
def test_a_mistaken_command_is_refused_and_changes_nothing(pool, words, status, message):
    pool.agent("a")
    job = pool.submit("--min 1")
    job.running()
    result = pool.muster(*words.split())

    assert result.returncode == status
    assert message in result.stderr.splitlines()[0]
    job.running(world=1, generation=0)
