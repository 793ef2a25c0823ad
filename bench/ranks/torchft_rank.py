"""The job of ddp_rank.py, recovering in place with torchft. Each rank is a replica group."""

import os
import time
from datetime import timedelta
from typing import Any

import torch
import torchft  # type: ignore[import-not-found]
from ddp_rank import DEVICE, STEP_SECONDS, STEPS
from step_log import StepLog
from torch.distributed import TCPStore  # type: ignore[attr-defined]
from torchft.checkpointing.pg_transport import PGTransport  # type: ignore[import-not-found]

# It frees a survivor that waits in Gloo for another survivor.
GLOO_TIMEOUT = timedelta(seconds=1)
HEARTBEAT_INTERVAL = timedelta(milliseconds=20)


def main() -> None:
    replica = int(os.environ["RANK"])
    model = torch.nn.Linear(32, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def load(state: dict[str, Any]) -> None:
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])

    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    group = torchft.ProcessGroupGloo(GLOO_TIMEOUT)
    manager = torchft.Manager(
        group,
        load,
        lambda: {"model": model.state_dict(), "optimizer": optimizer.state_dict()},
        min_replica_size=2,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        replica_id=f"replica{replica}",
        hostname="127.0.0.1",
        heartbeat_interval=HEARTBEAT_INTERVAL,
        checkpoint_transport=PGTransport(group, GLOO_TIMEOUT, DEVICE),
    )
    guarded = torchft.Optimizer(manager, optimizer)
    world = 0
    while (step := manager.current_step()) < STEPS:
        guarded.zero_grad()
        model(torch.randn(16, 32)).square().mean().backward()
        # torchft's DistributedDataParallel fails an assertion when a collective does.
        for work in [manager.allreduce(each.grad) for each in model.parameters()]:
            work.wait()
        guarded.step()
        if manager.current_step() == step:  # It was not committed.
            continue
        if world != manager.num_participants():
            world = manager.num_participants()
            log = StepLog(replica, world)
        log.note()
        time.sleep(STEP_SECONDS)


if __name__ == "__main__":
    main()
