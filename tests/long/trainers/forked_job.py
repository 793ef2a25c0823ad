"""Jobs without a cluster: ranks are forked, which spares their imports, and signal themselves."""

import itertools
import json
import multiprocessing
import os
import random
import signal
import socket
import sys
import traceback
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

FAILED = 9


@dataclass
class Start:
    """One generation. It gets a notice during a step, fails during one, or runs to the end."""

    size: int
    notice: int | None = None
    failure: int | None = None
    has_callback: bool = True

    def reach(self, step):
        if step == self.notice:
            self.give_notice()
        if step == self.failure:
            os._exit(FAILED)

    def give_notice(self):
        Path(os.environ["MUSTER_NOTICE_FILE"]).touch()
        os.kill(os.getpid(), signal.SIGTERM)


def note(kind, **row):
    row.update(kind=kind, rank=int(os.environ["RANK"]), start=int(os.environ["MUSTER_GENERATION"]))
    with open("rows", "a") as rows:
        rows.write(json.dumps(row) + "\n")


def loss_of(weights, samples, **more):
    """Each sample has a weight of its own. The batch is noted when its gradient is known."""
    draws = [torch.rand(()).item(), random.random(), np.random.rand()]
    values = weights[samples.long()]
    values.register_hook(
        lambda gradient: note(
            "batch", samples=samples.tolist(), draws=draws, counts=bool(gradient.any()), **more
        )
    )
    return (values * (1 + draws[0])).mean()


class Stream(torch.utils.data.IterableDataset):
    """`order` gives a list of samples each time, of which each worker takes its part."""

    def __init__(self, order):
        self.order = order

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        return iter(self.order()[worker.id :: worker.num_workers] if worker else self.order())


class SizedStream(Stream):
    def __len__(self):
        return len(self.order())


def shuffled(samples=64):
    return random.sample(range(samples), samples)


def own_part():
    return range(int(os.environ["RANK"]), 64, int(os.environ["WORLD_SIZE"]))


def _be_rank(script, start, options, folder, env):
    os.chdir(folder)
    os.environ.update(env)
    with open("output", "a", buffering=1) as sys.stdout:
        sys.stderr = sys.stdout
        torch.set_num_threads(1)
        # As in a new process.
        for seed in (random.seed, np.random.seed, torch.seed):
            seed()
        try:
            script(start, **options)
        except Exception:
            traceback.print_exc()
            os._exit(1)
        note("end")


class Job:
    def __init__(self, folder, script, starts=(), **options):
        self.folder, self._script, self._options, self._starts = folder, script, options, 0
        folder.mkdir(exist_ok=True)
        for start in starts:
            self.run(start)

    def run(self, start, **options):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        ranks = []
        for rank in range(start.size):
            env = {
                **dict.fromkeys(("RANK", "LOCAL_RANK"), rank),
                **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), start.size),
                "GROUP_RANK": 0,
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": port,
                "TORCHELASTIC_RUN_ID": "forked",
                "GLOO_SOCKET_IFNAME": "lo",
                "CUDA_VISIBLE_DEVICES": "",
                "MUSTER_GENERATION": self._starts,
                "MUSTER_NOTICE_FILE": self.folder / f"notice-{self._starts}",
            }
            env = {name: str(value) for name, value in env.items()}
            arguments = (self._script, start, self._options | options, self.folder, env)
            ranks.append(
                multiprocessing.get_context("fork").Process(target=_be_rank, args=arguments)
            )
            ranks[-1].start()
        try:
            for rank in ranks:
                rank.join(120)
                assert rank.exitcode in ((FAILED, 1) if start.failure else (0,)), self.output
        finally:
            for rank in ranks:
                rank.kill()
        ends = [row for row in self.rows("end") if row["start"] == self._starts]
        assert len(ends) == (0 if start.notice or start.failure else start.size), self.output
        self._starts += 1

    @property
    def output(self):
        return (self.folder / "output").read_text()

    @property
    def warnings(self):
        return [line for line in self.output.splitlines() if line.startswith("muster: ")]

    def rows(self, kind):
        path = self.folder / "rows"
        rows = map(json.loads, path.read_text().splitlines() if path.exists() else ())
        return [row for row in rows if row["kind"] == kind]

    @property
    def batches(self):
        """By step and rank, without those that a failure undid."""
        kept = []
        for _, group in itertools.groupby(self.rows("batch"), lambda row: row["start"]):
            rows = list(group)
            first = min(row["step"] for row in rows)
            kept = [row for row in kept if row["step"] < first] + rows
        return sorted(kept, key=lambda row: (row["step"], row["rank"]))

    @property
    def history(self):
        """All that two equal runs have in common."""
        return [{**row, "start": None} for row in self.batches], self.rows("weights")[-1]["values"]

    @property
    def rates(self):
        return list({row["step"]: row["rate"] for row in self.batches}.values())

    def uses(self, epoch):
        rows = [row for row in self.batches if row["epoch"] == epoch and row["counts"]]
        return Counter(sample for row in rows for sample in row["samples"])

    def assert_each_sample_once(self, samples, epochs):
        assert {row["epoch"] for row in self.batches} == set(range(epochs))
        for epoch in range(epochs):
            assert self.uses(epoch) == Counter(range(samples)), f"epoch {epoch}"
        # Only a failure undoes a step.
        steps = sorted({row["step"] for row in self.batches})
        assert steps == list(range(1, len(steps) + 1))
