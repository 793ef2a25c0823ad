"""A PyTorch that lacks what recovery in place needs: the ranks are restarted instead."""

import re
import subprocess
import sys

import pytest
from python_support import COLD
from script_support import results_of
from two_rank_support import PRELUDE, submit

pytestmark = [pytest.mark.torch, pytest.mark.in_place, pytest.mark.timeout(300)]

COUNTS = """
del torch.nn.parallel.DistributedDataParallel._remove_autograd_hooks

@elastic
def train(state):
    print(f"generation {os.environ['MUSTER_GENERATION']} from step {state.step}.")
    while state.step < int(os.environ["STEPS"]) and not has_shrunk():
        if state.step == int(os.environ["DIES_AT"]):
            die_once(1)
        total()
        state.step += 1
        state.commit()
        if dist.get_rank() == 0:
            print(f"committed {state.step}.")
        time.sleep(0.01)
    return [state.step, bool(muster.torch._group.Group.current._agent)]

def has_shrunk():
    return dist.get_world_size() == 1

print("began")
train(State(step=0, checkpoint="state.pt", checkpoint_every=int(os.environ["EVERY"])))
"""


@pytest.mark.parametrize(
    ("flags", "step"),
    [("--checkpoint-memory 0", "5"), pytest.param("", "[67]", marks=pytest.mark.long)],
    ids=["disk", "memory"],
)
def test_after_a_failure_every_rank_restarts_from_what_was_kept(pool, flags, step):
    job = submit(pool, COUNTS, f"--min 2 --env STEPS=10 --env DIES_AT=7 --env EVERY=5 {flags}")
    assert results_of(job) == [[10, False]] * 2
    logs = job.logs()
    assert logs.count("began") == 4
    assert len(re.findall(rf"generation 1 from step {step}\.", logs)) == 2
    said = "has no DistributedDataParallel._remove_autograd_hooks, so each reset will restart"
    assert logs.count(said) == 4
    assert logs.index(said) < logs.index("generation 0 from step 0.")
    assert job.status()["failures"] == 1


@pytest.mark.parametrize("notice", ["TERM", "USR1"])
@pytest.mark.long
def test_at_a_drain_the_ranks_save_and_restart(pool, notice):
    pool.add("ab")
    script = PRELUDE + "import signal; signal.signal(signal.SIGUSR1, signal.SIG_IGN)" + COUNTS
    settings = "--env STEPS=1000000 --env DIES_AT=-1 --env EVERY=1000000"
    flags = f"{COLD} {settings} --min 1 --max 2 --settle 0 --notice-signal {notice} --grace 10m"
    job = pool.submit(flags, [sys.executable, "-c", script])
    job.says(r"committed 3\.")
    pool.do("drain", "b")
    ((resumed_at, _),) = results_of(job)
    assert resumed_at >= int(re.findall(r"committed (\d+)", job.logs())[-1])
    assert job.status()["failures"] == 0
    assert "Traceback" not in job.logs()


PRETENDS = """
torch.__version__ = type(torch.__version__)(os.environ["VERSION"])
elastic(lambda state: bool(muster.torch._group.Group.current._agent))(State())
"""


@pytest.mark.parametrize(
    ("version", "is_in_place", "said"),
    [
        ("2.5.1", False, "PyTorch 2.5.1 is too old, so each reset will restart the ranks"),
        ("2.17.0a0+git1", True, "is tested on PyTorch 2.6 to 2.16, and this is PyTorch 2.17.0a0"),
    ],
)
@pytest.mark.long
def test_a_version_outside_the_tested_range_is_named(pool, version, is_in_place, said):
    job = submit(pool, PRETENDS, f"--min 2 --env VERSION={version}")
    assert results_of(job) == [is_in_place] * 2
    assert job.logs().count(said) == 2


def test_a_tested_version_has_all_that_is_needed(pool):
    job = submit(
        pool, "elastic(lambda state: bool(muster.torch._group.Group.current._agent))(State())"
    )
    assert results_of(job) == [True, True]
    assert not re.search("PyTorch|libmuster|Gloo's", job.logs())


WITHOUT_PRIVATE_NAMES = """
import sys, torch, torch.distributed as dist

sys.modules["torch._C._distributed_c10d"] = sys.modules["torch.utils._pytree"] = None
del dist.distributed_c10d._world, dist.distributed_c10d.ProcessGroupGloo

import muster.torch
from muster.torch import _internals

print(*_internals.missing(uses_nccl=False))
print(_internals.tree_map_only(int, str, {"a": [1, (2, None)]}))
"""


def test_the_package_is_imported_without_them():
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_PRIVATE_NAMES], text=True)
    missing, mapped = output.splitlines()
    assert {"_world.pg_map", "ProcessGroupGloo", "ProcessGroup._get_backend"} <= {*missing.split()}
    assert mapped == "{'a': ['1', ('2', None)]}"
