"""muster.run, the reports and the watch, from ranks that do not use PyTorch."""

import json
import os
import subprocess
import sys
import time
from fractions import Fraction

import cloudpickle
import muster
import pytest
from pool import MUSTER, clean_environment, is_alive, until

pytestmark = pytest.mark.slow

cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture(autouse=True)
def _no_pool(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("MUSTER_BIN", MUSTER)


def rank():
    return int(os.environ["RANK"])


def test_outside_muster_it_does_nothing_and_needs_no_torch():
    script = """
import sys, muster
muster.heartbeat(1); muster.report(loss=1); muster.report_dataset("a", 1); muster.end_watch()
with muster.pause_watch(): print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_results_come_in_rank_order_and_callbacks_hear_reports():
    ballast = os.urandom(300_000)

    def work(base, *, scale):
        muster.report_dataset("digits", 7)
        muster.report({"val/loss": float("nan")}, step=rank())
        return [{"n": base * scale}, (len(ballast), Fraction(1, 3)), None][rank()]

    events = []
    results = muster.run(work, (2,), {"scale": 5}, min=3, slots=3, callbacks=[events.append])

    assert results == [{"n": 10}, (300_000, Fraction(1, 3)), None]
    reports = {event["rank"]: event["data"] for event in events if event["kind"] == "report"}
    assert reports == {n: {"val/loss": "NaN", "step": n} for n in range(3)}
    assert {"name": "digits", "id": "7"} in [e["data"] for e in events if e["kind"] == "dataset"]


def test_it_runs_on_a_pool(pool):
    pool.add("ab")
    where = {"coordinator": pool.address, "token_file": pool.token_file}
    results = muster.run(
        lambda: os.environ["MUSTER_HOST"] + os.environ["MARK"], min=2, env={"MARK": "!"}, **where
    )
    assert sorted(results) == ["a!", "b!"]


def test_a_failure_raises_with_its_root_cause():
    def work():
        if rank() == 1:
            raise KeyError("no such column")
        time.sleep(600)

    with pytest.raises(muster.JobError, match="KeyError: 'no such column'") as caught:
        muster.run(work, min=2, slots=2, max_failures=0)
    assert caught.value.failure["rank"] == 1
    assert caught.value.exit_code == 1


def test_a_callback_that_raises_cancels_the_job():
    def work():
        muster.report(pid=os.getpid())
        time.sleep(600)

    def stop_early(event):
        if event["kind"] == "report":
            raise InterruptedError(event["data"]["pid"])

    with pytest.raises(InterruptedError) as caught:
        muster.run(work, min=1, callbacks=stop_early)
    assert not is_alive(caught.value.args[0])


def test_the_job_ends_with_its_caller():
    script = """
import muster, os, time
def work(): muster.report(pid=os.getpid()); time.sleep(600)
def die(event):
    if event["kind"] == "report": print(event["data"]["pid"], flush=True); os._exit(0)
muster.run(work, min=1, callbacks=die)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as caller:
        pid = next(int(line) for line in caller.stdout if line.strip().isdigit())
        until(lambda: not is_alive(pid))


def test_bad_calls_say_why(capfd):
    with pytest.raises(ValueError, match="load large data from a file"):
        muster.run(len, (os.urandom(1 << 20),))
    with pytest.raises(muster.JobError) as caught:
        muster.run(print, no_such_flag=1)
    assert caught.value.exit_code == 2
    assert "no-such-flag" in capfd.readouterr().err
    with pytest.raises(muster.JobError, match="over the limit"):
        muster.run(lambda: "x" * (4 << 20), min=1, max_failures=0)


def test_a_pause_is_no_hang_but_what_follows_can_be():
    def work():
        muster.heartbeat(1)
        with muster.pause_watch():
            with muster.pause_watch(60):
                pass
            time.sleep(3)
            muster.report(evaluated=True)
        time.sleep(600)

    events = []
    with pytest.raises(muster.JobError) as caught:
        muster.run(work, min=1, hang_timeout=1, max_failures=0, callbacks=events.append)
    assert caught.value.failure["kind"] == "hang"
    assert "evaluated" in json.dumps(events)


def test_other_processes_do_not_take_the_connection(capfd):
    def work():
        if not (child := os.fork()):
            muster.report(who="fork")
            os._exit(0)
        os.waitpid(child, 0)
        muster.report(who="rank")
        subprocess.check_call([sys.executable, "-c", "import muster; muster.report(who='child')"])

    events = []
    muster.run(work, min=1, callbacks=events.append)
    assert [e["data"] for e in events if e["kind"] == "report"] == [{"who": "rank"}]
    assert "".join(capfd.readouterr()).count("reports are dropped") == 1


def test_odd_values_leave_a_report_an_object():
    events = []
    odd = {"hash": 2**64, "huge": -(10**400), "\udc80": "\udc81"}
    muster.run(lambda: muster.report(odd), min=1, callbacks=events.append)
    (data,) = (event["data"] for event in events if event["kind"] == "report")
    assert data == {"hash": 2.0**64, "huge": "-Infinity", "\\udc80": "\\udc81"}
