"""A tiny DDP job that notes each step in the file it is given, as launchers.Mark reads them."""

import os
import sys
import time
import uuid

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

STEP_SECONDS = 0.01
STEPS = 30_000


def main() -> None:
    dist.init_process_group("gloo")
    model = DistributedDataParallel(torch.nn.Linear(32, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    who = f"{dist.get_rank()} {dist.get_world_size()} {os.getpid()} {uuid.uuid4().hex}"
    with open(sys.argv[1], "a", buffering=1) as marks:
        for _ in range(STEPS):
            optimizer.zero_grad()
            model(torch.randn(16, 32)).square().mean().backward()
            optimizer.step()
            marks.write(f"{time.time()} {who}\n")
            time.sleep(STEP_SECONDS)


if __name__ == "__main__":
    main()
