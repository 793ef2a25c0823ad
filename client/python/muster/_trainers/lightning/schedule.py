"""Keeping Lightning's step schedulers in step with the epochs when their length changes."""

from __future__ import annotations

import copy
import warnings
from typing import Any

from muster._agent import warn


class FreshSchedulers:
    """The schedulers as the script made them for this size, before the checkpoint's are loaded."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._states = [
            copy.deepcopy(config.scheduler.state_dict()) for config in trainer.lr_scheduler_configs
        ]
        self._groups = [
            (optimizer, index, copy.deepcopy({k: v for k, v in group.items() if k != "params"}))
            for optimizer in trainer.optimizers
            for index, group in enumerate(optimizer.param_groups)
        ]

    def move_to(self, step: int) -> None:
        """Puts them where they would be after that many steps at this size."""
        trainer, configs = self._trainer, self._trainer.lr_scheduler_configs
        module = trainer.lightning_module
        by_step = [c for c in configs if c.interval == "step" and not c.reduce_on_plateau]
        if module.automatic_optimization and not by_step:
            return
        if not module.automatic_optimization or len(by_step) < len(configs):
            if configs and trainer.is_global_zero:
                warn(
                    "the number of steps has changed with the size, and the learning-rate "
                    "schedulers cannot be moved to match; set max_steps in place of max_epochs"
                )
            return
        scheduled = [config.scheduler.optimizer for config in configs]
        for optimizer, index, settings in self._groups:
            if any(optimizer is other for other in scheduled):
                optimizer.param_groups[index].update(settings)
        for config, state in zip(configs, self._states):
            config.scheduler.load_state_dict(state)
        with warnings.catch_warnings():
            # PyTorch objects to a scheduler's step before the optimizer's first.
            warnings.simplefilter("ignore", UserWarning)
            for done in range(1, step + 1):
                for config in configs:
                    if done % config.frequency == 0:
                        module.lr_scheduler_step(config.scheduler, None)
