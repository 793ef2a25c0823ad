"""Usage: gpt2_async_rank.py MODEL_FOLDER TOKENS STEPS_BETWEEN_SAVES"""

import shutil
import sys
from pathlib import Path
from typing import Any

import torch.distributed as dist
from gpt2_training import Training
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import async_save

CHECKPOINTS = Path("checkpoints")


def whole_checkpoints() -> list[Path]:
    return sorted(index.parent for index in CHECKPOINTS.glob("*/.metadata"))


def main() -> None:
    dist.init_process_group("gloo")
    # The save's thread has collectives of its own.
    saving_group: Any = dist.new_group()
    training = Training(sys.argv[1], int(sys.argv[2]))
    model, optimizer, every = training.model, training.optimizer, int(sys.argv[3])

    def state_dict() -> dict[str, Any]:
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    step = 0
    if whole := whole_checkpoints():
        state, step = state_dict(), int(whole[-1].name)
        load(state, checkpoint_id=whole[-1])
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
    saving: Any = None
    while True:
        step += 1
        training.take_step(step)
        if step % every == 0:
            if saving:
                saving.result()
            for old in whole_checkpoints()[:-1] if dist.get_rank() == 0 else ():
                shutil.rmtree(old)
            folder = CHECKPOINTS / f"{step:06}"
            saving = async_save(state_dict(), checkpoint_id=folder, process_group=saving_group)


if __name__ == "__main__":
    main()
