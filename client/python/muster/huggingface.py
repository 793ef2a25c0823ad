"""A callback for Hugging Face's Trainer. Outside muster it does nothing."""

from __future__ import annotations

import signal
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

import muster
from muster._notice import Notice, is_rank

__all__ = ["MusterCallback"]


class MusterCallback(TrainerCallback):  # type: ignore[misc, unused-ignore]
    """Sends heartbeats and reports. At a notice it saves a checkpoint and ends the process.

    Give it as the last callback. `notice_signal` is the job's --notice-signal.
    """

    def __init__(self, notice_signal: int = signal.SIGTERM) -> None:
        self._notice_signal = notice_signal
        self._notice: Notice | None = None
        self._is_leaving = False

    def _beat(self, state: TrainerState) -> None:
        if self._notice:
            muster.heartbeat(state.global_step)

    def _close(self) -> None:
        if self._notice:
            self._notice.close()
        self._notice = None

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        # With auto_find_batch_size, training begins again without having ended.
        self._close()
        if is_rank():
            self._notice = Notice(self._notice_signal)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._beat(state)
        if self._notice and self._notice.has_reached_any_rank():
            self._is_leaving = control.should_save = True
            # It could outlast the grace, and with save_strategy="best" call off the save.
            control.should_evaluate = False

    def on_substep_end(
        self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any
    ) -> None:
        self._beat(state)

    on_prediction_step = on_substep_end

    def on_log(self, args: TrainingArguments, state: TrainerState, *_: Any, **more: Any) -> None:
        if state.is_world_process_zero and is_rank():
            numbers = {k: v for k, v in more["logs"].items() if isinstance(v, (int, float))}
            muster.report(numbers, step=state.global_step)

    def on_save(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        self._beat(state)
        if self._notice and self._is_leaving:
            self._notice.leave()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._close()
