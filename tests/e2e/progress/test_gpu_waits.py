"""How the hooks time waits on a GPU, with stand-ins for it, for PyTorch and for the clock."""

import importlib
import sys
import threading
from types import SimpleNamespace

import pytest
from pool import ROOT

STANDIN, HOOKS = ROOT / "tests/standins", ROOT / "worker/progress/python"
SYNCHRONOUS = SimpleNamespace(asyncOp=False)


class Rank:
    """In each step its GPU works for 60 ms, and then waits 40 ms for a peer."""

    def __init__(self):
        self.now, self.task, self.scale = 1000.0, -1, 1
        standin, self.hooks, waits = map(
            importlib.import_module, ["timed_gpu", "muster_page", "muster_waits"]
        )
        self.cuda = cuda = standin.make_cuda(lambda: self.now)
        self.hooks.read_clock = lambda _: round(self.now * 1e9)
        self.page, self.gpu = self.hooks.page, waits.gpu
        self.page.is_shared = True
        self.weights = SimpleNamespace(is_cuda=True, device=standin.DEVICE)
        rank = self

        class Work:
            def __init__(self, seconds=0):
                self.seconds = seconds  # For which it blocks Python, as Gloo's does.

            def wait(self):
                if self.seconds:
                    rank.now += self.seconds
                else:
                    rank.await_peer()

        class ProcessGroup:
            def allreduce(self, tensors, opts):
                rank.await_peer()

        dist = SimpleNamespace(Work=Work, ProcessGroup=ProcessGroup, is_initialized=lambda: True)
        self.dist, self.group = dist, ProcessGroup()
        torch = SimpleNamespace(
            cuda=cuda,
            distributed=dist,
            compiler=SimpleNamespace(is_dynamo_compiling=lambda: False),
            _C=SimpleNamespace(_current_graph_task_id=lambda: self.task),
        )
        waits.time_calls(torch, Work, "wait")
        waits.time_collective(torch, "allreduce")
        waits.time_stream_waits(torch)
        self.gpu.install(torch)

    def await_peer(self):
        self.cuda.current_stream(self.weights.device).run(0.04 * self.scale)

    def in_a_call(self):
        self.group.allreduce([], SYNCHRONOUS)

    def in_work(self):
        self.dist.Work().wait()

    def for_another_stream(self):
        other = self.cuda.Stream()
        other.run_until(self.cuda.main.done_at)
        with self.cuda.stream(other):
            self.in_a_call()
        self.cuda.main.wait_event(SimpleNamespace(moment=other.done_at))

    def in_a_backward_pass(self):
        self.task = 7
        in_a_thread(self.for_another_stream)
        self.task = -1

    def end_step(self):
        self.gpu.end_step(SimpleNamespace(param_groups=[{"params": [self.weights]}]))
        self.page.add_step(None)

    def train(self, steps, wait=in_a_call, lead=0.35):
        """Returns the share of waiting that the agent would read. Python is `lead` s ahead."""
        began, waited = self.now, self.page.words[self.hooks.WAITED]
        for _ in range(steps):
            self.cuda.main.run(0.06 * self.scale)
            wait(self)
            self.now = max(self.now + 0.001, self.cuda.main.done_at - lead)
            self.end_step()
        return (self.page.words[self.hooks.WAITED] - waited) / 1e9 / (self.now - began)


def in_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


@pytest.fixture
def rank(monkeypatch):
    for folder in STANDIN, HOOKS:
        monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    rank = Rank()
    for name in "muster_page", "muster_gpu", "muster_waits":
        del sys.modules[name]
    yield rank
    assert rank.cuda.broken_rules == []


@pytest.mark.parametrize("lead", [0, 0.35])
@pytest.mark.parametrize(
    "wait", [Rank.in_a_call, Rank.in_work, Rank.for_another_stream, Rank.in_a_backward_pass]
)
def test_each_way_to_wait_is_timed_however_far_python_is_ahead(rank, wait, lead):
    rank.train(10, wait, lead)
    made = rank.cuda.events_made
    assert rank.train(30, wait, lead) == pytest.approx(0.4)
    assert rank.cuda.events_made == made
    rank.train(6, lambda _: None, lead)
    assert rank.train(10, lambda _: None, lead) == 0


def test_a_wait_for_a_peers_save_does_not_stand_for_later_steps(rank):
    rank.train(5, lead=0)
    rank.scale = 20
    rank.train(1, lambda rank: [rank.in_work() for _ in range(10)], lead=0)
    assert rank.page.gpu_wait_share == pytest.approx(0.4)


def test_a_collective_that_returns_no_work_is_counted(rank):
    rank.train(5)
    assert rank.page.words[rank.hooks.COLLECTIVES] == 5
    assert not rank.page.words[rank.hooks.WAITING_SINCE]


def test_a_wait_of_pythons_counts_only_while_the_gpu_is_idle(rank):
    def wait(rank):
        rank.dist.Work(0.08).wait()

    rank.train(5, wait, lead=0)
    assert rank.train(10, wait, lead=0) == pytest.approx(0.02 / 0.081)


def test_the_waits_of_a_thread_in_the_background_do_not_count(rank):
    rank.train(20, lambda rank: in_a_thread(rank.in_work))
    assert rank.page.gpu_wait_share == 0


@pytest.mark.parametrize("lack", ["cuda", "weights", "peers"])
def test_cuda_is_left_alone_unless_the_job_trains_on_it(rank, lack):
    rank.cuda.has_begun, rank.weights.is_cuda = lack != "cuda", lack != "weights"
    rank.dist.is_initialized = lambda: lack != "peers"

    def wait(rank):
        rank.dist.Work(0.009).wait()

    assert rank.train(5, wait, lead=100) == pytest.approx(0.9)
    assert rank.cuda.events_made == 0


@pytest.mark.parametrize("captor", ["this thread", "another thread", "an extension"])
def test_a_graph_that_is_being_captured_is_left_alone(rank, captor):
    rank.train(10)
    graph = rank.cuda.CUDAGraph()
    if captor == "an extension":
        rank.cuda.capturing = rank.cuda.main
    else:
        with rank.cuda.stream(rank.cuda.main if captor == "this thread" else rank.cuda.Stream()):
            graph.capture_begin()
    records = rank.cuda.records
    assert rank.train(3) == pytest.approx(0.4)
    assert rank.cuda.records == records
    graph.capture_end()
    rank.train(10, lambda _: None)
    assert rank.page.gpu_wait_share == 0


def test_events_stay_few_if_the_gpu_hangs_or_a_step_has_no_end(rank):
    rank.train(200, lead=1000)
    assert rank.cuda.events_made <= 17 * 4
    rank.train(5, lead=0)
    for _ in range(3000):
        rank.in_a_call()
    assert rank.cuda.events_made <= 4096 + 17 * 4


def test_of_short_steps_only_some_are_timed(rank):
    rank.scale = 0.05
    rank.train(10, lead=0)
    records = rank.cuda.records
    assert rank.train(30, lead=0) == pytest.approx(0.4)
    assert 9 * 4 <= rank.cuda.records - records <= 16 * 4


def test_an_error_of_cudas_ends_the_timing_and_not_the_script(rank, capfd):
    rank.train(10)
    rank.cuda.error = RuntimeError("CUDA error: an illegal memory access was encountered")
    rank.train(5, lambda rank: rank.dist.Work(0.01).wait())
    said = "[muster: waits on the GPU are no longer timed, because of RuntimeError]\n"
    assert capfd.readouterr().err == said
