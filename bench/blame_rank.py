"""The job that bench/blame breaks: DDP on Gloo, until a file in its folder orders a fault."""

import ctypes
import itertools
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

GENERATION, RANK = os.environ["MUSTER_GENERATION"], os.environ["RANK"]


def fail_if_ordered(moment: str) -> None:
    order = Path(f"order-{GENERATION}-{RANK}-{moment}")
    if not order.exists():
        return
    kind = order.read_text()
    if kind == "exit":
        # Gloo's thread takes the GIL to free its last work. Once Python is exiting, that aborts
        # the rank, which is another fault than the one ordered. PyTorch offers no way to wait.
        time.sleep(0.1)
        sys.exit(3)
    if kind == "segfault":
        ctypes.string_at(0)
    raise ValueError("the loss is not finite")


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    model = DistributedDataParallel(torch.nn.Linear(256, 256))
    for step in itertools.count():
        fail_if_ordered("forward")
        loss = model(torch.randn(8, 256)).square().mean()
        fail_if_ordered("backward")
        loss.backward()
        fail_if_ordered("update")
        with torch.no_grad():
            for parameter in model.parameters():
                assert parameter.grad is not None
                parameter.sub_(parameter.grad, alpha=0.01)
        model.zero_grad()
        if step == 2 and RANK == "0":
            Path(f"training-{GENERATION}").touch()


if __name__ == "__main__":
    main()
