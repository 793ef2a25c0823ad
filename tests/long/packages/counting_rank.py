"""Counts steps, saves each, and resumes from the last, until there is a file named "enough"."""

import os
import sys
import time
from pathlib import Path

import muster

checkpoint = Path("step")
step = int(checkpoint.read_text()) if checkpoint.exists() else 0
muster.report(
    resumed_at=step,
    has_named_module="wave" in sys.modules,
    uid=os.getuid(),
    loader_variables=[name for name in os.environ if name.startswith("LD_")],
)
while not Path("enough").exists():
    step += 1
    muster.heartbeat(step)
    if os.environ["RANK"] == "0":
        Path("draft").write_text(str(step))
        Path("draft").replace(checkpoint)
    time.sleep(0.02)
muster.set_result(os.environ["WORLD_SIZE"])
