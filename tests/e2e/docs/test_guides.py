"""The commands of the guides. That of Hugging Face and FSDP is in tests/long/trainers/."""

import re

import pytest
from guide_support import following
from pool import Job


def test_running_a_pool(pool):
    with following(pool, "pool") as reader:
        reader.starts_pool()
        assert "0 problems" in reader.goes_on()

        assert "hello" in reader.goes_on()
        job = Job(pool, "hello")
        job.says("rank 1 of 2")

        reader.goes_on()
        job.says("rank 0 of 1")
        job.says("2 -> 1 rank ")
        assert "2 -> 1 rank " in reader.goes_on()
        before = job.running(world=2)["generation"]

        assert re.search(r"removed . abruptly(?s:.*)returned", reader.goes_on())
        job.until(lambda status: status["generation"] > before)
        assert job.running(world=2)["failures"] == 0
        reader.goes_on()


def test_finding_out_what_went_wrong(pool):
    with following(pool, "troubleshooting", on_pool=True) as reader:
        assert "ValueError: the loss is not finite" in reader.goes_on()
        assert re.search(r"\[. rank 1\] ValueError", reader.goes_on())

        reader.goes_on()
        job = Job(pool, "stuck")
        job.says("] reading")
        job.says("] waiting")
        stacks = reader.goes_on()
        assert "in read_batch" in stacks and "in wait_for_peers" in stacks

        assert "WAIT" in reader.goes_on()


@pytest.mark.torch
@pytest.mark.long
@pytest.mark.timeout(900)
def test_from_torchrun_to_a_job_that_survives_faults(pool):
    with following(pool, "torchrun", patience=300) as reader:
        assert "step 200 world 2" in reader.goes_on()

        reader.goes_on()
        saved = int(reader.sees(r"step (\d+) world 2")[1])
        reader.goes_on()
        assert int(reader.sees(r"step (\d+) world 1")[1]) > saved
        assert re.search(r"Last failure +host \S+ was lost", reader.goes_on())

        reader.goes_on()
        first = int(reader.sees(r"world 2 from step (\d+)")[1])
        pool.env["MUSTER_COORDINATOR"] = reader.endpoint
        Job(pool, "second").until(lambda status: (status["step"] or 0) > first + 5)
        reader.goes_on()
        assert int(reader.sees(r"world 1 from step (\d+)")[1]) >= first + 4
        reader.goes_on()
