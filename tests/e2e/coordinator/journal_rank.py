"""Trains, with a new process group at every step, until a file named "done" appears."""

import itertools
import os
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in itertools.count(1):
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    group = dist.new_group()
    is_done = torch.tensor(int(os.path.exists("done")))
    dist.all_reduce(is_done, group=group)
    dist.barrier()
    dist.destroy_process_group(group)
    if dist.get_rank() == 0:
        print("step", step)
        with open("progress", "a") as file:
            file.write(".")
    if is_done:
        break
    time.sleep(0.02)
dist.destroy_process_group()
