"""The job of ddp_rank.py, recovering in place with NVRx's in-process wrapper."""

import gc
import os
import time
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist
from ddp_rank import STEP_SECONDS, STEPS, take_step
from nvidia_resiliency_ext import inprocess  # type: ignore[import-not-found]
from step_log import StepLog
from torch.distributed import PrefixStore, TCPStore  # type: ignore[attr-defined]
from torch.nn.parallel import DistributedDataParallel

INTERVAL = timedelta(milliseconds=20)
GLOO_TIMEOUT = timedelta(seconds=1)


def train(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    store: TCPStore,
    call: inprocess.CallWrapper = None,
) -> None:
    rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    fresh_store = PrefixStore(str(call.iteration), store)
    dist.init_process_group(
        "gloo", store=fresh_store, rank=rank, world_size=world, timeout=GLOO_TIMEOUT
    )
    replicated = DistributedDataParallel(model)
    log = StepLog(rank, world)
    try:
        for _ in range(STEPS):
            take_step(replicated, optimizer)
            log.note()
            time.sleep(STEP_SECONDS)
    except BaseException as error:
        # NVRx can abort only NCCL. A rank that waits for this one in Gloo is freed when the
        # group's sockets close, so nothing may keep the group alive.
        traceback.clear_frames(error.__traceback__)
        del replicated
        gc.collect()
        raise


def main() -> None:
    model = torch.nn.Linear(32, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    store = TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    wrapper = inprocess.Wrapper(
        store_kwargs={"port": int(os.environ["WRAPPER_PORT"])},
        monitor_thread_interval=INTERVAL,
        monitor_process_interval=INTERVAL,
        heartbeat_interval=INTERVAL,
        progress_watchdog_interval=INTERVAL,
        last_call_wait=INTERVAL,
    )
    # The wrapper collects garbage at each restart, which would otherwise walk all of PyTorch.
    gc.freeze()
    wrapper(train)(model, optimizer, store)


if __name__ == "__main__":
    main()
