"""A callback for Lightning's Trainer. Outside muster it does nothing."""

from __future__ import annotations

import os
import signal
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import muster
from muster._agent import warn
from muster._trainers.lightning.checkpoints import is_cut_short, last_checkpoint, save_whole
from muster._trainers.lightning.run import Run, Stops, can_follow
from muster._trainers.notice import Notice, is_rank
from muster._trainers.overrides import Overrides
from muster._trainers.peers import Peers
from muster._trainers.position import refuse_inexact

# Lightning goes by two names, and a Trainer refuses callbacks that come from the other.
if not TYPE_CHECKING and (
    not find_spec("lightning")
    or ("pytorch_lightning" in sys.modules and "lightning" not in sys.modules)
):
    import pytorch_lightning as pl
else:
    import lightning.pytorch as pl

__all__ = ["MusterCallback", "last_checkpoint"]


class MusterCallback(pl.Callback):  # type: ignore[misc, unused-ignore]
    """Sends heartbeats and reports. At a notice it saves a checkpoint and ends the process.

    A resumed job goes on with the samples that its epoch has not used, at any size.
    Data that cannot be redistributed keeps the job at its size, unless `allow_inexact_resize`.
    The checkpoint goes to `path`, or else to the ModelCheckpoint's last.ckpt, where
    `fit(ckpt_path="last")` finds it. `notice_signal` is the job's --notice-signal.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        notice_signal: int = signal.SIGTERM,
        *,
        allow_inexact_resize: bool = False,
    ) -> None:
        self._allows_inexact_resize = allow_inexact_resize
        self._path = path and os.fspath(path)
        self._notice_signal = notice_signal
        self._notice: Notice | None = None
        self._peers: Peers | None = None
        self._run: Run | None = None
        self._overrides = Overrides()
        self._step = 0
        self._is_leaving = False

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage != "fit" or not is_rank():
            return
        self._forget()
        self._peers = Peers()
        self._overrides.add(trainer._checkpoint_connector, "resume_start", self._load_whole)
        if type(trainer.strategy.checkpoint_io) is pl.plugins.TorchCheckpointIO:
            self._overrides.add(trainer.strategy.checkpoint_io, "save_checkpoint", save_whole)
        if can_follow(trainer):
            stops = Stops(
                lambda: self._leave_if(trainer, self._is_leaving),
                # After the last epoch, on_train_end() comes first: a finished fit would skip it.
                lambda: self._leave_if(trainer, self._hears() and not trainer.fit_loop.done),
                lambda: self._end(trainer),
            )
            self._run = Run(trainer, self._peers, stops, self._allows_inexact_resize)
        else:
            refuse_inexact(
                "MusterCallback cannot follow this version's training loop; use Lightning 2.6",
                self._allows_inexact_resize,
            )

    def teardown(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage == "fit":
            if self._peers:
                self._peers.close()
            self._forget()

    def _forget(self) -> None:
        if self._run:
            self._run.close()
        self._overrides.undo()
        self._run = self._notice = self._peers = None

    def _load_whole(self, load: Any, path: Any = None, *args: Any, **kwargs: Any) -> None:
        """Lightning's ckpt_path="last" takes the newest file of that name, whole or not."""
        name = pl.callbacks.ModelCheckpoint.CHECKPOINT_NAME_LAST
        if path and os.path.basename(path).startswith(name) and is_cut_short(path):
            whole = last_checkpoint(os.path.dirname(path))
            if self._peers and self._peers.rank == 0:
                warn(f"{path} was cut short; training goes on from {whole or 'the start'}")
            path = whole
        load(path, *args, **kwargs)

    def on_load_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._run:
            self._run.load(checkpoint)

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._run:
            self._run.save(checkpoint, self._is_leaving)

    def on_fit_start(self, *_: Any) -> None:
        if self._run:
            self._run.keep_fresh_schedulers()

    def on_before_backward(self, trainer: pl.Trainer, pl_module: Any, loss: Any) -> None:
        if self._run and self._run.is_filler():
            loss.register_hook(lambda gradient: gradient * 0)

    def _listen(self, trainer: pl.Trainer) -> None:
        """This displaces Lightning's own SIGTERM handler, which exits without saving."""
        if self._notice or not self._peers:
            return
        if not self._path and not isinstance(
            trainer.checkpoint_callback, pl.callbacks.ModelCheckpoint
        ):
            raise ValueError(
                "MusterCallback has nowhere to save; give it a path, or add a ModelCheckpoint"
            )
        self._notice = Notice(self._notice_signal, self._peers)

    def _hears(self) -> bool:
        if self._notice and not self._is_leaving:
            self._is_leaving = self._notice.has_reached_any_rank()
        return self._is_leaving

    def _leave_if(self, trainer: pl.Trainer, should_leave: bool) -> None:
        if self._notice and should_leave:
            self._save(trainer)
            self._notice.leave()

    def _end(self, trainer: pl.Trainer) -> None:
        self._leave_if(trainer, self._hears())
        if self._notice:
            self._notice.close()
        self._notice = None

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
        if not self._run:
            self._leave_if(trainer, self._hears())
        elif self._hears() and self._run.has_more_to_do_for_batch():
            # A validation could outlast the grace.
            self._save(trainer)

    def on_validation_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        if self._notice and not trainer.sanity_checking:
            muster.heartbeat(trainer.global_step)

    def on_validation_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if self._notice and not trainer.sanity_checking:
            self._report(trainer)

    def on_train_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if not self._run:
            self._end(trainer)

    def on_exception(self, *_: Any) -> None:
        """Lightning puts its handlers back by itself, and the group may be past closing."""
        self._forget()
