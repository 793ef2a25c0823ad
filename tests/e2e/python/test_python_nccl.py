"""What muster.torch does about NCCL, as far as that shows without a GPU."""

import importlib.metadata
import queue
from unittest import mock

import pytest
from pool import ROOT
from script_support import results_of
from two_rank_support import submit

pytestmark = [pytest.mark.torch, pytest.mark.in_place, pytest.mark.timeout(300)]
IS_2_6 = importlib.metadata.version("torch").startswith("2.6.")
needs_abort = pytest.mark.skipif(IS_2_6, reason="ProcessGroup.abort came in PyTorch 2.7")


@pytest.fixture(autouse=True)
def _imports():
    """Not at the top, where collecting the quick tests would pay for it."""
    global torch, dist  # noqa: PLW0603
    import torch
    import torch.distributed as dist

    yield
    if dist.is_initialized():
        dist.destroy_process_group()


def test_nccl_is_bound_to_the_gpu_of_the_process_whatever_its_local_rank(monkeypatch):
    from muster.torch._group import initialize

    for name, value in ("MUSTER_JOB", "1"), ("MUSTER_DEVICE", "1"), ("LOCAL_RANK", "0"):
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    bound = {}
    monkeypatch.setattr(
        dist, "init_process_group", lambda name, **more: bound.update({name: more.get("device_id")})
    )
    initialize(None, None)
    initialize("gloo", None)
    assert bound == {"nccl": torch.device("cuda", 1), "gloo": None}


def test_each_group_is_aborted_once_and_a_late_one_too(monkeypatch):
    from muster.torch._recovery import nccl

    groups, aborter = [mock.Mock()], nccl.Aborter()
    monkeypatch.setattr(nccl, "groups", lambda: groups)
    aborter.abort()
    groups.append(mock.Mock())
    aborter.finish()
    assert [group.abort.call_count for group in groups] == [1, 1]


def test_an_abort_that_fails_is_reported_once_the_others_have_run(monkeypatch):
    from muster.torch._recovery import nccl

    groups = [mock.Mock(**{"abort.side_effect": RuntimeError("no")}), mock.Mock()]
    monkeypatch.setattr(nccl, "groups", lambda: groups)
    with pytest.raises(RuntimeError, match="no"):
        nccl.Aborter().abort()
    groups[1].abort.assert_called_once()


@pytest.mark.skipif(IS_2_6, reason="get_error came in PyTorch 2.7")
def test_an_error_that_nccl_only_records_is_reported(monkeypatch):
    from muster.torch._recovery import nccl

    group, errors = mock.Mock(group_name="0"), queue.SimpleQueue()
    kinds = torch._C._distributed_c10d.ErrorType
    group._get_backend().get_error.side_effect = [kinds.SUCCESS, kinds.TIMEOUT]
    monkeypatch.setattr(nccl, "groups", lambda: [group])
    with nccl.watching(errors.put):
        assert errors.get(timeout=90) == "NCCL reports TIMEOUT in process group 0"


@pytest.mark.parametrize(
    ("version", "given", "expected"),
    [((2, 28, 9), None, "1"), ((2, 26, 2), None, "0"), ((2, 28, 9), "0", "0")],
    ids=["by default", "where they hang", "refused"],
)
def test_communicators_are_non_blocking(monkeypatch, version, given, expected):
    from muster.torch._recovery import nccl

    name = "TORCH_NCCL_USE_COMM_NONBLOCKING"
    monkeypatch.setattr(torch.cuda.nccl, "version", lambda: version)
    with mock.patch.dict("os.environ", {name: given} if given else {}, clear=True) as environment:
        nccl.configure()
        assert environment[name] == expected


def test_the_device_finishes_its_work_before_a_rollback(monkeypatch):
    from muster.torch._recovery.runner import Runner

    calls = mock.Mock()
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", calls.synchronize)
    Runner._roll_back(mock.Mock(), calls.manager, None)
    assert [name for name, *_ in calls.mock_calls] == ["synchronize", "manager.leave"]


NCCL_SETTINGS = """
@elastic
def train(state):
    names = "ASYNC_ERROR_HANDLING", "DUMP_ON_TIMEOUT", "WAIT_TIMEOUT_DUMP_MILSEC"
    return [os.environ.get("TORCH_NCCL_" + name) for name in names]

train(State())
"""


@pytest.mark.parametrize(
    ("flags", "settings"),
    [("", ["0", "0", "0"]), ("--env TORCH_NCCL_DUMP_ON_TIMEOUT=1", ["0", "1", None])],
    ids=["by default", "asked for"],
)
@pytest.mark.long
def test_pytorch_is_told_to_pause_for_nccl_dumps_only_if_they_are_asked_for(pool, flags, settings):
    assert results_of(submit(pool, NCCL_SETTINGS, f"--min 2 {flags}")) == [settings] * 2


STUCK_AS_NCCL_STARTS = """
import threading
from unittest import mock

STARTS = [
    (torch._C._distributed_c10d.Backend, "eager_connect_single_device"),
    (torch._C._distributed_c10d.Backend, "split"),
    (dist.ProcessGroupNCCL, "perform_nocolor_split"),
    (dist.ProcessGroup, "split_group"),
]
has_connected, is_aborted = threading.Event(), threading.Event()
for owner, name in STARTS:
    setattr(owner, name, lambda self: has_connected.wait() and None)
muster.torch._recovery.release.device = lambda: torch.device("cuda")

@elastic
def train(state):
    generation = int(os.environ["MUSTER_GENERATION"])
    if generation < len(STARTS):
        if dist.get_rank() == 1:
            dist.barrier()
            while not os.path.exists(f"starting-{generation}"):
                time.sleep(0.01)
            raise ValueError("a peer never comes")
        dist.barrier()
        open(f"starting-{generation}", "w").close()
        getattr(*STARTS[generation])(mock.Mock(abort=is_aborted.set))
    has_connected.set()
    return dist.get_rank() == 1 or is_aborted.wait(60)

print("began")
train(State())
"""


def test_a_rank_leaves_a_communicator_that_does_not_start_and_aborts_it_if_it_does(pool):
    job = submit(pool, STUCK_AS_NCCL_STARTS, "--min 2 --max-failures 4 --backoff 0")
    assert results_of(job) == [True, True]
    assert job.logs().count("began") == 2


ON_THE_STAND_IN = f"""
sys.path.append("{ROOT}/tests/standins")
import slow_nccl

def sum_of_ones(group=None):
    ones = torch.ones(1)
    dist.all_reduce(ones, group=group)
    if ones.item() != dist.get_world_size():
        print("unreduced")
    return ones

print("began")
"""

CALLS_DURING_THE_ABORT = """
@elastic(backend=slow_nccl.NAME)
def train(state):
    groups = None, dist.new_group()
    while state.step < 4:
        if state.step == 2 and os.environ["MUSTER_GENERATION"] == "0":
            die_once(1)
            slow_nccl.abort_has_begun.wait()
        for group in groups * 2:
            try:
                state.sum += sum_of_ones(group).item()
            except RuntimeError:
                print("refused in rank", dist.get_rank())
        state.step += 1
        state.commit()
    return state.sum

train(State(step=0, sum=0))
"""


@needs_abort
def test_no_collective_returns_unreduced_during_a_slow_abort(pool):
    job = submit(pool, ON_THE_STAND_IN + CALLS_DURING_THE_ABORT, "--min 2 --max-failures 1")
    assert results_of(job) == [32, 32]
    logs = job.logs()
    assert "unreduced" not in logs
    assert logs.count("refused in rank 0") == 4
    assert logs.count("began") == 3
    assert "NO SURVIVING RANK" not in logs


ABORTED_IN_FLIGHT = """
model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(model.weight)

@elastic(backend=slow_nccl.NAME)
def train(state):
    while state.step < 4:
        if state.step == 2 and os.environ["MUSTER_GENERATION"] == "0":
            if dist.get_rank() == 1:
                while not os.path.exists("in flight"):
                    time.sleep(0.01)
                die_once(1)
            slow_nccl.when_in_flight = lambda: open("in flight", "w").close()
        model.weight.grad = -sum_of_ones().reshape(1, 1)
        state.optimizer.step()
        state.step += 1
        state.commit()
    return model.weight.item()

optimizer = torch.optim.SGD(model.parameters(), lr=1)
train(State(model=model, optimizer=optimizer, step=0, copy=os.environ["COPY"] == "True"))
"""


@needs_abort
@pytest.mark.parametrize("copy", [True, pytest.param(False, marks=pytest.mark.long)])
def test_the_result_of_an_aborted_collective_is_never_committed(pool, copy):
    flags = f"--min 2 --max-failures 1 --env COPY={copy}"
    job = submit(pool, ON_THE_STAND_IN + ABORTED_IN_FLIGHT, flags)
    assert results_of(job) == [8, 8]
    logs = job.logs()
    assert logs.count("unreduced") == 1
    assert logs.count("began") == 3
    assert "NO SURVIVING RANK" not in logs


WITHOUT_AN_ABORT = """
if hasattr(dist.ProcessGroup, "abort"):
    del dist.ProcessGroup.abort

@elastic(backend=slow_nccl.NAME)
def train(state):
    return [sum_of_ones().item(), bool(muster.torch._group.Group.current._agent)]

train(State())
"""


@pytest.mark.long
def test_nccl_without_an_abort_is_named_at_the_start(pool):
    job = submit(pool, ON_THE_STAND_IN + WITHOUT_AN_ABORT)
    assert results_of(job) == [[2, False]] * 2
    assert job.logs().count("cannot abort NCCL (it has no ProcessGroup.abort), so each reset") == 2
