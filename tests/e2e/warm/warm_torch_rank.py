"""Notes what a rank with PyTorch has of its own, and then fails in a function under @record."""

import json
import os
import random
import sys
import time
from pathlib import Path

import numpy
import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record
from torch.utils.data import DataLoader


@record
def main():
    had_late_imports = "torch._dynamo" in sys.modules
    generation = os.environ["MUSTER_GENERATION"]
    dist.init_process_group("gloo")
    draws = [random.random(), numpy.random.rand(), torch.rand(1, dtype=torch.float64).item()]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
    model(torch.ones(256, 256)).sum().backward()
    torch.optim.AdamW(model.parameters()).step()
    context = "spawn" if dist.get_rank() else "fork"
    loader = DataLoader(range(4), batch_size=2, num_workers=1, multiprocessing_context=context)
    view = {
        "had_late_imports": had_late_imports,
        "draws": draws,
        "threads": torch.get_num_threads(),
        "batches": [batch.tolist() for batch in loader],
    }
    Path(f"view.{generation}.{os.environ['RANK']}").write_text(json.dumps(view))
    if generation == "0":
        time.sleep(600)
    dist.barrier()
    dist.destroy_process_group()
    if context == "spawn":
        sys.excepthook = lambda *_: None  # Only the record can tell the cause then.
        raise ValueError("recorded")


if __name__ == "__main__":
    main()
