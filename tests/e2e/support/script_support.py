"""Runs a short muster.torch script as a job."""

import json
import sys

from python_support import COLD

PRELUDE = """
import os, random, signal, sys, time, numpy as np, torch, torch.distributed as dist
import muster, muster.torch
from muster.torch import ElasticSampler, PerRank, State, elastic
from torch.nn.parallel import DistributedDataParallel

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

def is_first(name):
    try:
        open(name, "x").close()
    except FileExistsError:
        return False
    return True

def die_once(name="died"):
    if is_first(name):
        os.kill(os.getpid(), signal.SIGKILL)

def gathered(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values

def exists(name):
    return any(gathered(os.path.exists(name)))

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)
"""


def submit(pool, flags, script, *arguments, wrapper=()):
    (pool.dir / "script.py").write_text(PRELUDE + script)
    flags = f"{COLD} --blacklist-after 0 --settle 0 {flags}"
    return pool.submit(flags, [*wrapper, sys.executable, "script.py", *arguments])


def results_of(job):
    waited = job.pool.muster("wait", job.id, "--json", timeout=240)
    assert waited.returncode == 0, job.logs()
    return json.loads(waited.stdout)["results"]
