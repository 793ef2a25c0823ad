"""How many ranks a host takes, and which hosts a job may use."""

import os

from hosts_support import slots_by_host

FILL = "--min 1 --max all --settle 0"


def test_slots_follow_the_cpu_affinity(pool):
    cpu = min(os.sched_getaffinity(0))
    pool.agent("a", slots=None, prefix=["taskset", "--cpu-list", str(cpu)])

    assert slots_by_host(pool) == {"a": 1}


def test_cpus_per_rank_divides_hosts_of_different_sizes(pool):
    for name, cpus in ("a", 5), ("b", 2), ("c", 1):
        pool.agent(name, slots=cpus)
    job = pool.submit("--min 3 --cpus-per-rank 2", "echo threads=$OMP_NUM_THREADS; exec sleep 600")

    job.running()
    assert job.hosts() == list("aab")
    job.says("threads=2$")
    leftovers = pool.submit(FILL)
    leftovers.running(world=2)
    assert leftovers.hosts() == list("ac")
    too_large = pool.submit("--min 4 --cpus-per-rank 2")
    too_large.until(lambda status: "c has too few CPUs for --cpus-per-rank" in status["detail"])


def test_require_takes_only_hosts_with_every_label(pool):
    pool.agent("a", "--label", "zone=east")
    pool.agent("b", "--label", "zone=east", "--label", "disk=ssd")
    pool.agent("c", "--label", "zone=west", "--label", "disk=ssd")
    job = pool.submit("--min 2 --require zone=east --require disk=ssd")
    job.until(lambda status: "has 1 (b), lacks 1; a lacks" in status["detail"])

    pool.agent("d", "--label", "disk=ssd", "--label", "zone=east")
    job.running()
    assert job.hosts() == list("bd")


def test_same_keeps_a_job_in_one_zone_and_moves_it_whole(pool):
    pool.add("a", "--label", "zone=west")
    pool.add("bc", "--label", "zone=east")
    pool.add("x")
    job = pool.submit("--min 2 --max all --settle 0 --same zone")
    job.running(world=2)
    assert job.hosts() == list("bc")

    pool.do("drain", "c")
    status = job.until(lambda status: status["state"] == "waiting")
    assert "split by --same" in status["detail"]
    pool.add("d", "--label", "zone=west")
    job.running(world=2)
    assert job.hosts() == list("ad")


def test_a_label_without_a_value_is_refused(pool):
    result = pool.muster("agent", "--label", "ssd")

    assert result.returncode == 2
    assert "--label" in result.stderr and "ssd" in result.stderr
