"""One call of Trainer.train(), resumed by samples rather than by steps.

The Trainer works out its epoch and its position by dividing the step by the steps in an epoch,
which is wrong once the size has changed. A callback has no say in that, so this overrides the
Trainer's methods, on the one object and for the one call.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Callable

from transformers import Trainer

from muster._agent import warn
from muster._trainers.huggingface import checkpoints
from muster._trainers.huggingface.data import follow_loader
from muster._trainers.huggingface.schedule import Pace, PacedScheduler
from muster._trainers.overrides import Iterated, Overrides
from muster._trainers.peers import Peers
from muster._trainers.position import Position, StreamPosition, length_of, warn_inexact
from muster._trainers.rng_state import Generators

_OVERRIDDEN = (
    "_init_training_state",
    "_load_rng_state",
    "_run_epoch",
    "_save_checkpoint",
    "_save_rng_state",
    "compute_loss",
    "create_scheduler",
    "get_resumed_dataloader",
    "set_initial_training_values",
)
_CALLED = ("_get_output_dir", "_inner_training_loop", "_maybe_log_save_evaluate", "get_sp_size")
_SKIPPED_BY_SCRIPT = "the script's get_resumed_dataloader() counts batches"


def missing_methods() -> list[str]:
    return [name for name in _OVERRIDDEN + _CALLED if not hasattr(Trainer, name)]


class Run:
    def __init__(
        self,
        trainer: Any,
        checkpoint: str | None,
        peers: Peers,
        after_epoch: Callable[[], None],
        allows_inexact_resize: bool,
    ) -> None:
        self._allows_inexact_resize = allows_inexact_resize
        self._after_epoch = after_epoch
        self._trainer, self._args, self._peers = trainer, trainer.args, peers
        self._checkpoint = Path(checkpoint) if checkpoint else None
        self._record: dict[str, Any] | None = None
        self._generators = Generators(self._args.device)
        self._position: Position
        self._original_loader: Any = None
        self._loader: Any = None
        self._trial: Any = None
        self._first_epoch = self._epoch = 0
        self._is_first_epoch = True
        # The batches trained on since the epoch began or was resumed, and how many there are.
        self._taken = 0
        self._left: int | None = None
        self._resumes_within_epoch = self._is_finished = self._has_epoch_ended = False
        # What TrainerControl asked for at the step of a notice, to be done after the reset.
        self._put_off: dict[str, bool] = {}
        # The schedule stays that of the first size, for which an epoch had this many steps.
        self._ticks_per_epoch = 0
        self._pace = Pace(0, 0, 0, 0)
        self._is_script_s_scheduler = False
        self._overrides = Overrides()
        for name in _OVERRIDDEN:
            self._overrides.add(trainer, name, getattr(self, "_" + name.lstrip("_")))

    def close(self) -> None:
        self._overrides.undo()
        if isinstance(self._trainer.lr_scheduler, PacedScheduler):
            self._trainer.lr_scheduler = self._trainer.lr_scheduler.scheduler

    def count_batch(self) -> None:
        self._taken += 1

    def end_epoch(self) -> None:
        self._has_epoch_ended = True

    def put_off_requests(self) -> None:
        control, state = self._trainer.control, self._trainer.state
        self._put_off = {
            "should_evaluate": control.should_evaluate,
            "should_save": control.should_save,
            # A later job may have a higher max_steps, and go on from here.
            "stopped_early": control.should_training_stop and state.global_step < state.max_steps,
        }

    def save_after_epoch(self) -> None:
        trainer = self._trainer
        self.put_off_requests()
        trainer._save_checkpoint(trainer.model_wrapped, self._trial)
        trainer.callback_handler.on_save(self._args, trainer.state, trainer.control)

    # Before training

    def _set_initial_training_values(self, original: Any, args: Any, loader: Any) -> Any:
        epochs, steps_per_epoch, *others, max_steps = original(args, loader)
        trainer = self._trainer
        step_size = trainer._train_batch_size * args.gradient_accumulation_steps * self._peers.size
        is_data_parallel = trainer.get_total_train_batch_size(args) == step_size
        self._position, self._loader = follow_loader(
            loader, self._peers, self._generators, is_data_parallel
        )
        self._position.allows_inexact_resize = self._allows_inexact_resize
        if self._is_skipped_by_script():
            self._position.is_resizable = False
            self._position.why_a_resize_is_inexact = _SKIPPED_BY_SCRIPT
        self._original_loader = loader
        self._ticks_per_epoch, self._pace = steps_per_epoch, Pace(0, 0, max_steps, max_steps)
        if self._checkpoint:
            state = json.loads((self._checkpoint / checkpoints.STATE).read_bytes())
            step = state["global_step"]
            self._record = checkpoints.read_record(self._checkpoint)
            if args.ignore_data_skip:
                self._first_epoch = step // steps_per_epoch
                warn_inexact(self._peers, "ignore_data_skip is set")
            else:
                if self._record:
                    self._resume(self._record)
                else:
                    self._resume_without_record(self._checkpoint, state, length_of(loader))
                if length_of(loader) is not None:
                    epochs, max_steps = self._lengths(step, steps_per_epoch, max_steps)
            self._is_finished = step >= max_steps or self._put_off.get("stopped_early", False)
            if not self._is_finished or (self._resumes_within_epoch and not self._has_epoch_ended):
                epochs = max(epochs, self._first_epoch + 1)
            else:
                self._first_epoch = epochs
        return epochs, steps_per_epoch, *others, max_steps

    def _is_skipped_by_script(self) -> bool:
        skip = type(self._trainer).get_resumed_dataloader
        return (
            isinstance(self._position, StreamPosition)
            and skip is not Trainer.get_resumed_dataloader
        )

    def _resume(self, record: dict[str, Any]) -> None:
        self._position.is_resized = record["is_resized"] or len(record["ranks"]) != self._peers.size
        self._ticks_per_epoch, self._pace = record["ticks_per_epoch"], Pace(*record["pace"])
        self._put_off = record["put_off"]
        self._first_epoch, self._has_epoch_ended = record["epoch"], record["has_epoch_ended"]
        if record["has_batches_left"]:
            self._position.resume([rank["position"] for rank in record["ranks"]])
            self._resumes_within_epoch, self._left = True, self._position.left
        elif self._has_epoch_ended:
            self._first_epoch += 1
        else:
            self._resumes_within_epoch, self._left = True, 0

    def _resume_without_record(self, folder: Path, state: Any, length: int | None) -> None:
        ranks = checkpoints.ranks_in(folder) or self._peers.size
        accumulation, step = self._args.gradient_accumulation_steps, state["global_step"]
        batch_size = state.get("train_batch_size") or self._trainer._train_batch_size
        self._position.is_resized = ranks != self._peers.size
        self._first_epoch, fraction = int(state["epoch"] or 0), (state["epoch"] or 0) % 1
        if length is None:
            length = state["max_steps"] * accumulation
        elif self._position.is_resized:
            rounded = math.floor if self._args.dataloader_drop_last else math.ceil
            samples = self._trainer.num_examples(self._original_loader)
            length = max(1, rounded(samples / (ranks * batch_size)))
            self._ticks_per_epoch = math.ceil(length / accumulation)
        self._pace = Pace(step, step, step, step)
        if batches := round(fraction * length):
            if hasattr(self._loader, "set_epoch"):
                self._loader.set_epoch(self._first_epoch)
            self._position.resume_by_count(batches, ranks, batch_size)
            self._resumes_within_epoch, self._left = True, self._position.left
            warn_inexact(self._peers, f"{folder} does not record which were used")

    def _lengths(self, step: int, steps_per_epoch: int, max_steps: int) -> tuple[int, int]:
        """The job's epochs and steps, given what is left of this epoch at this size."""
        left = steps_per_epoch
        if self._resumes_within_epoch:
            left = math.ceil((self._left or 0) / self._args.gradient_accumulation_steps)
        if self._args.max_steps > 0:
            self._pace = Pace(0, 0, max_steps, max_steps)
            later = math.ceil((max_steps - step - left) / steps_per_epoch)
            return self._first_epoch + 1 + max(0, later), max_steps
        # Negative where the job ends within this epoch.
        later = max_steps - (self._first_epoch + 1) * steps_per_epoch
        if self._first_epoch >= self._args.num_train_epochs:
            later = -left
        max_steps = step + max(0, left + later)
        last_tick = math.ceil(self._args.num_train_epochs * self._ticks_per_epoch)
        self._pace = self._pace.towards(step, max_steps, last_tick)
        return math.ceil(self._args.num_train_epochs), max_steps

    def _init_training_state(self, original: Any, *args: Any, **kwargs: Any) -> tuple[int, int]:
        original(*args, **kwargs)
        return self._first_epoch, 0

    def _create_scheduler(
        self, original: Any, num_training_steps: int, *args: Any, **kwargs: Any
    ) -> Any:
        self._is_script_s_scheduler = self._trainer.lr_scheduler is not None
        if self._args.max_steps < 0:
            num_training_steps = self._pace.last_tick
        return original(num_training_steps, *args, **kwargs)

    def _pace_scheduler(self) -> None:
        trainer, scheduler = self._trainer, self._trainer.lr_scheduler
        # Those that follow a metric have no length.
        is_by_metric = type(scheduler).__name__ in ("ReduceLROnPlateau", "GreedyLR")
        if self._args.max_steps > 0 or self._pace.is_even or is_by_metric:
            return
        lengths = [getattr(scheduler, name, 0) for name in ("total_steps", "T_max", "total_iters")]
        if not self._is_script_s_scheduler or self._pace.last_tick in lengths:
            trainer.lr_scheduler = PacedScheduler(
                scheduler, self._pace, lambda: int(trainer.state.global_step)
            )
        elif self._peers.rank == 0:
            warn(
                f"the job now ends at step {self._pace.last_step}, which the script's own "
                "scheduler may not expect; set max_steps, or make it in create_scheduler()"
            )

    # An epoch

    def _run_epoch(self, original: Any, **given: Any) -> None:
        is_resumed = self._is_first_epoch and self._checkpoint is not None
        if self._is_first_epoch:
            self._position.keep_size_if_needed()
        self._is_first_epoch = False
        self._epoch, self._trial = given["epoch"], given["trial"]
        self._taken, self._has_epoch_ended = 0, False
        given["train_dataloader"] = self._loader
        if is_resumed:
            self._pace_scheduler()
            self._resume_generators()
            self._do_what_was_put_off(given)
        if is_resumed and self._resumes_within_epoch:
            given.update(self._rest_of_epoch())
        else:
            self._left = length_of(self._original_loader)
            self._position.begin()
        original(**given)
        self._after_epoch()

    def _resume_generators(self) -> None:
        assert self._checkpoint
        step = self._trainer.state.global_step
        if self._record:
            saved = [rank["generators"] for rank in self._record["ranks"]]
            self._generators.resume(saved, self._record["distinct"], step, self._peers)
        elif checkpoints.ranks_in(self._checkpoint) == self._peers.size:
            type(self._trainer)._load_rng_state(self._trainer, str(self._checkpoint))
        else:
            self._generators.branch(step)
        is_between_epochs = not self._resumes_within_epoch or self._left == 0
        if is_between_epochs and getattr(self._loader, "persistent_workers", False):
            # Starting them draws a number, which an undisturbed run does only in its first epoch.
            states = self._generators.save()
            self._generators.branch(step)
            self._position.begin()
            iter(getattr(self._loader, "base_dataloader", self._loader))
            self._generators.load(states)

    def _do_what_was_put_off(self, given: dict[str, Any]) -> None:
        trainer, put_off = self._trainer, self._put_off
        self._put_off = {}
        if self._is_finished:
            trainer.control.should_training_stop = True
        if put_off.get("should_evaluate"):
            trainer.control.should_evaluate = True
            # The Trainer learns the path of its best checkpoint only when it saves.
            trainer.control.should_save = put_off["should_save"]
            names = ("model", "trial", "epoch", "ignore_keys_for_eval", "start_time")
            trainer._maybe_log_save_evaluate(trainer._tr_loss, None, *map(given.get, names))
        else:
            # restore_callback_states_from_checkpoint brings back the request that saved it.
            trainer.control.should_save = False

    def _rest_of_epoch(self) -> dict[str, Any]:
        accumulation, state = self._args.gradient_accumulation_steps, self._trainer.state
        left = 0 if self._trainer.control.should_training_stop else self._left
        done = self._position.done // accumulation
        if left is None:
            done = min(done, state.global_step)
            left = (state.max_steps - done) * accumulation
        # The Trainer stops for good after an epoch that has no batch, taken or skipped.
        done = done if left else max(done, 1)
        return {
            "train_dataloader": Iterated(self._loader, self._reopen if left else lambda: iter(())),
            "steps_trained_in_current_epoch": done * accumulation,
            "steps_in_epoch": done * accumulation + left,
            "num_update_steps_per_epoch": done + math.ceil(left / accumulation),
        }

    def _reopen(self) -> Iterator[Any]:
        loader, trainer = self._loader, self._trainer
        if self._is_skipped_by_script():
            skip = type(trainer).get_resumed_dataloader
            loader = skip(trainer, self._original_loader, self._position.done)
            if hasattr(loader, "set_epoch"):
                loader.set_epoch(self._epoch)
            if self._position.is_resized:
                warn_inexact(self._peers, _SKIPPED_BY_SCRIPT)
        states = self._generators.save()
        self._position.reopen()
        batches = iter(loader)
        first = list(islice(batches, 1))
        self._generators.load(states)
        yield from first
        yield from batches

    def _get_resumed_dataloader(self, _original: Any, loader: Any, _batches: int) -> Any:
        return loader

    def _load_rng_state(self, _original: Any, _checkpoint: str) -> None:
        """_resume_generators() has done it."""

    def _compute_loss(self, original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        loss = original(model, *args, **kwargs)
        if self._position.is_filler(self._taken) and getattr(loss, "requires_grad", False):
            loss.register_hook(lambda gradient: gradient * 0)
        return loss

    # Saving

    def _has_batches_left(self) -> bool:
        if self._trainer.control.should_epoch_stop:
            return False
        if self._left is not None and self._taken >= self._left:
            return False
        if self._has_epoch_ended and not self._trainer.control.should_training_stop:
            return False
        return not (self._taken and getattr(self._loader, "end_of_dataloader", False))

    def _save_checkpoint(self, original: Any, model: Any, trial: Any, **more: Any) -> None:
        trainer = self._trainer
        folder = Path(trainer._get_output_dir(trial), f"checkpoint-{trainer.state.global_step}")
        # A script's own save before the first epoch has nothing to add.
        if self._is_first_epoch:
            original(model, trial, **more)
            return
        has_batches_left = self._peers.any(self._has_batches_left())
        own = {
            "generators": self._generators.save(),
            "position": self._position.save(self._taken) if has_batches_left else None,
        }
        record = {
            "ranks": self._peers.gather(own),
            "distinct": self._generators.distinct,
            "epoch": self._epoch,
            "has_batches_left": has_batches_left,
            "has_epoch_ended": self._has_epoch_ended,
            "is_resized": self._position.is_resized,
            "put_off": self._put_off,
            "ticks_per_epoch": self._ticks_per_epoch,
            "pace": list(self._pace),
        }
        if self._args.should_save:
            checkpoints.begin_save(folder, record)
        self._peers.barrier()
        original(model, trial, **more)
        if self._args.should_save:
            checkpoints.end_save(folder)

    def _save_rng_state(self, original: Any, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        # Rank 0 goes on to write its last file, and to delete older checkpoints.
        self._peers.barrier()
