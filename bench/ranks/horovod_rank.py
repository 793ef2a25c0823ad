"""ddp_rank.py's job as an elastic Horovod script."""

import time

import horovod.torch as hvd  # type: ignore[import-not-found]
import torch
from step_log import StepLog

STEP_SECONDS = 0.01
STEPS = 30_000


def train(state: hvd.elastic.TorchState) -> None:
    log = StepLog(hvd.rank(), hvd.size())
    while state.step < STEPS:
        state.optimizer.zero_grad()
        state.model(torch.randn(16, 32)).square().mean().backward()
        state.optimizer.step()
        log.note()
        time.sleep(STEP_SECONDS)
        state.step += 1
        state.commit()


def main() -> None:
    hvd.init()
    model = torch.nn.Linear(32, 8)
    optimizer = hvd.DistributedOptimizer(
        torch.optim.SGD(model.parameters(), lr=0.01), named_parameters=model.named_parameters()
    )
    hvd.elastic.run(train)(hvd.elastic.TorchState(model, optimizer, step=0))


if __name__ == "__main__":
    main()
