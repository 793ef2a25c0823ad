"""A rank that trains one model in each of the ways to shard: FSDP2, HSDP, a DTensor and ZeRO.

Usage: shards_rank.py noisy|plain [CHECKPOINT_EVERY]

It commits no step beyond the number in the file `limit`, ends at the number in the file `end`, and
notes its steps in `steps`. Then it trains as far once more, undisturbed, and returns both results.
A noisy model has state that is each rank's own. A plain one is trained again with no sharding.
"""

import os
import sys
import time
import weakref
from pathlib import Path

import muster.torch
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Shard, distribute_tensor

BATCH, WIDTH = 24, 101  # A square layer is then too large for each rank to keep its own copy.
IS_NOISY = sys.argv[1] == "noisy"
DEVICE = muster.torch.device()
sharded_parameters = weakref.WeakValueDictionary()


def layers():
    noise = [nn.BatchNorm1d(WIDTH), nn.Dropout(0.2)] if IS_NOISY else []
    square = nn.Linear(WIDTH, WIDTH)
    return nn.Sequential(nn.Linear(4, WIDTH), *noise, nn.Tanh(), square, nn.Linear(WIDTH, 1))


class Training:
    def __init__(self, is_sharded):
        self.rank, self.world = (dist.get_rank(), dist.get_world_size()) if is_sharded else (0, 1)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = nn.ModuleDict({"fsdp": layers(), "hsdp": layers(), "zero": layers()})
            model.split = nn.Parameter(torch.randn(4, 12))
            model.unused = nn.Parameter(torch.ones(3))
        self.model = model.to(DEVICE, torch.double)
        if is_sharded:
            mesh = init_device_mesh(DEVICE.type, (self.world,))
            copies = 1 if self.world % 2 else 2
            grid = init_device_mesh(
                DEVICE.type, (copies, self.world // copies), mesh_dim_names=("copy", "shard")
            )
            fully_shard(model.fsdp, mesh=mesh)
            fully_shard(model.hsdp, mesh=grid)
            model.split = nn.Parameter(distribute_tensor(model.split.detach(), mesh, [Shard(1)]))
            zero = ZeroRedundancyOptimizer(model.zero.parameters(), torch.optim.Adam, lr=1e-3)
        else:
            zero = torch.optim.Adam(model.zero.parameters(), lr=1e-3)
        self.optimizers = [
            torch.optim.AdamW([*model.fsdp.parameters(), model.unused], lr=1e-3, foreach=False),
            torch.optim.SGD(model.hsdp.parameters(), lr=1e-3, momentum=0.9),
            torch.optim.SGD([model.split], lr=1e-2),
            zero,
        ]
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizers[0], 0.99)

    def take_step(self, number):
        model, generator = self.model, torch.Generator().manual_seed(number)
        inputs = torch.randn(BATCH, 4, generator=generator).to(DEVICE, torch.double)
        share = inputs.chunk(self.world)[self.rank]
        model.zero_grad()
        for part in model.values():
            (part(share) - share.sum(1, keepdim=True).sin()).square().mean().backward()
        (inputs @ whole(model.split) - 1).square().mean().backward()
        for parameter in model.zero.parameters() if self.world > 1 else ():
            dist.all_reduce(parameter.grad.div_(self.world))
        for optimizer in self.optimizers:
            optimizer.step()
        self.scheduler.step()

    def weights(self):
        return torch.cat([whole(each).flatten() for each in self.model.state_dict().values()])


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def number_in(name):
    """As rank 0 sees it."""
    text = Path(name).read_text() if Path(name).exists() else "1e9"
    number = torch.tensor([float(text)], device=DEVICE)
    dist.broadcast(number, 0)
    return int(number)


def seed():
    torch.manual_seed(100 + int(os.environ["RANK"]))


@muster.torch.elastic
def train(state):
    assert not sharded_parameters, "the last generation's model still takes up memory"
    training = Training(is_sharded=True)
    sharded_parameters.update(training.model.named_parameters())
    state.shard(training.model, training.optimizers, scheduler=training.scheduler)
    if state.step == 0:
        # Before any optimizer has state.
        state.commit()
    while state.step < number_in("end"):
        training.take_step(state.step)
        state.step += 1
        state.samples += BATCH // training.world
        if training.rank == 0:
            with open("steps", "a") as steps:
                print(os.environ["MUSTER_GENERATION"], training.world, state.step, file=steps)
        time.sleep(0.05)
        while state.step > number_in("limit"):
            Path(f"held-{state.step}").touch()
            time.sleep(0.05)
        state.commit()

    seed()
    undisturbed = Training(is_sharded=IS_NOISY)
    for number in range(state.step):
        undisturbed.take_step(number)
    difference = (training.weights() - undisturbed.weights()).abs().max().item()
    return {"steps": state.step, "samples": state.samples, "difference": difference}


if __name__ == "__main__":
    torch.set_num_threads(1)
    # PyTorch 2.6's stream for the CPU lacks two methods that FSDP calls. Later they do nothing.
    for method in "record_event", "wait_event":
        if not hasattr(torch.cpu.Stream, method):
            setattr(torch.cpu.Stream, method, lambda *_: torch.cpu.Event())
    seed()
    samples, every = muster.torch.PerRank(0, merge=sum), int([*sys.argv, 10**6][2])
    train(
        muster.torch.State(step=0, samples=samples, checkpoint="state.pt", checkpoint_every=every)
    )
