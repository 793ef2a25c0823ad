"""Times the training thread's saving and loading."""

from __future__ import annotations

from muster_page import LOADING, LOADING_SINCE, SAVING, SAVING_SINCE, page

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Those behind the public functions, whose signatures some libraries read.
TIMED_FUNCTIONS = {
    "torch.serialization": {"_save": SAVING, "_load": LOADING},
    "torch.distributed.checkpoint.state_dict_saver": {"_save_state_dict": SAVING},
    "torch.distributed.checkpoint.state_dict_loader": {"_load_state_dict": LOADING},
    "torch.distributed.checkpoint.state_dict": {"_init_optim_state": LOADING},
    "safetensors.torch": {"serialize_file": SAVING},
}


def timed_as(torch: Any, plain: Any, total: int) -> Any:
    is_traced = torch.compiler.is_dynamo_compiling
    since = SAVING_SINCE if total == SAVING else LOADING_SINCE

    def timed(*args: Any, **kwargs: Any) -> Any:
        if is_traced() or not page.begin(since):
            return plain(*args, **kwargs)
        try:
            return plain(*args, **kwargs)
        finally:
            page.finish(since, total)

    vars(timed)["__wrapped__"] = plain
    return timed


def time_files(torch: Any, module: Any) -> None:
    """Where one is missing, its time shows as start-up or as a pause."""
    for name, total in TIMED_FUNCTIONS[module.__name__].items():
        if plain := getattr(module, name, None):
            setattr(module, name, timed_as(torch, plain, total))
