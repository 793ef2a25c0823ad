"""Usage: tiny_rank.py SCRIPT STEP...

One epoch of a tiny script under muster. Each generation waits for a notice during its STEP.
"""

import os
import signal
import sys
import time
from pathlib import Path

import tiny_scripts
import torch.distributed as dist
from forked_job import Start, Stream, own_part


class Waiting(Start):
    def give_notice(self):
        heard = []
        handler = signal.signal(signal.SIGTERM, lambda *given: heard.append(given))
        if dist.is_initialized():
            dist.barrier()
        Path(f"waiting-{generation}").touch()
        while not heard:
            time.sleep(0.05)
        signal.signal(signal.SIGTERM, handler)
        handler(*heard[0])


generation = int(os.environ["MUSTER_GENERATION"])
steps = dict(enumerate(map(int, sys.argv[2:])))
start = Waiting(int(os.environ["WORLD_SIZE"]), steps.get(generation))
options = {"data": Stream(own_part), "schedule": "by epoch"} if "IN_PARTS" in os.environ else {}
getattr(tiny_scripts, sys.argv[1])(start, epochs=1, **options)
