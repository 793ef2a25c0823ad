"""Refuses another launcher as a rank: each rank would start a copy of the whole job."""

from __future__ import annotations

import os
import sys

from muster_plan import read_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TORCHRUN = "torch.distributed.run"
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
    TORCHRUN: "torchrun",
}
REMEDIES = {
    "accelerate launch": "and give its settings to Accelerator() or as ACCELERATE_* variables",
    "deepspeed": "and take the local rank from LOCAL_RANK",
    "torchrun": "or put 'muster torchrun' in the place of both commands",
}
# With one of these, the launchers of several hosts make one job.
JOINING_FLAGS = ("--node-rank", "--machine-rank", "--rdzv-endpoint")
NODE_COUNT_FLAGS = ("--nnodes", "--num-nodes", "--num-machines")


def own_launcher() -> str | None:
    program = os.path.basename(sys.argv[0])
    if program == "-m":
        words = read_file("/proc/self/cmdline").split(b"\0")[:-1]
        program = os.fsdecode(words[-len(sys.argv)]).removeprefix("-m")
    if program in ("accelerate", "accelerate.commands.accelerate_cli"):
        return LAUNCHERS[program] if sys.argv[1:2] == ["launch"] else None
    return LAUNCHERS.get(program)


def values_of(flags: tuple[str, ...]) -> list[str]:
    """torchrun also takes each of its flags from a variable."""
    words = [part for word in sys.argv for part in word.split("=", 1)]
    pairs = [*((words[i], word) for i, word in enumerate(words[1:])), *os.environ.items()]
    return [
        value
        for name, value in pairs
        if name.replace("PET_", "--").replace("_", "-").lower() in flags
    ]


def is_meant() -> bool:
    """A wrapper may start one in all, or one on each host. If it starts more, those are refused."""
    size = os.environ.get("WORLD_SIZE", "1")
    if size == "1" or os.environ.get("RANK") == "0":
        return True
    is_node = os.environ.get("LOCAL_RANK") == "0" or size in values_of(NODE_COUNT_FLAGS)
    return is_node and bool(values_of(JOINING_FLAGS))


def refuse_launcher() -> None:
    launcher = own_launcher()
    if not launcher or is_meant():
        return
    port = os.environ.get("MASTER_PORT")
    # The coordinator knows this by its first words, and does not try again.
    message = (
        f"muster starts every rank itself, so '{launcher}' would start the job "
        f"{os.environ['WORLD_SIZE']} times; run 'python SCRIPT' instead, {REMEDIES[launcher]}\n"
    )

    def refuse() -> None:
        os.write(2, message.encode())
        os._exit(2)

    def audit(event: str, arguments: Any) -> None:
        if event == "import" and arguments[0] == TORCHRUN:
            refuse()
        elif event == "subprocess.Popen":
            program, _, _, variables = arguments
            has_other_store = variables and variables.get("MASTER_PORT", port) != port
            if has_other_store or os.path.basename(program) in LAUNCHERS:
                refuse()

    if launcher != "accelerate launch" or TORCHRUN in sys.modules:
        refuse()
    # With one process, as on a host with one GPU, it only runs the script in this rank's place.
    sys.addaudithook(audit)
