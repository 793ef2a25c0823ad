"""Jobs whose ranks send heartbeats and then hang."""

import sys

BEATING = """
import itertools, os, signal, time
import muster

def stall():
    time.sleep(600)

rank = int(os.environ["RANK"])
is_first = os.environ["MUSTER_GENERATION"] == "0"
"""


def submit(pool, flags, body):
    (pool.dir / "rank.py").write_text(BEATING + body)
    return pool.submit(flags, [sys.executable, "rank.py"])


def first_failure(job):
    return job.until(lambda status: status["last_failure"])["last_failure"]
