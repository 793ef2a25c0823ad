#!/usr/bin/env python3
"""For `muster coordinator --autoscale`: submits allocations of one node each while jobs lack slots,
and cancels those that are idle. What follows `--` is for sbatch:

    autoscale.py --slots 8 --most 16 -- --gpus-per-node 8 agents.sbatch --coordinator login1
"""

import argparse
import json
import math
import subprocess
import sys
from typing import Any


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--slots", type=int, required=True, help="of one allocation")
    parser.add_argument("--most", type=int, required=True, help="allocations at one time")
    parser.add_argument("--label", action="append", default=[], help="one that its agents have")
    parser.add_argument("--name", default="muster", help="of the Slurm jobs that it manages")
    parser.add_argument("sbatch", nargs="+")
    arguments = parser.parse_args()
    if arguments.slots < 1:
        parser.error("--slots must be at least 1")
    return arguments


def slurm(*words: str) -> str:
    done = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


def allocations_of(hosts: list[str]) -> set[str]:
    """agents.sbatch names an agent NODE.SLURM_JOB_ID."""
    return {host.rpartition(".")[2] for host in hosts}


def count_wanted(demands: list[dict[str, Any]], slots: int, labels: list[str]) -> int:
    ours = [each for each in demands if set(each["labels"]) <= set(labels)]
    shared = sum(
        each["gpus_wanted"] or each["slots_wanted"] * each["cpus_per_rank"]
        for each in ours
        if not each["hosts_wanted"]
    )
    return math.ceil(shared / slots) + sum(each["hosts_wanted"] or 0 for each in ours)


def main() -> None:
    arguments, pool = parse_arguments(), json.load(sys.stdin)
    name = f"--name={arguments.name}"
    listed = slurm("squeue", "--me", name, "--noheader", "--format=%i %t", "--states=PD,CF,R")
    states = dict(line.split() for line in listed.splitlines())
    joined = allocations_of(pool["hosts"])
    busy = allocations_of(list(set(pool["hosts"]) - set(pool["idle_hosts"])))
    idle = sorted(states.keys() & joined - busy)
    coming = sorted(states.keys() - joined, key=lambda job: (len(job), job))
    wanted = count_wanted(pool["demands"], arguments.slots, arguments.label)

    if idle:
        slurm("scancel", *idle)
    # One that has begun meanwhile may be given work at any moment.
    if surplus := [job for job in coming[wanted:] if states[job] == "PD"]:
        slurm("scancel", "--state=PENDING", *surplus)
    for _ in range(min(wanted - len(coming), arguments.most - len(states) + len(idle))):
        slurm("sbatch", f"--job-name={arguments.name}", "--nodes=1", *arguments.sbatch)


if __name__ == "__main__":
    main()
