"""Demand, idle hosts and --autoscale."""

import json

import pytest
from http_support import Site
from pool import until

RECORDS = "cat > told.new && mv told.new told"


def told(pool, **expected):
    def check():
        path = pool.dir / "told"
        last = json.loads(path.read_text()) if path.exists() else {}
        return last if last and expected.items() <= last.items() else None

    return until(check, lambda: f"never told {expected}; the status is {pool.status()}")


def shows(pool, **expected):
    until(lambda: expected.items() <= pool.status().items(), lambda: str(pool.status()))
    return pool.status()


def test_demand_is_what_jobs_lack_beyond_the_free_slots(pool):
    site = Site(pool, "--idle-timeout", "1ms")
    pool.agent("a", slots=3)
    shows(pool, idle_hosts=["a"], slots_wanted=0)

    # Without a command, nothing is about to stop it.
    elastic = pool.submit("--min 1 --max 5")
    elastic.running(world=3)
    shows(pool, idle_hosts=[], slots_wanted=2)
    pool.do("scale", elastic.id, "--max", 1)
    elastic.running(world=1)
    pool.agent("b")
    pool.submit("--min 4")
    pool.submit("--min 2 --require kind=big --gpus-per-rank 4")
    pool.submit("--hosts 3 --require kind=whole")
    status = shows(pool, idle_hosts=[], slots_wanted=6, gpus_wanted=8)
    fields = "labels", "slots_wanted", "gpus_wanted", "hosts_wanted"
    assert [[kind[name] for name in fields] for kind in status["demands"]] == [
        [[], 1, 0, None],
        [["kind=big"], 2, 8, None],
        [["kind=whole"], 3, 0, 3],
    ]
    assert "Jobs lack 6 slots" in pool.do("status")
    assert "\nmuster_slots_wanted 6\n" in site.get("/metrics").text


def test_an_offered_host_gets_no_work_until_its_agent_is_new(pool):
    flags = "--autoscale", RECORDS, "--idle-timeout", "1ms"
    pool.start(*flags)
    pool.agent("a")
    told(pool, idle_hosts=["a"], hosts=["a"], slots_wanted=0)
    job = pool.submit("--min 1")
    told(pool, idle_hosts=["a"], slots_wanted=1)

    pool.coordinator.stop()
    (pool.dir / "told").unlink()
    pool.start(*flags, listen=pool.address)
    told(pool, idle_hosts=["a"], slots_wanted=1)
    assert job.status()["started_at"] is None
    assert "offered back" in pool.host("a")["reason"]

    pool.agents["a"].stop()
    pool.agent("a")
    job.running(world=1)
    told(pool, idle_hosts=[], slots_wanted=0)


def test_undrain_takes_an_offer_back(pool):
    pool.start("--autoscale", RECORDS, "--idle-timeout", "1ms")
    pool.agent("a")
    told(pool, idle_hosts=["a"])
    job = pool.submit("--min 1")
    pool.do("undrain", "a")
    job.running(world=1)


@pytest.mark.parametrize(
    ("trouble", "timeout", "words"),
    [("echo no quota >&2; exit 3", "60s", "no quota"), ("sleep 600", "1s", "1s")],
)
def test_a_command_that_fails_or_hangs_keeps_no_host_from_work(pool, trouble, timeout, words):
    script = f"""if grep -q '"idle_hosts":."a"'; then {trouble}; fi"""
    pool.start("--autoscale", script, "--autoscale-timeout", timeout, "--idle-timeout", "1ms")
    pool.agent("a")
    pool.coordinator.says(f"the --autoscale command .*{words}")
    assert pool.submit("--min 1", "true").wait() == 0
