"""Notes what a rank with PyTorch has of its own, and then fails in a function under @record."""

import json
import os
import random
import sys
from pathlib import Path

was_preloaded = "torch" in sys.modules

import numpy  # noqa: E402
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch.distributed.elastic.multiprocessing.errors import record  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402


@record
def main():
    dist.init_process_group("gloo")
    draws = [random.random(), numpy.random.rand(), torch.rand(1, dtype=torch.float64).item()]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
    model(torch.ones(256, 256)).sum().backward()
    context = "spawn" if dist.get_rank() else "fork"
    loader = DataLoader(range(4), batch_size=2, num_workers=1, multiprocessing_context=context)
    view = {
        "was_preloaded": was_preloaded,
        "draws": draws,
        "threads": torch.get_num_threads(),
        "batches": [batch.tolist() for batch in loader],
    }
    Path(f"view.{os.environ['RANK']}").write_text(json.dumps(view))
    dist.barrier()
    dist.destroy_process_group()
    if context == "spawn":
        sys.excepthook = lambda *_: None  # Only the record can tell the cause then.
        raise ValueError("recorded")


if __name__ == "__main__":
    main()
