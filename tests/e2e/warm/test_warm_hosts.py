"""Hosts that import for a job before they run it: those that join, and spares."""

import pytest
from pool import until
from torchrun_support import c10d, local_endpoint
from warm_support import Installation, await_successors, early_interpreters

# It reads variables, as Lightning and PyTorch do. It lasts while there is a file "slow.HOST".
GATED = """
import os, time
import heavy
rank, was_early = os.environ["RANK"], open("/proc/self/comm").read() == "rank-early\\n"
devices = os.environ.get("CUDA_VISIBLE_DEVICES")
while os.path.exists("slow." + os.environ["MUSTER_HOST"]):
    time.sleep(0.02)
"""
RANK = """
import os, time
import gated
print("rank", gated.rank, "of", os.environ["WORLD_SIZE"], "in", os.environ["MUSTER_GENERATION"],
      "warm" if gated.was_early else "cold")
time.sleep(600)
"""
# All that muster's hook for Horovod touches.
HOROVOD = {
    "horovod/__init__.py": "",
    "horovod/common/__init__.py": "",
    "horovod/common/basics.py": """
import os
import heavy
devices = os.environ.get("CUDA_VISIBLE_DEVICES")
was_early = open("/proc/self/comm").read() == "rank-early\\n"
if was_early:
    os.makedirs(f"early.{devices}", exist_ok=True)
class HorovodBasics:
    def is_initialized(self):
        return False
    def init(self):
        print("rank", os.environ["HOROVOD_RANK"], "of", os.environ["HOROVOD_SIZE"],
              "warm" if was_early else "cold", "hooked" * hasattr(self.init, "__wrapped__"))
""",
}
WORKER = """
import time
from horovod.common.basics import HorovodBasics
HorovodBasics().init()
time.sleep(600)
"""

pytestmark = pytest.mark.slow


@pytest.fixture
def python(pool):
    installation = Installation(pool.dir / "venv")
    installation.add({"gated.py": GATED, **HOROVOD})
    (pool.dir / "rank.py").write_text(RANK)
    (pool.dir / "worker.py").write_text(WORKER)
    return installation.python


def test_growth_waits_for_the_imports_of_a_host_that_joins(pool, python):
    first = pool.agent("a")
    job = pool.submit("--min 1 --max 2", [python, "rank.py"])
    await_successors(first, job)
    (pool.dir / "slow.b").touch()

    second = pool.agent("b")
    until(lambda: early_interpreters(second))
    waiting = job.until(lambda status: status["detail"].endswith("its imports are done on b"))
    assert (waiting["state"], waiting["generation"]) == ("running", 0)

    (pool.dir / "slow.b").unlink()
    assert [job.says(rf"rank {rank} of 2 in 1 (\w+)")[1] for rank in "01"] == ["warm", "warm"]


def test_a_spare_is_warm_and_a_host_that_is_drained_holds_nothing(pool, python):
    pool.add("abc")
    job = pool.submit("--min 2", [python, "rank.py"])
    await_successors(pool.agents["c"], job)

    pool.do("drain", "b")
    assert [job.says(rf"rank {rank} of 2 in 1 (\w+)")[1] for rank in "01"] == ["warm", "warm"]
    assert job.hosts() == ["a", "c"]
    until(lambda: not early_interpreters(pool.agents["b"]))


@pytest.mark.parametrize(("flags", "how"), [("", "warm"), ("--trust-network", "cold")])
def test_a_torchrun_node_takes_imports_only_from_one_with_the_token(pool, python, flags, how):
    words = ["torchrun", *f"{c10d(local_endpoint(), '1:2')} {flags} rank.py".split()]
    env = {"PYTHON_EXEC": python, "CUDA_VISIBLE_DEVICES": "7"}
    first = pool.spawn(*words, env=env)
    first.says("rank 0 of 1 in 0 cold")
    first.says("the next ranks have done their imports")

    second = pool.spawn(*words, env=env)
    assert first.says(r"rank 0 of 2 in 1 (\w+)")[1] == "warm"
    assert second.says(r"rank 1 of 2 in 1 (\w+)")[1] == how


def test_a_torchrun_node_that_lacks_rank_0_s_folder_goes_by_its_own_ranks(pool, python):
    (pool.dir / "first").mkdir()
    words = "torchrun", *c10d(local_endpoint(), "1:2").split(), pool.dir / "rank.py"
    first = pool.spawn(*words, env={"PYTHON_EXEC": python}, prefix=["env", "--chdir=first"])
    first.says("the next ranks have done their imports")
    (pool.dir / "first").rename(pool.dir / "hidden")

    second = pool.spawn(*words, env={"PYTHON_EXEC": python})
    second.says("(?s)restart cold.*rank 1 of 2 in 1 cold.*the next ranks have done their imports")


def test_a_horovod_worker_is_warm_and_has_both_hooks(pool, python):
    agent = pool.agent("a")
    job = pool.submit("--horovod --min 1", [python, "worker.py"])
    job.says("rank 0 of 1 cold hooked")
    await_successors(agent, job)

    pool.do("signal", job.id, "KILL")
    assert job.says(r"(?s)reset 1.*rank 0 of 1 (\w+ \w*)")[1] == "warm hooked"


def test_horovodrun_s_early_imports_see_the_launcher_s_gpus(pool, python):
    flags = "-np", 1, "--min-np", 1
    pool.spawn("horovodrun", *flags, python, "worker.py", env={"CUDA_VISIBLE_DEVICES": "7"})
    assert until(lambda: list(pool.dir.glob("early.*"))) == [pool.dir / "early.7"]


def test_a_job_that_can_have_no_reset_holds_nothing(pool, python):
    agent = pool.agent("a", slots=2)
    once = pool.submit("--min 1 --reset-limit 0", [python, "rank.py"])
    once.says("rank 0 of 1")
    other = pool.submit("--min 1", [python, "rank.py"])
    await_successors(agent, other)
    assert len(early_interpreters(agent)) == 1
