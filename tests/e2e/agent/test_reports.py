"""Reports wait for the coordinator as output does, and a gap in them is marked."""

import re
import signal
import sys

from pool import until

REPORTS = 400
# It notes the longest that one report has held it up.
FLOOD = f"""
import muster, os, time
print("ready")
while not os.path.exists("go"):
    time.sleep(0.02)
longest = 0
for _ in range({REPORTS}):
    began = time.monotonic()
    muster.report(pad="x" * 30000)
    longest = max(longest, time.monotonic() - began)
open("flooded", "w").write(str(longest))
"""


def test_a_rank_waits_a_second_for_the_coordinator_and_then_the_gap_is_marked(pool):
    pool.agent("a")
    job = pool.submit("--min 1", [sys.executable, "-c", FLOOD])
    job.says("ready")
    pool.coordinator.signal(signal.SIGSTOP)
    (pool.dir / "go").touch()
    until((pool.dir / "flooded").exists)
    pool.coordinator.signal(signal.SIGCONT)
    assert job.wait() == 0

    events = pool.do("events", job.id, "--json")
    dropped = sum(map(int, re.findall(r'"dropped_reports": ?(\d+)', events)))
    assert dropped > 0
    assert dropped + events.count('"xxxx') == REPORTS
    assert "reports were dropped" in job.logs()
    assert float((pool.dir / "flooded").read_text()) > 0.2
