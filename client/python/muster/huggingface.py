"""A callback for Hugging Face's Trainer. Outside muster it does nothing."""

from __future__ import annotations

import functools
import signal
from typing import Any

from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

import muster
from muster._trainers.huggingface.checkpoints import last_checkpoint
from muster._trainers.huggingface.run import Run, missing_methods
from muster._trainers.notice import Notice, is_rank
from muster._trainers.peers import Peers
from muster._trainers.position import refuse_inexact

__all__ = ["MusterCallback", "last_checkpoint"]


@functools.cache
def _reach_trainers() -> None:
    """No hook gives a callback its Trainer, and the first comes after the position is settled."""
    if missing_methods():
        return
    original = Trainer._inner_training_loop

    @functools.wraps(original)
    def train(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        ours = [c for c in trainer.callback_handler.callbacks if isinstance(c, MusterCallback)]
        if not ours or not is_rank():
            return original(trainer, *args, **kwargs)
        ours[-1]._open(trainer, kwargs.get("resume_from_checkpoint"))
        try:
            return original(trainer, *args, **kwargs)
        finally:
            ours[-1]._close_run()

    Trainer._inner_training_loop = train  # type: ignore[method-assign, unused-ignore]


class MusterCallback(TrainerCallback):  # type: ignore[misc, unused-ignore]
    """Sends heartbeats and reports. At a notice it saves a checkpoint and ends the process.

    A resumed job goes on with the samples that its epoch has not used, at any size.
    Data that cannot be redistributed keeps the job at its size, unless `allow_inexact_resize`.
    Give it as the last callback. `notice_signal` is the job's --notice-signal.
    """

    def __init__(
        self, notice_signal: int = signal.SIGTERM, *, allow_inexact_resize: bool = False
    ) -> None:
        self._allows_inexact_resize = allow_inexact_resize
        self._notice_signal = notice_signal
        self._peers: Peers | None = None
        self._run: Run | None = None
        self._notice: Notice | None = None
        self._is_leaving = False
        if is_rank():
            _reach_trainers()

    def _open(self, trainer: Any, checkpoint: str | None) -> None:
        # With auto_find_batch_size, training begins again without having ended.
        self._close()
        self._peers = Peers()
        self._run = Run(
            trainer, checkpoint, self._peers, self._after_epoch, self._allows_inexact_resize
        )

    def _close_run(self) -> None:
        if self._run:
            self._run.close()
        self._run = None

    def _close(self) -> None:
        if self._notice:
            self._notice.close()
        if self._peers:
            self._peers.close()
        self._notice = self._peers = None

    def _beat(self, state: TrainerState) -> None:
        if self._notice:
            muster.heartbeat(state.global_step)

    def _after_epoch(self) -> None:
        """For a notice during an epoch's evaluation, after which there may be no other step."""
        if self._run and self._notice and self._notice.has_reached_any_rank():
            self._is_leaving = True
            self._run.save_after_epoch()

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any
    ) -> None:
        if not is_rank():
            return
        if not self._run:
            self._close()
            refuse_inexact(
                "MusterCallback cannot follow this Trainer's training loop; use transformers 5.27",
                self._allows_inexact_resize,
            )
        self._peers = self._peers or Peers()
        self._notice = Notice(self._notice_signal, self._peers)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self.on_substep_end(args, state)
        if self._notice and self._notice.has_reached_any_rank():
            if self._run:
                self._run.put_off_requests()
            self._is_leaving = control.should_save = True
            # It could outlast the grace, and with save_strategy="best" call off the save.
            control.should_evaluate = False

    def on_substep_end(
        self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any
    ) -> None:
        self._beat(state)
        if self._run:
            self._run.count_batch()

    def on_prediction_step(
        self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any
    ) -> None:
        self._beat(state)

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        if self._run:
            self._run.end_epoch()

    def on_log(self, args: TrainingArguments, state: TrainerState, *_: Any, **more: Any) -> None:
        if state.is_world_process_zero and is_rank():
            numbers = {k: v for k, v in more["logs"].items() if isinstance(v, (int, float))}
            muster.report(numbers, step=state.global_step)

    def on_save(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        self._beat(state)
        if self._notice and self._is_leaving:
            self._notice.leave()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._close_run()
        self._close()
