"""What must hold whenever the faults have stopped, and over the whole soak."""

import contextlib
import ctypes
import os
import re
import statistics
import time
from pathlib import Path

import psutil
from farm import STEADY, Finding

PR_SET_CHILD_SUBREAPER = 36
COORDINATOR_SLACK_KIB, AGENTS_SLACK_KIB = 1024, 384


def adopt_orphans():
    """From now on every process that the soak starts stays its descendant, and can be found."""
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError("cannot become a subreaper")


def check_daemons_live(farm):
    for name, daemon in farm.daemons().items():
        if daemon.popen.poll() is not None:
            raise Finding(f"{name} ended by itself with {daemon.popen.returncode}: {daemon.log}")


def check_no_clash(farm):
    if (clashes := farm.dir / "clashes").exists():
        raise Finding(f"a rank started beside an orphan: {clashes.read_text()}")


def check_trains(job):
    """At full size, and on a pool that is whole again. Returns the pids of its ranks."""
    pool = job.pool.status(job.id)
    for host in pool["hosts"]:
        if host["state"] != "ready":
            raise Finding(f"host {host['name']} is stuck, {host['state']}: {host['reason']}")
    status = pool["jobs"][0]
    ranks = [rank["state"] for rank in status["ranks"]]
    if status["state"] != "running" or ranks != ["running"] * status["max"]:
        raise Finding(f"job {job.id} is stuck, {status['state']} with {ranks}: {status['detail']}")
    in_step = rf"generation {status['generation']}: rank \d+ of \d+ goes on"
    if status["in_place"] and len(re.findall(in_step, job.logs())) != len(ranks):
        raise Finding(f"job {job.id} is stuck: its ranks have not completed a collective")
    return [rank["pid"] for rank in status["ranks"]]


def check_no_orphan(daemons, ranks):
    """There may be those daemons, an exit notifier each, and those ranks and keepers."""
    rightful = {daemon.pid for daemon in daemons}
    try:
        for pid in ranks:
            keeper = psutil.Process(pid).parent()
            if keeper.ppid() in rightful:
                rightful |= {keeper.pid, *(each.pid for each in keeper.children(recursive=True))}
        for daemon in daemons:
            children = psutil.Process(daemon.pid).children()
            rightful.update([each.pid for each in children if each.name() == "exit-notifier"][:1])
        if strays := [each for each in descendants() if each.pid not in rightful]:
            raise Finding(f"orphans: {', '.join(f'{each.name()} {each.pid}' for each in strays)}")
    except psutil.NoSuchProcess as error:
        raise Finding(f"processes keep ending: {error}") from None


def descendants():
    """Without the dead that were left to this process, which init would have reaped."""
    for child in psutil.Process().children():
        with contextlib.suppress(ChildProcessError):
            os.waitpid(child.pid, os.WNOHANG)
    return psutil.Process().children(recursive=True)


def memory_kib(pid):
    """Its own, without the pages of files, which the kernel takes and gives at will."""
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(r"^(?:RssAnon|VmSwap):\s+(\d+)", status, re.MULTILINE)))


class Gauges:
    """Memory and descriptors of the daemons that live long, each time in the same state.

    The agents of a lasting job are added up, since its store may be on any one of them.
    """

    def __init__(self):
        self.groups = {"coordinator": ["coordinator"]}
        self.groups |= {f"{kind} agents": names for kind, names in STEADY.items()}
        self.readings = {group: [] for group in self.groups}

    def read(self, farm):
        for group, names in self.groups.items():
            pids = [farm.daemons()[name].pid for name in names]
            # The least of several looks, since a command's connection takes a moment to close.
            looks = []
            for _ in range(3):
                time.sleep(0.05)
                looks.append(sum(psutil.Process(pid).num_fds() for pid in pids))
            self.readings[group].append((sum(map(memory_kib, pids)), min(looks)))

    def latest(self):
        return ", ".join("{} {}/{}".format(name, *of[-1]) for name, of in self.readings.items())

    def early_and_late(self, name):
        """The medians of the first and the last third, each as (KiB, descriptors)."""
        readings = self.readings[name]
        third = max(len(readings) // 3, 1)
        return [
            tuple(map(statistics.median_low, zip(*part, strict=True)))
            for part in (readings[:third], readings[-third:])
        ]

    def table(self):
        for name in self.readings:
            (kib, fds), (late_kib, late_fds) = self.early_and_late(name)
            yield f"{name:15} {kib:6} -> {late_kib:6} KiB {fds:4} -> {late_fds:4} descriptors"

    def check_flat(self):
        growth = []
        for name in self.readings:
            (kib, fds), (late_kib, late_fds) = self.early_and_late(name)
            slack = COORDINATOR_SLACK_KIB if name == "coordinator" else AGENTS_SLACK_KIB
            if late_kib - kib > slack:
                growth.append(f"the {name} grew by {late_kib - kib} KiB")
            if late_fds > fds:
                growth.append(f"the {name} gained {late_fds - fds} descriptors")
        if growth:
            raise Finding(", ".join(growth))
