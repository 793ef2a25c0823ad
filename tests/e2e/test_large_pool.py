"""Many real agents at once, and a coordinator that is short of descriptors."""

import re
import subprocess

import pytest
from pool import until


def join(pool, count):
    return [pool.spawn("agent", "--name", f"h{i}", "--slots", 1) for i in range(count)]


def wait_for_hosts(pool, count):
    until(lambda: pool.coordinator.output().count(" joined from ") >= count)


def bytes_sent(pool):
    """By the coordinator, on the connections that it has now."""
    port = pool.address.rsplit(":", 1)[1]
    table = subprocess.check_output(["ss", "-tiH", f"sport = :{port}"], text=True)
    return sum(map(int, re.findall(r"bytes_(?:sent|acked):(\d+)", table)))


def bytes_to_run_on(pool, size):
    before = bytes_sent(pool)
    output = pool.do("run", "--min", size, "--", "sh", "-c", "echo $RANK of $WORLD_SIZE")
    assert sorted(map(int, re.findall(rf"\] (\d+) of {size}$", output, re.M))) == list(range(size))
    return bytes_sent(pool) - before


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_thousand_agents(pool):
    # In a session of its own it gets its own share of the CPU, as it would on a head node.
    pool.start("--host-timeout", "1h", prefix=["setsid"])
    agents = join(pool, 1000)
    wait_for_hosts(pool, 1000)

    few, all_of_them = bytes_to_run_on(pool, 100), bytes_to_run_on(pool, 1000)
    assert 0 < all_of_them < 15 * few
    for agent in agents:
        agent.popen.terminate()
    assert {agent.wait() for agent in agents} == {0}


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
    pool.coordinator.says(r"all 64 descriptors are in use; raise the limit \(ulimit -n")
    (pool.dir / "go").touch()

    assert run.wait() == 0
    assert "] result\n" in run.output()
    for agent in agents[:40]:
        agent.kill()
    assert pool.submit("--min 30", "true").wait() == 0
