"""A DDP or FSDP2 job that knows nothing of muster, for bench/stalls. Its steps mostly sleep, as a
GPU's do. It begins once there is a file `fault`. While that names it, a rank is slower or
gets stuck."""

import argparse
import ctypes
import itertools
import json
import os
import random
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

SHARES = {"loading": 0.1, "forward": 0.3, "backward": 0.6}
SLOWNESS = 1.2
SAVE_EVERY, SAVE_SECONDS = 20, 0.5
EVALUATE_EVERY, EVALUATE_SECONDS = 150, (5, 40)


def get_stuck(holds_gil: bool) -> None:
    """Until the benchmark writes to the pipe."""
    pipe = os.open("release", os.O_RDWR)
    library = ctypes.PyDLL(None) if holds_gil else ctypes.CDLL(None)
    if library.read(pipe, ctypes.create_string_buffer(1), 1) != 1:
        raise RuntimeError("the call was cut short")
    os.close(pipe)


class Work:
    def __init__(self, step_seconds: float, unevenness: float) -> None:
        self.step_seconds, self.unevenness = step_seconds, unevenness
        self.chance = random.Random(dist.get_rank())
        self.seconds = self.step_seconds
        self.fault: dict[str, Any] = {}

    def begin_step(self) -> None:
        fault = json.loads(Path("fault").read_text())
        self.fault = fault if fault.get("rank") == dist.get_rank() else {}
        self.seconds = self.step_seconds * (1 + self.unevenness * self.chance.uniform(-1, 1))
        if self.fault.get("kind") == "slow":
            self.seconds *= SLOWNESS

    def do(self, phase: str) -> None:
        time.sleep(self.seconds * SHARES[phase])
        if self.fault.get("kind") == "stuck" and self.fault["phase"] == phase:
            get_stuck(self.fault["holds_gil"])


class Model(torch.nn.Module):
    def __init__(self, work: Work) -> None:
        super().__init__()
        self.work = work
        self.first, self.second = torch.nn.Linear(32, 32), torch.nn.Linear(32, 8)

    def forward(self, batch: torch.Tensor) -> Any:
        hidden = self.first(batch).relu()
        self.work.do("forward")
        hidden.register_hook(lambda gradient: self.work.do("backward"))
        return self.second(hidden)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wrapper", choices=["ddp", "fsdp2"])
    parser.add_argument("step_seconds", type=float)
    parser.add_argument("--unevenness", type=float, required=True, help="of batches, from 0 to 1")
    parser.add_argument("--chores", action="store_true", help="rank 0 saves and evaluates")
    arguments = parser.parse_args()
    # These hosts share a machine, which OpenMP's idle threads would fill by spinning.
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    work = Work(arguments.step_seconds, arguments.unevenness)
    plain = Model(work)
    model: torch.nn.Module = plain
    if arguments.wrapper == "ddp":
        model = DistributedDataParallel(plain)
    else:
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        fully_shard(plain.first, mesh=mesh)
        fully_shard(plain, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    dist.barrier()
    Path("steps").touch()
    while not Path("fault").exists():
        time.sleep(0.1)
    for step in itertools.count(1):
        work.begin_step()
        work.do("loading")
        optimizer.zero_grad()
        model(torch.randn(16, 32)).square().mean().backward()
        optimizer.step()
        if dist.get_rank() > 0:
            continue
        os.truncate("steps", step)
        if arguments.chores and step % SAVE_EVERY == 0:
            torch.save(step, "checkpoint.pt")
            time.sleep(SAVE_SECONDS)
        if arguments.chores and step % EVALUATE_EVERY == 0:
            time.sleep(work.chance.uniform(*EVALUATE_SECONDS))


if __name__ == "__main__":
    main()
