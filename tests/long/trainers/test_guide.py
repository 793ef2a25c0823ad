"""The commands of docs/guides/huggingface-fsdp.md."""

import pytest
from guide_support import following
from pool import Job
from test_trainers import PATIENCE, steps_of, trains

pytestmark = [pytest.mark.torch, pytest.mark.timeout(1800)]


def test_a_hugging_face_or_fsdp_job(pool):
    with following(pool, "huggingface-fsdp", on_pool=True, patience=PATIENCE) as reader:
        reader.goes_on()
        job = Job(pool, "tune")
        trains(job, world=2, count=2)
        reader.goes_on()
        trains(job, world=1, count=2)
        steps = [step for step, _ in steps_of(reader.goes_on())]
        assert steps == list(range(1, len(steps) + 1))
        job.wait()

        reader.goes_on()
        job = Job(pool, "sharded")
        trains(job, world=2, count=1)
        job.until(lambda status: (status["memory_checkpoint"] or {}).get("safe_step"))
        reader.goes_on()
        trains(job, world=1, count=1)
        reader.goes_on()
        events = pool.do("events", "sharded", "--json")
        assert '"restored"' in events and '"disk_used"' not in events
        reader.goes_on()
        assert not (pool.dir / "tuned").exists()
