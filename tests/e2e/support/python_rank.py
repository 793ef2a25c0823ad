"""A rank that trains until a file named `stop` appears, and has whatever fault a test orders.

An order is a file named `order-PID`. The rank notes what happens to it in `notes-PID`.
"""

import ctypes
import json
import os
import signal
import sys
import time
from pathlib import Path

import muster
import muster.torch
import psutil
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import TensorDataset

SAMPLES = 101
GLOBAL_BATCH = 20  # The last of an epoch is one sample, so that most shares of it are empty.
NCCL_START = "eager_connect_single_device"
kept_wrappers = []


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
        # Each sample adds one to its entry, by way of the same gradients as the other weights.
        self.uses = nn.Parameter(torch.zeros(SAMPLES))

    def forward(self, indices, inputs, targets):
        error = (self.layers(inputs) - targets).square().sum() / GLOBAL_BATCH
        return error - self.uses[indices].sum()


def make_dataset(device):
    inputs = torch.randn(SAMPLES, 4, generator=torch.Generator().manual_seed(0)).double()
    columns = torch.arange(SAMPLES), inputs, inputs.sum(1, keepdim=True).sin()
    return TensorDataset(*(column.to(device) for column in columns))


def make_training(device, shard=lambda model: model):
    torch.manual_seed(0)
    model = shard(Model().to(device, torch.double))
    groups = [
        {"params": model.layers.parameters()},
        {"params": [model.uses], "lr": 1, "momentum": 0},
    ]
    optimizer = torch.optim.SGD(groups, lr=0.01, momentum=0.9)
    rates = [lambda step: 1 / (1 + step / 50), lambda step: 1]
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, rates)
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def make_sampler():
    return muster.torch.ElasticSampler(SAMPLES, global_batch_size=GLOBAL_BATCH)


def take_step(batch, world, model, optimizer, scheduler):
    optimizer.zero_grad()
    (model(*batch) * world).backward()
    optimizer.step()
    scheduler.step()


def weights_of(model):
    whole = [getattr(p, "full_tensor", p.detach)() for p in model.parameters()]
    return torch.cat([tensor.flatten() for tensor in whole]).tolist()


def undisturbed_weights(epochs):
    training, sampler, dataset = make_training("cpu"), make_sampler(), make_dataset("cpu")
    while sampler.epoch < epochs:
        for batch in sampler.loader(dataset):
            take_step(batch, 1, **training)
            sampler.advance()
    return weights_of(training["model"])


def note(kind, **facts):
    with open(f"notes-{os.getpid()}", "a") as file:
        print(json.dumps({"kind": kind, **facts}), file=file)


def is_ordered(fault):
    order = Path(f"order-{os.getpid()}")
    if order.exists() and order.read_text() == fault:
        order.unlink()
        return True
    return False


def spin_holding_the_gil():
    sum(range(10**15))


def obey(state):
    if is_ordered("die"):
        note("dying", step=state.step)
        os.kill(os.getpid(), signal.SIGKILL)
    if is_ordered("freeze"):
        os.kill(os.getpid(), signal.SIGSTOP)
    if is_ordered("spin"):
        spin_holding_the_gil()
    if is_ordered("sleep"):
        time.sleep(600)
    if is_ordered("segfault"):
        ctypes.string_at(0)
    if is_ordered("raise"):
        raise ValueError("a bad batch")
    if is_ordered("index past the end"):
        torch.ones(1, device="cuda")[torch.tensor([7], device="cuda")].item()


def die_if_ordered(fault, owner, name):
    original = getattr(owner, name)

    def wrapper(*args, **kwargs):
        if is_ordered(fault):
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


def first_finalizer(view):
    note("first", generation=view.generation, rank=view.rank, cause=view.cause)
    if is_ordered("hang in finalize"):
        time.sleep(600)


def second_finalizer(view):
    note("second", generation=view.generation)


def is_healthy(view):
    note("check", generation=view.generation)
    return not is_ordered("fail the check")


def note_progress(state):
    process = psutil.Process()
    note(
        "stepping",
        generation=int(os.environ["MUSTER_GENERATION"]),
        world=dist.get_world_size(),
        step=state.step,
        descriptors=process.num_fds(),
        threads=process.num_threads(),
        memory=process.memory_info().rss,
        gpu_tensors=torch.cuda.memory_allocated(),
    )


def is_time_to_stop():
    votes = torch.tensor([int(Path("stop").exists())], device=muster.torch.device())
    dist.all_reduce(votes)
    return bool(votes)


def loop(state, dataset, training):
    first = state.step
    note("entered", generation=int(os.environ["MUSTER_GENERATION"]), step=first)
    # Peers of a hung rank wait in here, which the default group's sockets would not release.
    subgroup = dist.new_group()
    while state.sampler.position or not is_time_to_stop():
        for batch in state.sampler.loader(dataset):
            time.sleep(0.02)
            obey(state)
            dist.barrier(subgroup if state.step % 2 else None)
            take_step(batch, dist.get_world_size(), **training)
            state.sampler.advance()
            state.step += 1
            state.commit()
            if state.step == first + 3:
                note_progress(state)
    return {"epochs": state.sampler.epoch, "weights": weights_of(training["model"])}


elastic = muster.torch.elastic(
    finalize=[first_finalizer, second_finalizer],
    finalize_timeout=5,
    health_check=is_healthy,
)


@elastic
def train_replicated(state, dataset):
    # As a logger or a closure might.
    kept_wrappers[:] = [*kept_wrappers[-1:], DistributedDataParallel(state.model)]
    training = {"optimizer": state.optimizer, "scheduler": state.scheduler}
    try:
        return loop(state, dataset, {"model": kept_wrappers[-1], **training})
    finally:
        note("left", step=state.step)


def main(mode="copy", checkpoint=None):
    torch.set_num_threads(1)
    die_if_ordered("die while connecting", dist, "init_process_group")
    die_if_ordered("die while syncing", muster.torch._state_manager.StateManager, "sync")
    die_if_ordered("die as NCCL starts", torch._C._distributed_c10d.Backend, NCCL_START)
    device = muster.torch.device()
    common = {"sampler": make_sampler(), "step": 0, "checkpoint": checkpoint, "checkpoint_every": 5}
    state = muster.torch.State(**make_training(device), **common, copy=mode == "copy")
    train_replicated(state, make_dataset(device))


if __name__ == "__main__":
    main(*sys.argv[1:])
