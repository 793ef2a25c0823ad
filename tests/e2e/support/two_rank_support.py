"""Runs a few lines of muster.torch as a job on one host with two slots."""

import sys

from python_support import COLD

PRELUDE = """
import os, sys, time, torch, torch.distributed as dist, muster, muster.torch
from muster.torch import State, elastic

def die_once(rank):
    if dist.get_rank() == rank and not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), 9)

def total(group=None):
    ones = torch.ones(())
    dist.all_reduce(ones, group=group)
    return ones
"""


def submit(pool, script, flags="--min 2"):
    pool.agent("a", slots=2)
    program = [sys.executable, "-c", PRELUDE + script]
    return pool.submit(f"{COLD} --blacklist-after 0 {flags}", program)
