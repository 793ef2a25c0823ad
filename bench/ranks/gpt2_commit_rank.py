"""Usage: gpt2_commit_rank.py MODEL_FOLDER TOKENS STEPS"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import muster.torch
import torch
import torch.distributed as dist
from gpt2_training import Training
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.checkpoint.state_dict_saver import save

WARM_UP_STEPS, COPIES, SAVES = 6, 5, 2


def seconds(function: Callable[[], object]) -> float:
    """From a moment at which all ranks are ready."""
    dist.barrier()
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


@torch.no_grad()
def time_plain_copies(training: Training) -> tuple[list[float], int]:
    """Into memory that has been used before. Also returns the bytes."""
    moments = [each for entry in training.optimizer.state.values() for each in entry.values()]
    every: list[Any] = [*training.model.parameters(), *moments]
    tensors = [each.to_local() if hasattr(each, "to_local") else each for each in every]
    pairs = [(each.clone(), each) for each in tensors]
    times = [seconds(lambda: [a.copy_(b) for a, b in pairs]) for _ in range(COPIES)]
    return times, sum(each.nbytes for each in tensors)


@muster.torch.elastic(backend="gloo")
def measure(state: muster.torch.State, steps: int) -> dict[str, Any]:
    training = Training(sys.argv[1], int(sys.argv[2]))
    state.shard(training.model, training.optimizer)
    commits: list[float] = []

    def take_step(is_committed: bool) -> None:
        state.step += 1
        training.take_step(state.step)
        if is_committed:
            took, series = seconds(state.commit), state._manager._memory.series
            if series and series.is_due:
                commits.append(took)

    def take_steps(count: int, is_committed: bool) -> list[float]:
        return [seconds(lambda: take_step(is_committed)) for _ in range(count)]

    take_steps(WARM_UP_STEPS, is_committed=True)
    commits.clear()
    # Before and after, which cancels a drift. Each block's first step may have a copy beside it.
    without = take_steps(1 + steps // 2, is_committed=False)[1:]
    Path("committing").touch()
    committed = take_steps(steps, is_committed=True)
    Path("committing").unlink(missing_ok=True)
    without += take_steps(1 + steps // 2, is_committed=False)[1:]
    copies, nbytes = time_plain_copies(training)

    def save_to_disk() -> None:
        model, optimizer = get_state_dict(training.model, training.optimizer)
        save({"model": model, "optimizer": optimizer}, checkpoint_id=f"saved-{len(saves)}")

    saves: list[float] = []
    for _ in range(SAVES):
        saves.append(seconds(save_to_disk))
    times = {"without": without, "with": committed, "commit": commits, "copy": copies}
    return {**times, "save": saves, "bytes": nbytes}


if __name__ == "__main__":
    state = muster.torch.State(step=0, checkpoint="run.pt", checkpoint_every=10**6)
    measure(state, int(sys.argv[3]))
