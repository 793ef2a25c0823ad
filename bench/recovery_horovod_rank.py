"""recovery_rank.py's job as an elastic Horovod script."""

import os
import sys
import time
import uuid

import horovod.torch as hvd  # type: ignore[import-not-found]
import torch

STEP_SECONDS = 0.01
STEPS = 30_000


def train(state: hvd.elastic.TorchState) -> None:
    who = f"{hvd.rank()} {hvd.size()} {os.getpid()} {uuid.uuid4().hex}"
    with open(sys.argv[1], "a", buffering=1) as marks:
        while state.step < STEPS:
            state.optimizer.zero_grad()
            state.model(torch.randn(16, 32)).square().mean().backward()
            state.optimizer.step()
            marks.write(f"{time.time()} {who}\n")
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
