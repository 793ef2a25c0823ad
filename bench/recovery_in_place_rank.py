"""The job of recovery_rank.py, recovering in place."""

import os
import sys
import time
import uuid

import muster.torch
import torch
import torch.distributed as dist
from recovery_rank import DEVICE, STEP_SECONDS, STEPS, take_step
from torch.nn.parallel import DistributedDataParallel


@muster.torch.elastic
def train(state: muster.torch.State) -> None:
    model = DistributedDataParallel(state.model)
    who = f"{dist.get_rank()} {dist.get_world_size()} {os.getpid()} {uuid.uuid4().hex}"
    with open(sys.argv[1], "a", buffering=1) as marks:
        while state.step < STEPS:
            take_step(model, state.optimizer)
            marks.write(f"{time.time()} {who}\n")
            state.step += 1
            state.commit()
            time.sleep(STEP_SECONDS)


def main() -> None:
    model = torch.nn.Linear(32, 8, device=DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    train(muster.torch.State(model=model, optimizer=optimizer, step=0))


if __name__ == "__main__":
    main()
