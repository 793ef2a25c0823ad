"""A job that shows whether a recipe of deploy/ lets its ranks save when hosts leave."""

import sys
from pathlib import Path

import psutil
import pytest
from hosts_support import read_json_when_written


def submit_saver(pool):
    """Its ranks are slow to save, so that a kill on the heels of the notice shows."""
    rank = [sys.executable, Path(__file__).with_name("slow_saving_rank.py")]
    return pool.submit("--min 1 --max all --settle 0 --max-failures 0 --grace 60s", rank)


def trains(job, world):
    """Waits until every rank at that size is ready for a notice, and returns the generation."""

    def is_ready(status):
        started = list(job.pool.dir.glob(f"started-{status['generation']}-*"))
        is_running = status["state"] == "running" and not status["detail"].startswith("stopping")
        return is_running and status["world_size"] == len(started) == world

    return job.until(is_ready)["generation"]


def assert_all_saved(job, generation, world):
    for rank in range(world):
        notice = read_json_when_written(job.pool.dir / f"saved-{generation}-{rank}")
        assert notice["generation"] == generation
    assert job.status()["last_failure"] is None
    assert "host_lost" not in job.pool.do("events", "--json")


def require_isolation():
    """For programs that listen on every interface, or call out."""
    for name, addresses in psutil.net_if_addrs().items():
        if name != "lo" and any(address.family != psutil.AF_LINK for address in addresses):
            pytest.skip("this needs the network namespace of scripts/isolated")
