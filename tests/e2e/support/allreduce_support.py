"""Runs the programs of examples/allreduce, and works out for itself what they must end with."""

import json
import re

from pool import until
from puppets import BUILD

EXAMPLES = BUILD / "examples/allreduce"


def expected_checksum(steps):
    import numpy

    index = numpy.arange(1024)
    weights = numpy.zeros_like(index)
    for step in range(steps):
        noise = (step * 7919 + numpy.arange(48)[:, None] * 104729 + index * 31) % 2001 - 1000
        gradient = (weights - (index * 1000 + noise)).sum(axis=0)
        weights -= numpy.sign(gradient) * (abs(gradient) // (8 * 48))
    return int(weights.sum())


def training(job, world, after=-1):
    """Waits until all the ranks train, in a later generation. Returns it, and the pids by host."""

    def check():
        status = job.running(world)
        line = rf"generation {status['generation']}: rank \d+ of {world} goes on"
        return (
            status["generation"] > after and len(re.findall(line, job.logs())) == world and status
        )

    status = until(check, job.logs)
    return status["generation"], {rank["host"]: rank["pid"] for rank in status["ranks"]}


def finish(job):
    (job.pool.dir / "stop").touch()
    results = json.loads(job.pool.do("wait", job.id, "--json"))["results"]
    steps = results[0]["step"]
    assert results == [{"step": steps, "checksum": expected_checksum(steps)}] * len(results)
    assert "wrong sum" not in job.logs()
    assert "broken rule" not in job.logs()
    starts = re.findall(r"generation (\d+): rank 0 .* from step (\d+)", job.logs())
    resumed_at = [step for _, step in sorted((int(a), int(b)) for a, b in starts)]
    assert resumed_at == sorted(resumed_at)
    assert steps > 0
