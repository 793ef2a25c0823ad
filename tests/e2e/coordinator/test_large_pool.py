"""Many agents at once, and a coordinator that is short of descriptors."""

import sys

from pool import ROOT, until

sys.path.insert(0, str(ROOT / "bench"))
from scale_pool import SLOTS, loaded_pool


def join(pool, count):
    return [pool.spawn("agent", "--name", f"h{i}", "--slots", 1) for i in range(count)]


def wait_for_hosts(pool, count):
    until(lambda: pool.coordinator.output().count(" joined from ") >= count)


def test_light_agents_through_every_event():
    """Each event checks that the agents' ranks are unique, gap-free and of the right number."""
    with loaded_pool(20) as pool:
        pool.submit()
        pool.join(starts_job=True)
        pool.fail_rank()
        assert (pool.generation, pool.hosts_lost()) == (1, 0)

        pool.lose_hosts(2)
        pool.queue(30)
        pool.restart()
        pool.fail_rank()
        assert (pool.generation, pool.hosts_lost()) == (3, 2)
        first, *queued = pool.cluster.status()["jobs"]
        assert first["world_size"] == 18 * SLOTS
        assert [job["state"] for job in queued] == ["waiting"] * 30


def costs_of_joining_and_a_reset(hosts):
    with loaded_pool(hosts, "--host-timeout", "1h") as pool:
        pool.submit()
        costs = pool.join(starts_job=True), pool.fail_rank()
        generations = pool.cluster.job("1")["generations"]
        assert [len(generation["ranks"]) for generation in generations] == [hosts * SLOTS] * 2
        return costs


def test_joining_and_a_reset_cost_each_of_a_thousand_hosts_the_same():
    (few_join, few), (many_join, many) = map(costs_of_joining_and_a_reset, (100, 1000))

    assert 0 < many_join.messages < 12 * few_join.messages
    assert 0 < many.messages <= 10 * few.messages
    assert many.bytes < 11 * few.bytes


def test_a_low_soft_limit_is_raised(pool):
    pool.start(prefix=["prlimit", "--nofile=64:1024"])
    join(pool, 70)
    wait_for_hosts(pool, 70)

    assert pool.submit("--min 70", "true").wait() == 0


def test_a_low_hard_limit_is_named_and_harms_no_job(pool):
    pool.start(prefix=["prlimit", "--nofile=64:64"])
    pool.agent("a")
    script = "echo up; until [ -e go ]; do sleep 0.05; done; echo result"
    run = pool.spawn("run", "--min", 1, "--", "sh", "-c", script)
    run.says(r"\] up")
    agents = join(pool, 70)
    pool.coordinator.says(r"raise its limit of 64 descriptors \(ulimit -n")
    (pool.dir / "go").touch()

    assert run.wait() == 0
    assert "] result\n" in run.output()
    for agent in agents[:40]:
        agent.kill()
    assert pool.submit("--min 30", "true").wait() == 0
