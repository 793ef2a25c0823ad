"""Trains with DDP until a file named `done` appears. Each rank notes its start in `starts`."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

with open("starts", "a") as starts:
    print(os.environ["MUSTER_GENERATION"], os.environ["RANK"], file=starts)
dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
is_done, step = torch.zeros(1), 0
while not is_done.item():
    time.sleep(0.2)
    model.zero_grad()
    # The gradient is the mean of the ranks' inputs, so it shows that each has taken part.
    model(torch.tensor([[dist.get_rank() + 1.0]])).sum().backward()
    assert model.module.weight.grad.item() == (dist.get_world_size() + 1) / 2
    print("step", step := step + 1, flush=True)
    is_done[0] = Path("done").exists()
    dist.all_reduce(is_done)
dist.destroy_process_group()
