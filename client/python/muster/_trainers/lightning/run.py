"""One call of Trainer.fit(), resumed by samples rather than by steps.

Lightning restores its counters but reads the data from the epoch's start, and a callback has no
say in that. So this overrides methods of the two training loops, for the one call.
"""

from __future__ import annotations

import contextlib
import inspect
import math
from functools import partial
from itertools import chain, islice
from typing import Any, Callable, NamedTuple

from muster import _streaming
from muster._trainers.lightning.loader_position import LoaderPosition, has_state, states_after_epoch
from muster._trainers.lightning.schedule import FreshSchedulers
from muster._trainers.overrides import Overrides
from muster._trainers.peers import Peers
from muster._trainers.position import Position, StreamPosition, length_of, warn_inexact
from muster._trainers.rng_state import Generators
from muster._trainers.sampler_position import SamplerPosition, add_generators_of, has_batch_sampler

RECORD = "muster"
_COUNTS = ("ready", "started", "processed", "completed")


def can_follow(trainer: Any) -> bool:
    names = ("_load_combined_loader_states", "is_resuming", "restarted_mid_epoch")
    return all(hasattr(trainer.fit_loop, name) for name in names)


def _set(tracker: Any, count: int) -> None:
    for name in _COUNTS:
        setattr(tracker, name, count)


class Stops(NamedTuple):
    """Called where all of Lightning's own work for a batch, an epoch or the fit is done."""

    after_batch: Callable[[], None]
    after_epoch: Callable[[], None]
    after_fit: Callable[[], None]


class Run:
    def __init__(
        self, trainer: Any, peers: Peers, stops: Stops, allows_inexact_resize: bool
    ) -> None:
        self._allows_inexact_resize = allows_inexact_resize
        self._trainer, self._peers, self._stops = trainer, peers, stops
        self._fit, self._loop = trainer.fit_loop, trainer.fit_loop.epoch_loop
        self._generators = Generators(trainer.strategy.root_device)
        self._position: Position | None = None
        self._schedulers: FreshSchedulers | None = None
        self._is_resized = False
        # From the checkpoint's loading until training goes on from it.
        self._is_resuming = self._resumes_within_epoch = False
        self._record: dict[str, Any] | None = None
        self._epoch: int | None = None
        # Lightning's count of the epoch's batches, where it began or resumed and at the last step.
        self._first_batch = self._stepped_batch = 0
        self._step = self._logger_step = 0
        self._is_exhausted = False
        self._whole_epoch: tuple[Any, Any] | None = None

        self._overrides = Overrides()
        for loop, name, replacement in (
            (self._fit, "run", self._run),
            (self._fit, "setup_data", self._setup_data),
            (self._fit, "_load_combined_loader_states", self._follow_loader),
            (self._fit, "on_run_start", self._start_training),
            (self._fit, "on_advance_end", self._end_epoch),
            (self._loop, "reset", self._reset_counts),
            (self._loop, "on_run_start", self._start_epoch),
            (self._loop, "on_advance_end", self._end_batch),
        ):
            self._overrides.add(loop, name, replacement)
        self._opening = contextlib.ExitStack()

    def close(self) -> None:
        self._overrides.undo()

    # The checkpoint

    def load(self, checkpoint: dict[str, Any]) -> None:
        self._record = checkpoint.get(RECORD)
        self._is_resuming = "loops" in checkpoint and bool(
            self._record or checkpoint["global_step"]
        )

    def keep_fresh_schedulers(self) -> None:
        # Only estimated_stepping_batches sets up the data this early.
        if self._is_resuming and self._fit._combined_loader is not None:
            self._schedulers = FreshSchedulers(self._trainer)

    def save(self, checkpoint: dict[str, Any], is_leaving: bool) -> None:
        """A collective."""
        if self._epoch is None:
            if self._record:
                checkpoint[RECORD] = self._record
            return
        self.count_step()
        taken = self._stepped_batch - self._first_batch
        position = None if self._is_exhausted else self._position
        own: dict[str, Any] = {
            "generators": self._generators.save(),
            "position": position.save(taken) if position else None,
        }
        if self._is_exhausted and self._has_loader_states():
            own["loaders"] = states_after_epoch(self._fit._combined_loader)
        checkpoint[RECORD] = {
            "ranks": self._peers.gather(own),
            "distinct": self._generators.distinct,
            "epoch": self._epoch,
            "batches": self._stepped_batch,
            "has_batches_left": not self._is_exhausted,
            "is_resized": self._is_resized,
            "logger_step": self._logger_step,
            "stopped_early": is_leaving and bool(self._trainer.should_stop),
        }

    def count_step(self) -> None:
        """A checkpoint has no gradients, so the batches since the last step count as unused."""
        progress, step = self._loop.batch_progress, self._trainer.global_step
        is_last = progress.is_last_batch or progress.current.processed >= self._fit.max_batches
        is_last = is_last and progress.current.processed == progress.current.ready
        if step != self._step:
            self._logger_step = self._loop._batches_that_stepped + 1
        if step != self._step or is_last:
            self._step, self._stepped_batch = step, progress.current.processed
            self._is_exhausted = self._is_exhausted or is_last
            if isinstance(self._position, LoaderPosition):
                self._position.forget_before(self._stepped_batch - self._first_batch)

    def is_filler(self) -> bool:
        taken = self._loop.batch_progress.current.processed - self._first_batch
        return self._position is not None and self._position.is_filler(taken)

    def has_more_to_do_for_batch(self) -> bool:
        """A collective, since each rank reads its own clock for a validation by time."""
        loop = self._loop
        return self._peers.any(loop.done or loop._should_check_val_fx(self._fit._data_fetcher))

    # The data

    def _setup_data(self, original: Any) -> None:
        before = self._fit._data_fetcher
        with self._opening:
            original()
        if self._fit._data_fetcher is not before:
            self._watch_stream()

    def _follow_loader(self, load_states: Any) -> None:
        """Called when setup_data() has the loaders, and is about to iterate over them."""
        trainer, combined = self._trainer, self._fit._combined_loader
        loaders = combined.flattened
        add_generators_of(loaders[0], self._generators)
        replicas = (trainer.distributed_sampler_kwargs or {}).get("num_replicas", self._peers.size)
        if (
            "dataloader_iter"
            in inspect.signature(trainer.lightning_module.training_step).parameters
        ):
            if not self._allows_inexact_resize:
                raise TypeError(
                    "training_step() takes dataloader_iter, so muster cannot tell which batches it "
                    "has trained on, and a reset could repeat or skip some; let it take a batch, "
                    "or accept that with MusterCallback(allow_inexact_resize=True)"
                )
            self._position = None
        elif len(loaders) == 1 and has_batch_sampler(loaders[0]):
            self._position = position = SamplerPosition(
                loaders[0], self._peers, self._generators, replicas == self._peers.size
            )
            position.stops_at_length = loaders[0].num_workers == 0
            combined.flattened = [position.loader]
        elif len(loaders) == 1 and has_state(loaders[0]):
            _streaming.make_exact()
            self._position = LoaderPosition(loaders[0], self._peers, self._generators)
        else:
            sizes = [getattr(loader, "batch_size", None) for loader in loaders]
            self._position = StreamPosition(self._peers, self._generators, None, sizes[0])
            if len(loaders) > 1:
                self._position.why_a_resize_is_inexact = "several loaders are combined"
        if self._position is None:
            load_states()
            return
        self._position.is_resized = self._is_resized
        self._position.allows_inexact_resize = self._allows_inexact_resize
        self._position.begin()
        self._track()

    def _has_loader_states(self) -> bool:
        loaders = self._fit._combined_loader.flattened
        return not isinstance(self._position, SamplerPosition) and any(map(has_state, loaders))

    def _load_states_between_epochs(self) -> None:
        """Not in setup_data(), whose iterator takes a batch and is then dropped."""
        states = self._fit._combined_loader_states_to_load
        ranks = self._record["ranks"] if self._record else []
        if len(ranks) == self._peers.size and "loaders" in ranks[0]:
            states = ranks[self._peers.rank]["loaders"]
        generators = self._generators.save()
        self._fit._combined_loader._load_state_dicts(states)
        # A StatefulDataLoader now opens the finished epoch, for which it draws a seed.
        self._fit._combined_loader._state_dicts()
        self._generators.load(generators)

    def _track(self) -> None:
        """Until `_opening` is left."""
        if isinstance(self._position, SamplerPosition):
            self._opening.enter_context(self._position.tracked())

    def _watch_stream(self) -> None:
        if not isinstance(self._position, (StreamPosition, LoaderPosition)):
            return
        fetcher = self._fit._data_fetcher
        # iter() would start the CombinedLoader again.
        rest = iter(partial(next, fetcher.iterator), self)
        fetcher.iterator = self._position.watch(chain(fetcher.batches, rest))
        fetcher.batches = list(islice(fetcher.iterator, len(fetcher.batches)))

    def _reopen(self) -> None:
        assert self._position
        states = self._generators.save()
        self._position.reopen()
        # Persistent workers that setup_data() started have the seeds of the job's first start.
        self._fit._combined_loader.reset()
        with self._opening:
            self._track()
            iter(self._fit._data_fetcher)
        self._watch_stream()
        self._position.catch_up()
        self._generators.load(states)

    # Resuming

    def _run(self, original: Any) -> None:
        if self._is_resuming:
            self._resume()
        original()
        self._stops.after_fit()

    def _read_counts(self) -> tuple[int, int, bool]:
        """The epoch, its batches done, and whether it has more."""
        if record := self._record:
            return record["epoch"], record["batches"], record["has_batches_left"]
        epochs, progress = self._fit.epoch_progress.current, self._loop.batch_progress
        has_more = epochs.started > epochs.processed and not progress.is_last_batch
        return max(0, epochs.started - 1), progress.current.processed, has_more

    def _resume(self) -> None:
        """Sets Lightning's counters to one of two states: within an epoch, or before one."""
        trainer, fit, record = self._trainer, self._fit, self._record
        if record and record["stopped_early"]:
            trainer.should_stop = True
        if 0 <= trainer.max_steps <= trainer.global_step or trainer.should_stop:
            return
        epoch, batches, has_more = self._read_counts()
        is_new_size = record is not None and len(record["ranks"]) != self._peers.size
        self._is_resized = is_new_size or bool(record and record["is_resized"])
        loaded = fit.epoch_progress.state_dict()
        self._set_epoch(epoch, is_within=True)
        fit.setup_data()
        if self._position is None:
            fit.epoch_progress.load_state_dict(loaded)
            if has_more:
                warn_inexact(self._peers, "training_step() fetches its own batches")
            return
        self._position.is_resized = self._is_resized

        left = self._resume_position(epoch, batches) if has_more else 0
        self._resumes_within_epoch = left > 0
        if has_more and not left:
            # Lightning does this with an epoch's last batch, which at this size is behind it.
            self._loop.update_lr_schedulers("epoch", update_plateau_schedulers=False)
        self._set_epoch(epoch if left else epoch + 1, is_within=left > 0)
        progress = self._loop.batch_progress
        _set(
            progress.total, progress.total.processed - max(0, progress.current.processed - batches)
        )
        _set(progress.current, self._first_batch)
        progress.is_last_batch = False
        self._loop.restarting = False
        self._loop._batches_that_stepped = record["logger_step"] if record else trainer.global_step
        if left:
            fit._restarting = True
        else:
            fit.on_iteration_done()
        if is_new_size:
            self._move_schedulers(epoch, left)

    def _set_epoch(self, epoch: int, is_within: bool) -> None:
        for tracker in (self._fit.epoch_progress.total, self._fit.epoch_progress.current):
            _set(tracker, epoch)
            tracker.ready = tracker.started = epoch + is_within

    def _accumulation_in(self, epoch: int) -> int:
        """GradientAccumulationScheduler acts at an epoch's start, which a resumed one lacks."""
        for callback in self._trainer.callbacks:
            if hasattr(callback, "get_accumulate_grad_batches"):
                return int(callback.get_accumulate_grad_batches(epoch))
        return int(self._trainer.accumulate_grad_batches)

    def _resume_position(self, epoch: int, batches: int) -> float:
        """Returns the number of batches left, and sets Lightning's length of the epoch to match."""
        trainer, fit, position = self._trainer, self._fit, self._position
        assert position
        accumulation = self._accumulation_in(epoch)
        saved = [rank["position"] for rank in self._record["ranks"]] if self._record else []
        if saved and all(saved):
            position.resume(saved)
        else:
            position.resume_by_count(batches - batches % accumulation, self._peers.size, None)
            warn_inexact(self._peers, f"{trainer.ckpt_path} does not record which were used")

        done, left = position.done, math.inf if position.left is None else position.left
        if left == math.inf or fit.max_batches < (
            length_of(fit._combined_loader.flattened[0]) or 0
        ):
            # A number of batches is the same at every size, and a fraction is not.
            limit = trainer.limit_train_batches
            done = batches if isinstance(limit, int) and limit == fit.max_batches else done
            left = max(0, min(left, fit.max_batches - done))
        # Lightning steps when its count of batches is a multiple of the accumulation.
        self._first_batch = done - done % accumulation
        if 0 < left < math.inf:
            self._whole_epoch = fit.max_batches, trainer.val_check_batch
            fit.max_batches = self._first_batch + left
            if trainer.val_check_batch and isinstance(trainer.val_check_interval, float):
                trainer.val_check_batch = max(1, int(fit.max_batches * trainer.val_check_interval))
        return left

    def _move_schedulers(self, epoch: int, left: float) -> None:
        trainer = self._trainer
        whole = self._whole_epoch[0] if self._whole_epoch else self._fit.max_batches
        if not self._schedulers or trainer.max_epochs < 0 or whole == math.inf:
            return
        per_epoch = math.ceil(whole / trainer.accumulate_grad_batches)
        total = per_epoch * trainer.max_epochs
        to_come = (
            total - (epoch + 1) * per_epoch + math.ceil(left / trainer.accumulate_grad_batches)
        )
        if trainer.max_steps >= 0:
            total = min(total, trainer.max_steps)
            to_come = min(to_come, trainer.max_steps - trainer.global_step)
        self._schedulers.move_to(max(0, total - to_come))

    def _start_training(self, original: Any) -> None:
        original()
        if self._position:
            self._position.keep_size_if_needed()
        if not self._is_resuming:
            return
        # After on_train_start(), in which a script may seed.
        self._is_resuming, record, step = False, self._record, self._trainer.global_step
        if record:
            saved = [rank["generators"] for rank in record["ranks"]]
            self._generators.resume(saved, record["distinct"], step, self._peers)
        else:
            self._generators.branch(step)
        if self._position and not self._resumes_within_epoch:
            self._start_persistent_workers()

    def _start_persistent_workers(self) -> None:
        """That draws a number, which an undisturbed run does only in its first epoch."""
        combined = self._fit._combined_loader
        if any(getattr(loader, "persistent_workers", False) for loader in combined.flattened):
            states = self._generators.save()
            self._generators.branch(self._trainer.global_step)
            combined.reset()
            iter(combined)
            self._generators.load(states)

    # An epoch

    def _reset_counts(self, original: Any) -> None:
        if not self._resumes_within_epoch:
            original()

    def _start_epoch(self, original: Any, fetcher: Any) -> None:
        trainer, fit = self._trainer, self._fit
        if self._resumes_within_epoch:
            trainer.accumulate_grad_batches = self._accumulation_in(trainer.current_epoch)
            self._reopen()
            fetcher.fetched = 0
            original(fetcher)
            if fetcher.length is not None:
                fetcher.length = fit.max_batches
            # Lightning would otherwise leave out the schedulers at this epoch's end.
            self._resumes_within_epoch = fit._restarting = False
        else:
            # Otherwise Lightning keeps the iterator that setup_data() made.
            iterates = trainer.current_epoch > 0 and not (fit.is_resuming or self._loop.restarting)
            with self._opening:
                if iterates and self._position:
                    if self._epoch is None and self._has_loader_states():
                        self._load_states_between_epochs()
                    self._position.begin()
                    self._track()
                original(fetcher)
            if iterates:
                self._watch_stream()
        self._first_batch = self._stepped_batch = self._loop.batch_progress.current.processed
        self._epoch, self._step = trainer.current_epoch, trainer.global_step
        self._logger_step, self._is_exhausted = self._loop._batches_that_stepped, False
        self._record = None

    def _end_batch(self, original: Any, fetcher: Any) -> None:
        self.count_step()
        original(fetcher)
        if not self._loop.done:
            self._stops.after_batch()

    def _end_epoch(self, original: Any) -> None:
        trainer = self._trainer
        is_cut_short = trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step
        self.count_step()
        self._is_exhausted = self._is_exhausted or not is_cut_short
        original()
        if self._whole_epoch:
            self._fit.max_batches, trainer.val_check_batch = self._whole_epoch
            self._whole_epoch = None
        self._stops.after_epoch()
