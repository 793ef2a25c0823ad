"""Takes short steps with muster's hooks and without, in turns, and prints the difference.

Two jobs would differ by more than the hooks cost, so this one takes them out and puts them back.
"""

import json
import statistics
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

LAYERS = 4
OPTIMIZERS: Any = sys.modules["torch.optim.optimizer"]


def find_hooks() -> list[tuple[Any, str, Any, Any]]:
    """Each as its owner, its name, itself, and what it has replaced."""
    found: list[tuple[Any, str, Any, Any]] = [
        (OPTIMIZERS, "_global_optimizer_post_hooks", OPTIMIZERS._global_optimizer_post_hooks, {})
    ]
    reducer = torch._C._distributed_c10d.Reducer
    for owner in torch.autograd, dist, dist.Work, reducer, AsyncCollectiveTensor:
        for name, hook in vars(owner).items():
            if getattr(hook, "__module__", None) == "muster_waits":
                cells = dict(zip(hook.__code__.co_freevars, hook.__closure__, strict=True))
                found.append((owner, name, hook, cells["plain"].cell_contents))
    return found


def compare(model: torch.nn.Module, seconds: float) -> dict[str, float]:
    optimizer = torch.optim.Adam(model.parameters())
    hooks, batch, filler = find_hooks(), torch.rand(8, 64), torch.rand(1 << 21)

    def step(has_hooks: bool) -> float:
        for owner, name, hook, plain in hooks:
            setattr(owner, name, hook if has_hooks else plain)
        # In place of a longer step's work, which leaves the caches cold.
        filler.add_(1)
        began = time.perf_counter()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        dist.all_reduce(loss.detach())
        return (time.perf_counter() - began) * 1e6

    pairs: list[dict[bool, float]] = []
    ends = time.monotonic() + seconds
    while time.monotonic() < ends:
        first = len(pairs) % 2 == 0
        pairs.append({has_hooks: step(has_hooks) for has_hooks in (first, not first)})
    step(True)
    return {
        "plain_us": statistics.median(pair[False] for pair in pairs),
        "added_us": statistics.median(pair[True] - pair[False] for pair in pairs),
    }


def layers() -> torch.nn.Sequential:
    return torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(LAYERS)))


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    seconds, sharded = float(sys.argv[1]), layers()
    for module in *sharded, sharded:
        fully_shard(module)
    costs = {"ddp": compare(DistributedDataParallel(layers()), seconds)}
    print(json.dumps({**costs, "fsdp2": compare(sharded, seconds)}))
    dist.destroy_process_group()


main()
