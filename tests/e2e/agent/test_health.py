"""--health-check: before a host's first rank, and after it is blamed."""

import psutil
import pytest
from hosts_support import FAILS_ON_DEMAND, fail_on, publish, read_when_written
from pool import is_alive, until

PASSES = "true"
FAILS = "echo fan 3 has stopped; exit 1"


def checked_agent(pool, name, script, *flags):
    """Its check is the script NAME.check, and each run adds a line to NAME.runs."""
    publish(pool.dir / f"{name}.check", script)
    check = f"echo >> {name}.runs; . ./{name}.check"
    pool.agent(name, "--health-check", check, "--health-interval", "100ms", *flags)


def runs(pool, name):
    return (pool.dir / f"{name}.runs").read_text().count("\n")


def reason_has(pool, name, words):
    until(lambda: words in pool.host(name)["reason"], lambda: str(pool.host(name)))


def test_no_rank_starts_on_a_host_until_its_check_passes(pool):
    checked_agent(pool, "a", PASSES)
    checked_agent(pool, "b", FAILS)
    checked_agent(pool, "c", "echo $$ >> c.pids; exec sleep 600", "--health-timeout", "1s")
    job = pool.submit("--min 1 --max 3 --settle 0", "touch ran-$MUSTER_HOST; exec sleep 600")

    job.running(world=1)
    reason_has(pool, "b", "its health check exited with code 1: fan 3 has stopped")
    reason_has(pool, "c", "its health check took longer than 1s")
    assert [pool.host(name)["state"] for name in "abc"] == ["ready", "unhealthy", "unhealthy"]
    hung = int(read_when_written(pool.dir / "c.pids").split()[0])
    until(lambda: not is_alive(hung))
    assert not (pool.dir / "ran-b").exists()

    publish(pool.dir / "b.check", PASSES)
    job.running(world=2)
    assert job.hosts() == list("ab")
    assert not (pool.dir / "ran-c").exists()


def test_only_the_blamed_host_is_checked_again(pool):
    for name in "ab":
        checked_agent(pool, name, PASSES)
    job = pool.submit("--min 2", FAILS_ON_DEMAND)
    fail_on(job, "b")

    job.running(generation=1)
    assert (runs(pool, "a"), runs(pool, "b")) == (1, 2)


def test_a_failed_check_takes_a_host_out_of_every_job_until_it_passes(pool):
    pool.agent("a")
    checked_agent(pool, "b", PASSES, "--slots", 2)
    job = pool.submit("--min 2", FAILS_ON_DEMAND)
    neighbour = pool.submit("--min 1 --max-failures 0")
    job.running()
    neighbour.running()
    publish(pool.dir / "b.check", FAILS)
    fail_on(job, "b")

    pool.host_becomes("b", "unhealthy")
    neighbour.says("host b is unhealthy: .*fan 3 has stopped")
    until(lambda: pool.host("b")["slots_used"] == 0)
    publish(pool.dir / "b.check", PASSES)
    job.running(world=2)
    assert neighbour.running()["failures"] == 0


@pytest.mark.parametrize("ending", ["exit", "time-out", "agent", "monitor"])
def test_no_descendant_outlives_a_check(pool, ending):
    script = """
    (setsid sh -c 'echo $$ > escaped; exec sleep 600' &)
    echo $PPID > monitor
    until [ -e finish ]; do sleep 0.05; done
    """
    timeout = "2s" if ending == "time-out" else "10m"
    checked_agent(pool, "a", script, "--health-timeout", timeout, "--health-interval", "10m")
    escaped = int(read_when_written(pool.dir / "escaped"))

    if ending == "exit":
        (pool.dir / "finish").touch()
    elif ending == "agent":
        psutil.Process(pool.agents["a"].pid).kill()
    elif ending == "monitor":
        psutil.Process(int(read_when_written(pool.dir / "monitor"))).kill()
    until(lambda: not is_alive(escaped))


def test_a_check_is_not_taken_for_an_orphan_of_a_killed_keeper(pool):
    pool.agent("a", "--preemption-check", "exec sleep 600")
    job = pool.submit("--min 1 --blacklist-after 0")
    job.running()

    psutil.Process(job.pids()[0]).parent().kill()
    job.running(generation=1)
    assert "was killed" not in pool.agents["a"].output()
