"""A tiny DDP job, which imports nothing but PyTorch and keeps no checkpoint."""

import os
import time

import torch
import torch.distributed as dist
from step_log import StepLog
from torch.nn.parallel import DistributedDataParallel

STEP_SECONDS = 0.01
STEPS = 30_000
ON_GPU = bool(os.environ.get("CUDA_VISIBLE_DEVICES"))
DEVICE = torch.device("cuda:0" if ON_GPU else "cpu")


def take_step(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    optimizer.zero_grad()
    model(torch.randn(16, 32, device=DEVICE)).square().mean().backward()
    optimizer.step()
    if ON_GPU:
        torch.cuda.synchronize()


def main() -> None:
    dist.init_process_group("nccl" if ON_GPU else "gloo", device_id=DEVICE if ON_GPU else None)
    model = DistributedDataParallel(torch.nn.Linear(32, 8, device=DEVICE))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    log = StepLog(dist.get_rank(), dist.get_world_size())
    for _ in range(STEPS):
        take_step(model, optimizer)
        log.note()
        time.sleep(STEP_SECONDS)


if __name__ == "__main__":
    main()
