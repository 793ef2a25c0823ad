"""A Python with modules of its own that are slow to import, and ways to tell a warm rank."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
from pool import until

PYTHON = os.environ.get("RANK_PYTHON", sys.executable)
# Slow enough to be worth a successor, at no cost in CPU.
HEAVY = "import time\nimported_at = time.monotonic()\ntime.sleep(0.3)\n"
# Root in name would pass for any user; it is the privileges that have to go. Another user has
# them too, in the namespace that scripts/isolated makes.
UNPRIVILEGED = (
    ["setpriv", "--bounding-set=-all", "--inh-caps=-all", "--securebits=+noroot"]
    if os.geteuid() == 0
    else ["setpriv", "--ambient-caps=-all"]
)


class Installation:
    def __init__(self, folder, base=PYTHON):
        subprocess.run([base, "-m", "venv", "--without-pip", folder], check=True)
        self.python = str(folder / "bin/python")
        self.packages = next(folder.glob("lib/*/site-packages"))
        self.add({"heavy.py": HEAVY})

    def add(self, files):
        write_files(self.packages, files)


def write_files(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if text.startswith("#!"):
            path.chmod(0o755)


def await_successors(agent, job, times=1):
    """Until they are held for that many generations, or the agent has said that there are none."""

    def have_come():
        said = agent.output()
        count = said.count(f"job {job.id}: the next ranks have done their imports")
        return count >= times or f"job {job.id}: ranks restart cold" in said

    until(have_come, lambda: f"no successors in:\n{agent.output()}\n{job.logs()}")


def descendants(agent):
    return {child.pid for child in psutil.Process(agent.pid).children(recursive=True)}


def early_interpreters(agent):
    named = {
        each.pid for each in psutil.process_iter(["name"]) if each.info["name"] == "rank-early"
    }
    return descendants(agent) & named
