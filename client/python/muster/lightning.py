"""A callback for Lightning's Trainer. Outside muster it does nothing."""

from __future__ import annotations

import os
import signal
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import muster
from muster._notice import Notice, is_rank

# Lightning goes by two names, and a Trainer refuses callbacks that come from the other.
if not TYPE_CHECKING and (
    not find_spec("lightning")
    or ("pytorch_lightning" in sys.modules and "lightning" not in sys.modules)
):
    import pytorch_lightning as pl
else:
    import lightning.pytorch as pl

__all__ = ["MusterCallback"]


class MusterCallback(pl.Callback):  # type: ignore[misc, unused-ignore]
    """Sends heartbeats and reports. At a notice it saves a checkpoint and ends the process.

    The checkpoint goes to `path`, or else to the ModelCheckpoint's last.ckpt, where
    `fit(ckpt_path="last")` finds it. `notice_signal` is the job's --notice-signal.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, notice_signal: int = signal.SIGTERM
    ) -> None:
        self._path = path and os.fspath(path)
        self._notice_signal = notice_signal
        self._notice: Notice | None = None
        self._step = 0

    def _listen(self, trainer: pl.Trainer) -> None:
        """This displaces Lightning's own SIGTERM handler, which exits without saving."""
        if self._notice or not is_rank():
            return
        if not self._path and not isinstance(
            trainer.checkpoint_callback, pl.callbacks.ModelCheckpoint
        ):
            raise ValueError(
                "MusterCallback has nowhere to save; give it a path, or add a ModelCheckpoint"
            )
        self._notice = Notice(self._notice_signal)

    def _report(self, trainer: pl.Trainer) -> None:
        # Reading them may be a collective, so every rank does.
        metrics = trainer.callback_metrics
        if trainer.is_global_zero:
            numbers = {name: value for name, value in metrics.items() if value.numel() == 1}
            muster.report(numbers, step=trainer.global_step)

    def _save(self, trainer: pl.Trainer) -> None:
        path = self._path
        if not path:
            saver = trainer.checkpoint_callback
            assert isinstance(saver, pl.callbacks.ModelCheckpoint)
            # Its state then has the path, so that after a resume it writes to the same file.
            path = saver.last_model_path = saver.last_model_path or saver.format_checkpoint_name(
                {}, saver.CHECKPOINT_NAME_LAST
            )
        # With save_last="link", a write through the link would replace an older checkpoint.
        if trainer.is_global_zero and os.path.islink(path):
            os.unlink(path)
        trainer.save_checkpoint(path, weights_only=False)

    def on_sanity_check_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self._listen(trainer)

    def on_train_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self._listen(trainer)
        self._step = trainer.global_step

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        if not self._notice:
            return
        last, self._step = self._step, trainer.global_step
        muster.heartbeat(self._step)
        # A checkpoint has no gradients, so none is saved while they accumulate.
        if self._step == last:
            return
        every = trainer.log_every_n_steps  # type: ignore[attr-defined, unused-ignore]
        if every and self._step // every > last // every:
            self._report(trainer)
        if self._notice.has_reached_any_rank():
            self._save(trainer)
            self._notice.leave()

    def on_validation_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        if self._notice and not trainer.sanity_checking:
            muster.heartbeat(trainer.global_step)

    def on_validation_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if self._notice and not trainer.sanity_checking:
            self._report(trainer)

    def on_train_end(self, *_: Any) -> None:
        if self._notice:
            self._notice.close()
        self._notice = None

    def on_exception(self, *_: Any) -> None:
        """Lightning puts its handlers back by itself, and the group may be past closing."""
        self._notice = None
