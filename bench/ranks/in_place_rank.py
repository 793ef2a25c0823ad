"""The job of ddp_rank.py, recovering in place with muster.torch."""

import time

import muster.torch
import torch
import torch.distributed as dist
from ddp_rank import DEVICE, STEP_SECONDS, STEPS, take_step
from step_log import StepLog
from torch.nn.parallel import DistributedDataParallel


@muster.torch.elastic
def train(state: muster.torch.State) -> None:
    model = DistributedDataParallel(state.model)
    log = StepLog(dist.get_rank(), dist.get_world_size())
    while state.step < STEPS:
        take_step(model, state.optimizer)
        log.note()
        state.step += 1
        state.commit()
        time.sleep(STEP_SECONDS)


def main() -> None:
    model = torch.nn.Linear(32, 8, device=DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    train(muster.torch.State(model=model, optimizer=optimizer, step=0))


if __name__ == "__main__":
    main()
