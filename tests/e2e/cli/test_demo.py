import signal
import sys

import psutil
import pytest
from pool import MUSTER, ROOT, Process, clean_environment, is_alive, until

pytestmark = pytest.mark.torch


@pytest.fixture
def demo(tmp_path):
    (tmp_path / "tmp").mkdir()
    env = {**clean_environment(), "MUSTER_BIN": MUSTER, "TMPDIR": str(tmp_path / "tmp")}
    demo = Process([sys.executable, ROOT / "examples/demo.py"], env, tmp_path / "log", tmp_path)
    yield demo
    demo.stop()


def test_ctrl_c_leaves_nothing_behind(demo, tmp_path):
    demo.says(r"step \d+ world 2")
    family = psutil.Process(demo.pid).children(recursive=True)
    demo.signal(signal.SIGINT)
    assert demo.wait() == 130
    assert "Traceback" not in demo.output()
    until(lambda: not any(is_alive(process.pid) for process in family))
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.long
def test_a_job_that_fails_fails_the_demo(demo):
    demo.says(r"step \d+ world 2")
    (run,) = (child for child in psutil.Process(demo.pid).children() if "run" in child.cmdline())
    run.terminate()
    assert demo.wait() == 1
    assert "the demo failed" in demo.output()


@pytest.mark.long
def test_it_shows_a_fault_with_its_cause_and_its_cost(demo, tmp_path):
    for stage in "Adding agent c", "world 3", "Killing agent a", "The loss has fallen":
        demo.says(stage)
    assert demo.wait() == 0
    demo.says(r"host a was lost: its agent died\. From then to the next step took \d")
    assert demo.output().count("Waiting while each agent imports") == 2
    assert list((tmp_path / "tmp").iterdir()) == []
