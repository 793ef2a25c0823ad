"""Refuses another launcher as a rank: each rank would start a copy of the whole job."""

from __future__ import annotations

import os
import sys

from muster_plan import read_file

# By program or module.
LAUNCHERS = {
    "accelerate": "accelerate launch",
    "accelerate-launch": "accelerate launch",
    "accelerate.commands.accelerate_cli": "accelerate launch",
    "accelerate.commands.launch": "accelerate launch",
    "deepspeed": "deepspeed",
    "ds": "deepspeed",
    "deepspeed.launcher.runner": "deepspeed",
    "torchrun": "torchrun",
    "torch.distributed.launch": "torchrun",
    "torch.distributed.run": "torchrun",
}
REMEDIES = {
    "accelerate launch": "and give its settings to Accelerator() or as ACCELERATE_* variables",
    "deepspeed": "and take the local rank from LOCAL_RANK",
    "torchrun": "or put 'muster torchrun' in the place of both commands",
}
# With one of these, the launchers of several hosts make one job.
JOINING_FLAGS = ("--node-rank", "--machine-rank", "--rdzv-endpoint")


def own_launcher() -> str | None:
    program = os.path.basename(sys.argv[0])
    if program == "-m":
        words = read_file("/proc/self/cmdline").split(b"\0")[:-1]
        program = os.fsdecode(words[-len(sys.argv)]).removeprefix("-m")
    if program in ("accelerate", "accelerate.commands.accelerate_cli"):
        return LAUNCHERS[program] if sys.argv[1:2] == ["launch"] else None
    return LAUNCHERS.get(program)


def is_meant() -> bool:
    if os.environ.get("WORLD_SIZE", "1") == "1":
        return True
    # A wrapper may start it in rank 0 alone. If it does so in all, the others are refused.
    if os.environ.get("RANK") == "0" and os.getppid() != os.getsid(0):
        return True
    joins = any(word.replace("_", "-").startswith(JOINING_FLAGS) for word in sys.argv)
    return joins and os.environ.get("LOCAL_WORLD_SIZE") == "1"


def refuse_launcher() -> None:
    launcher = own_launcher()
    if launcher and not is_meant():
        message = (
            f"muster starts every rank itself, so '{launcher}' would start the job "
            f"{os.environ['WORLD_SIZE']} times; run 'python SCRIPT' instead, {REMEDIES[launcher]}\n"
        )
        os.write(2, message.encode())
        os._exit(2)
