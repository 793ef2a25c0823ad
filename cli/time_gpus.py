"""A rank of `muster doctor --time-gpus`. It prints what it has measured as one line of JSON."""

import json
import os
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

ROUNDS = 5


def best_seconds(work: Callable[[], object], device: torch.device) -> float:
    """The first round, which sets things up, is never the best."""
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return min(times)


def main() -> None:
    local_rank, has_gpu = int(os.environ["LOCAL_RANK"]), torch.cuda.is_available()
    device = torch.device("cuda", local_rank) if has_gpu else torch.device("cpu")
    if has_gpu:
        torch.cuda.set_device(device)
    backend = "nccl" if has_gpu else "gloo"
    dist.init_process_group(backend)
    side, size = (8192, 256 << 20) if has_gpu else (512, 4 << 20)
    matrix = torch.randn(side, side, device=device, dtype=torch.half if has_gpu else torch.float)
    product_seconds = best_seconds(lambda: matrix @ matrix, device)
    values = torch.zeros(size // 4, device=device)
    all_reduce_seconds = best_seconds(lambda: dist.all_reduce(values), device)
    world = dist.get_world_size()
    found = {
        "model": torch.cuda.get_device_name(device) if has_gpu else "CPU",
        "local_rank": local_rank,
        "flops": int(2 * side**3 / product_seconds),
        "backend": backend,
        # The bus bandwidth, as nccl-tests has it.
        "bytes_per_second": int(2 * (world - 1) / world * size / all_reduce_seconds),
    }
    print(f"timed {json.dumps(found)}", flush=True)
    dist.destroy_process_group()


main()
