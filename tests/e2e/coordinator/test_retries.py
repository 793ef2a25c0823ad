"""When a job is tried again, and when it grows. tests/unit/coordinator has the exact times."""

import pytest
from hosts_support import read_when_written


def test_the_first_retry_is_at_once_and_the_second_waits(pool):
    pool.agent("a")
    job = pool.submit("--min 1 --backoff 1h:2h", "exit 3")

    job.says(r"code 3; that is 2 failures in a row, so the next try is in \S+ \(--backoff\)")
    status = job.status()
    assert (status["state"], status["generation"]) == ("waiting", 1)
    assert status["detail"].startswith("backing off after 2 failures in a row; the next try is in")
    pool.do("cancel", job.id)
    assert job.wait() == 1


@pytest.mark.parametrize("command", ["run --min 1", "torchrun --max-restarts 3 --no-python"])
def test_a_job_outlives_a_short_outage_with_no_flags(pool, command):
    script = """[ -e began ] || date +%s%3N >began
        [ $(($(date +%s%3N) - $(cat began))) -gt 1000 ]"""

    assert pool.muster(*command.split(), "sh", "-c", script).returncode == 0


@pytest.mark.parametrize(
    ("value", "error"),
    [
        ("5s", "'5s' is neither MIN:MAX"),
        ("0:5s", "'0:5s' is neither MIN:MAX"),
        ("1s:soon", "'1s:soon' is neither MIN:MAX"),
        ("", "'' is neither MIN:MAX"),
        ("2m:2s", "a minimum no greater than its maximum"),
    ],
)
def test_a_bad_back_off_is_refused(pool, value, error):
    result = pool.muster("run", "--min", 1, f"--backoff={value}", "true")

    assert result.returncode == 2
    assert error in result.stderr


def test_a_host_is_not_blacklisted_for_reaching_a_bug_first(pool):
    pool.add("ab")
    script = """[ $RANK = 0 ] && exit 3
        [ $MUSTER_GENERATION = 0 ] && exec sleep 600; sleep 0.6; exit 3"""
    job = pool.submit("--min 2 --max-failures 2 --backoff 1ms:1ms", script)

    assert job.wait() == 3
    assert "ranks failed on 2 hosts in all" in job.status()["detail"]
    assert '"blacklisted"' not in pool.do("events", job.id, "--json")


def test_a_host_that_keeps_leaving_is_made_to_wait(pool):
    pool.agent("a")
    job = pool.submit("--min 1 --max 2 --settle 0 --backoff 10m:10m")
    job.running(world=1)
    for name in "bc":
        pool.agent(name)
        job.running(world=2)
        pool.agents[name].stop()
        job.running(world=1)
    pool.agent("d")

    status = job.until(lambda status: "hosts have come and gone" in status["detail"])
    assert (status["world_size"], status["resets"]) == (1, 4)


def test_a_job_that_began_without_gpus_gets_those_that_join(pool):
    pool.agent("cpu")
    script = 'echo "[$CUDA_VISIBLE_DEVICES]" >$MUSTER_HOST; exec sleep 600'
    job = pool.submit("--min 1 --max 2 --settle 0", script)
    job.running(world=1)
    pool.agent("gpu", "--gpus", "0,1", slots=2)

    job.running(world=2)
    assert job.hosts() == ["gpu", "gpu"]
    assert read_when_written(pool.dir / "gpu") == "[0,1]"
