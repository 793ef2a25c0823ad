"""--topology, on real agents."""

import re

import pytest


def test_a_job_is_packed_ordered_and_refilled_by_rack(pool):
    for name, rack in "a2", "b1", "c3", "d2", "e1", "f1":
        pool.agent(name, "--label", f"rack={rack}")
    job = pool.submit("--min 4 --topology rack")
    job.running()
    assert job.hosts() == ["b", "e", "f", "c"]
    job.says(r"started 4 ranks on b, e, f, c \(rack=1, rack=3\)$")
    assert re.search("Placed in +rack=1, rack=3\n", pool.do("status", job.id))

    pool.agent("g", "--label", "rack=1")
    pool.coordinator.stop()
    pool.start(listen=pool.address)
    for name in "adg":
        pool.host_becomes(name, "ready")
    pool.agents["e"].kill()
    job.running(generation=1)
    assert job.hosts() == ["b", "g", "f", "c"]


@pytest.mark.parametrize(
    "flags",
    [
        "--topology rack=1",
        "--topology zone,,rack",
        "--topology rack,rack",
        "--topology rack --topology rack",
        "--topology a,b,c,d,e",
        "--bind core",
    ],
)
def test_wrong_values_are_refused(pool, flags):
    result = pool.muster("submit", "--min", 1, *flags.split(), "true")
    assert result.returncode == 2
    assert flags.split()[0] in result.stderr
