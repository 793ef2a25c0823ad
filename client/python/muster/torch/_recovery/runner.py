"""Takes this process from one generation of its job to the next."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch.distributed import HashStore, PrefixStore, TCPStore  # type: ignore[attr-defined]

from muster._agent import Agent, Hook
from muster._library import Reset, Stage, View
from muster._watch import restart_watch
from muster.torch import _internals
from muster.torch._group import Group, Leave, device, initialize
from muster.torch._recovery import nccl, teardown
from muster.torch._recovery.release import Connector, guard_gloo_waits
from muster.torch._recovery.stuck import StuckWatch
from muster.torch._state_manager import StateLostError, StateManager

T = TypeVar("T")

ABORT_TIMEOUT = 60
ROLLBACK_TIMEOUT = 120
# They end at once, unless one is in a wait that the abort could not end.
GLOO_THREADS_TIMEOUT = 10
STORE_CONNECT_TIMEOUT = timedelta(seconds=30)


@dataclass(frozen=True)
class Options:
    backend: str | None
    timeout: timedelta | None
    finalizers: Sequence[Hook]
    finalize_timeout: float
    health_checks: Sequence[Hook]
    health_check_timeout: float
    unwind_timeout: float | None


def _is_about_a_peer(agent: Agent, error: BaseException) -> bool:
    if isinstance(error, (dist.DistNetworkError, dist.DistStoreError)):
        return True
    # Gloo's errors are plain RuntimeErrors.
    if isinstance(error, RuntimeError) and agent.is_lost_peer(str(error)):
        return True
    return error.__cause__ is not None and _is_about_a_peer(agent, error.__cause__)


@contextlib.contextmanager
def _cheap_collections() -> Iterator[None]:
    """A reset collects garbage. Passing over all that the imports made would take most of it."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _warm_up() -> None:
    """A first step imports and sets up much. A newcomer does that before it holds anyone up."""
    # A warm-up that fails only costs time later, and the real thing then says why.
    with contextlib.suppress(Exception), torch.random.fork_rng(devices=[]):
        with _internals.without_flight_recorder():
            initialize("gloo", None, store=HashStore(), rank=0, world_size=1)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8, device="cpu"))
        model(torch.ones(8, 8, device="cpu")).sum().backward()
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        # Beneath the step hooks, which would take it for one of the job's.
        vars(torch.optim.SGD.step)["__wrapped__"](optimizer)
    teardown.destroy_groups()


class Runner:
    def __init__(self, agent: Agent) -> None:
        if dist.is_initialized():
            raise RuntimeError("@elastic makes the process group; remove init_process_group")
        teardown.track_wrappers()
        _warm_up()
        guard_gloo_waits()
        self._agent = agent
        self._connector = Connector(agent)
        self._group: Group | None = None
        self._aborter = nccl.Aborter()
        self._stuck_watch: StuckWatch | None = None
        self._old_backends: list[object] = []
        self._thread_id = threading.get_ident()
        self._is_at_commit = False
        self._is_exiting = False
        self._pid = os.getpid()
        agent.set_progress(_internals.count_collectives)
        atexit.register(self._close)

    def _close(self) -> None:
        if self._group and os.getpid() == self._pid:
            self._agent.exiting()
            teardown.destroy_groups()

    def run(self, manager: StateManager, options: Options, enter: Callable[[Group], T]) -> T:
        """Calls `enter` in each generation until it returns."""
        if self._is_exiting:
            raise RuntimeError("an elastic function has ended this rank; let the process exit")
        self._thread_id = threading.get_ident()
        with contextlib.ExitStack() as stack:
            stack.callback(self._stop_stuck_watch)
            self._add_hooks(stack, manager, options)
            stack.enter_context(_cheap_collections())
            try:
                return self._run_generations(options, enter)
            except BaseException:
                # Now, since the script may close the group on its way out, which upsets the peers.
                self._is_exiting = True
                self._agent.exiting()
                raise

    def _run_generations(self, options: Options, enter: Callable[[Group], T]) -> T:
        while True:
            # An earlier elastic function leaves its generation for this one to go on in.
            view = None if self._group else self._join()
            self._is_at_commit = False
            restart_watch()
            try:
                if view:
                    self._group = self._connect(view, options)
                assert self._group
                with nccl.watching(functools.partial(self._agent.fail, lost_peer=True)):
                    return enter(self._group)
            except Leave as leave:
                self._is_at_commit = leave.is_at_commit
            except StateLostError:
                raise
            except Exception as error:
                self._report_error(error)
            self._group = None
            _internals.clear_mesh_caches()

    def _add_hooks(
        self, stack: contextlib.ExitStack, manager: StateManager, options: Options
    ) -> None:
        def add(stage: Stage, hooks: Sequence[Hook], timeout: float) -> None:
            for hook in hooks:
                stack.enter_context(self._agent.hook(stage, hook, timeout))

        self._agent.set_return_timeout(options.unwind_timeout or 0)
        add(Stage.ABORT, [self._abort], ABORT_TIMEOUT)
        add(Stage.FINALIZE, [self._destroy_groups], ROLLBACK_TIMEOUT)
        add(Stage.FINALIZE, [self._end_gloo_threads], GLOO_THREADS_TIMEOUT)
        add(Stage.FINALIZE, [functools.partial(self._roll_back, manager)], ROLLBACK_TIMEOUT)
        add(Stage.FINALIZE, options.finalizers, options.finalize_timeout)
        add(Stage.HEALTH_CHECK, options.health_checks, options.health_check_timeout)

    def _join(self) -> View:
        view = self._agent.join()
        if not view:
            sys.exit(0)
        nccl.configure()
        # PyTorch would connect lazily, past the guard.
        os.environ.pop("TORCH_GLOO_LAZY_INIT", None)
        return view

    def _connect(self, view: View, options: Options) -> Group:
        # New processes may take long to come, and this is the wait that a reset ends cleanly.
        try:
            self._agent.barrier()
        except OSError as error:
            raise dist.DistNetworkError(f"the generation's store went away: {error}") from None
        store = self._connector.connect(
            lambda: TCPStore(view.store_address, view.store_port, timeout=STORE_CONNECT_TIMEOUT)
        )
        store.set_timeout(options.timeout or dist.constants.default_pg_timeout)
        initialize(
            options.backend,
            options.timeout,
            store=PrefixStore("default_pg", store),
            rank=view.rank,
            world_size=view.world_size,
        )
        return Group(view.generation, self._agent, options.timeout)

    def _report_error(self, error: Exception) -> None:
        if self._agent.poll() == Reset.URGENT:
            return
        lost_peer = _is_about_a_peer(self._agent, error)
        # A time-out may be the script's own doing, as when only some ranks call a collective.
        if lost_peer and "timed out" not in str(error).lower():
            # Formatting a traceback reads source files, and the job is waiting.
            self._agent.fail(f"{type(error).__name__}: {error}", lost_peer=True)
            return
        text = traceback.format_exc()
        sys.stderr.write(text)
        sys.stderr.flush()
        self._agent.fail(text, lost_peer)

    def _abort(self, _view: View) -> None:
        self._connector.abort()
        self._aborter.abort()
        # PyTorch may yet register a group that had just connected, and so was not aborted.
        self._stuck_watch = StuckWatch(self._thread_id, self._aborter.abort)

    def _stop_stuck_watch(self) -> None:
        if self._stuck_watch:
            self._stuck_watch.stop()
            self._stuck_watch = None

    def _destroy_groups(self, _view: View) -> None:
        self._stop_stuck_watch()
        self._aborter.finish()
        self._old_backends = teardown.destroy_groups()
        gc.collect()

    def _end_gloo_threads(self, _view: View) -> None:
        if not self._is_at_commit:
            self._old_backends.clear()
            return
        # Gloo takes 10 ms over it, and at a commit none of its threads is still at work.
        threading.Thread(target=self._old_backends.clear, name="muster-gloo-end").start()

    def _roll_back(self, manager: StateManager, _view: View) -> None:
        # Work that is queued on any stream could write to the state after the rollback.
        if torch.cuda.is_initialized():
            torch.cuda.synchronize(device())
        manager.leave(self._is_at_commit)
