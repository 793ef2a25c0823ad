"""Trains up to a step, from a checkpoint if there is one. It wrote tests/fixtures/checkpoints-*.

Usage: released_checkpoint_rank.py whole|sharded|pickled CHECKPOINT STEPS [trust]
"""

import collections
import dataclasses
import operator
import random
import sys

import muster.torch
import numpy as np
import python_rank
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


@dataclasses.dataclass
class Best:
    step: int


def plain_values():
    return {
        "step": 0,
        "best": Best(0),
        "losses": [],
        "counts": np.zeros(3),
        "marks": {"tensor": torch.zeros(2), "set": set(), "bytes": b"", "scalar": np.float32(0)},
        "generator": torch.Generator().manual_seed(1),
        "chance": random.Random(2),
        "rng": np.random.default_rng(3),
    }


def change_plain_values(state):
    state.step += 1
    state.best = Best(state.step)
    state.losses.append(1 / state.step)
    state.counts += [torch.rand((), generator=state.generator), state.chance.random(), 0]
    state.counts[2] += state.rng.random()
    state.marks["tensor"] += 1
    state.marks["set"].add(state.step)
    state.marks["bytes"] += b"\xff"
    state.marks["scalar"] += np.float32(0.5)


def describe(state, model):
    marks = state.marks
    return {
        "weights": python_rank.weights_of(model),
        "values": [
            [state.step, state.best.step, list(state.losses), state.counts, marks["tensor"]],
            [sorted(marks["set"]), marks["bytes"].hex(), marks["scalar"]],
            [state.sampler.epoch, state.sampler.position],
        ],
    }


@muster.torch.elastic(backend="gloo")
def train(state, steps):
    began_at = state.step
    if hasattr(state, "model"):
        training = {name: getattr(state, name) for name in ("model", "optimizer", "scheduler")}
        training["model"] = DistributedDataParallel(state.model)
    else:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        training = python_rank.make_training("cpu", lambda model: fully_shard(model, mesh=mesh))
        state.shard(**training)
    dataset = python_rank.make_dataset("cpu")
    while state.step < steps:
        batch = next(iter(state.sampler.loader(dataset)))
        python_rank.take_step(batch, dist.get_world_size(), **training)
        state.sampler.advance()
        change_plain_values(state)
        state.commit()
    return {"began_at": began_at, **describe(state, training["model"])}


def main(kind, checkpoint, steps, trust=None):
    items = {"sampler": python_rank.make_sampler(), **plain_values()}
    if kind != "sharded":
        items |= python_rank.make_training("cpu")
    if kind == "pickled":
        items |= {"key": operator.neg, "recent": collections.deque([1, 2], maxlen=2)}
    if trust:
        items["trust_checkpoint"] = True
    train(muster.torch.State(checkpoint=checkpoint, **items), int(steps))


if __name__ == "__main__":
    main(*sys.argv[1:])
