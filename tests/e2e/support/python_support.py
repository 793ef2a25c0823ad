"""Starts python_rank.py as a job, orders its faults, and checks what it learnt."""

import json
import sys
from pathlib import Path

import pytest
from pool import until

RANK = Path(__file__).with_name("python_rank.py")
# Faults are these tests' business, so none may end the job or bar a host.
FORGIVING = "--max-failures 1000 --blacklist-after 0 --settle 0 --backoff 0"
# Most of these jobs end before a rank that was held ready for them could be used.
COLD = "--preload none"


class Training:
    def __init__(self, pool, flags, *arguments, start=COLD):
        self.pool = pool
        self.job = pool.submit(f"{FORGIVING} {start} {flags}", [sys.executable, RANK, *arguments])

    def notes(self, pid, kind=None):
        path = self.pool.dir / f"notes-{pid}"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [note for note in map(json.loads, lines) if kind in (None, note["kind"])]

    def order(self, pid, fault):
        (self.pool.dir / f"order-{pid}").write_text(fault)

    def steady(self, world, after=-1):
        """Waits until that many ranks step in a generation later than `after`."""

        def is_steady(status):
            return (
                status["state"] == "running"
                and status["generation"] > after
                and len(status["ranks"]) == world
                and all(
                    note and note[-1]["generation"] == status["generation"]
                    for note in (self.notes(rank["pid"], "stepping") for rank in status["ranks"])
                )
            )

        try:
            return self.job.until(is_steady)
        except (TimeoutError, AssertionError):
            print(self.job.logs())
            raise

    def stepped_at(self, pid, world, after):
        return until(
            lambda: any(
                note["world"] == world and note["generation"] > after
                for note in self.notes(pid, "stepping")
            ),
            self.job.logs,
        )

    def finish(self):
        """Checks every rank's weights against a run in one process that nothing disturbed."""
        import python_rank

        (self.pool.dir / "stop").touch()
        waited = self.pool.muster("wait", self.job.id, "--json")
        assert waited.returncode == 0, self.job.logs()
        results = json.loads(waited.stdout)["results"]
        epochs = results[0]["epochs"]
        assert epochs > 0
        expected = python_rank.undisturbed_weights(epochs)
        for result in results:
            uses = result["weights"][: python_rank.SAMPLES]
            assert uses == pytest.approx([epochs] * python_rank.SAMPLES, abs=1e-6)
            assert result["weights"] == pytest.approx(expected, abs=1e-8)


def pids_of(status):
    return [rank["pid"] for rank in status["ranks"]]
