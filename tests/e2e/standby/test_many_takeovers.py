"""Fifty leaders are lost, in four ways, while one job trains and two hundred others run."""

import contextlib
import sys
from pathlib import Path

import pytest
from etcd_support import Coordinators
from forwarder import Forwarder
from pool import Job, until

TAKEOVERS = 50
JOBS_PER_TAKEOVER = 4
# Its first generation fails, so that each job has two numbers to repeat.
SHORT_JOB = "echo {} $MUSTER_GENERATION >>ran; [ $MUSTER_GENERATION -gt 0 ]"


class Network:
    """Each coordinator reaches etcd, and is reached by agents, along paths that can be cut."""

    def __init__(self, pool, etcd, stack):
        self.group = Coordinators(pool, [], count=3)
        self.to_etcd = [
            [stack.enter_context(Forwarder(member)) for member in etcd.addresses] for _ in range(3)
        ]
        self.from_agents = [stack.enter_context(Forwarder(each)) for each in self.group.addresses]
        for index in range(3):
            self.start(index)

    def start(self, index):
        self.group.urls = [f"http://{path.address}" for path in self.to_etcd[index]]
        self.group.start(index).says("leads")

    @contextlib.contextmanager
    def killed(self, index):
        self.group.destroy(index)
        yield
        self.start(index)

    @contextlib.contextmanager
    def frozen(self, index):
        self.group.freeze(index)
        yield
        self.group.thaw(index)

    @contextlib.contextmanager
    def cut(self, paths):
        for path in paths:
            path.cut(stay_closed=True)
        yield
        for path in paths:
            path.reopen()

    def cut_from_etcd(self, index):
        return self.cut(self.to_etcd[index])

    def cut_from_agents(self, index):
        return self.cut([self.from_agents[index]])


def await_agents(pool):
    def are_ready():
        shown = pool.muster("status", "--json")
        return shown.returncode == 0 and all(
            "joined" in [line for line in agent.output().splitlines() if "job " not in line][-1]
            for agent in pool.agents.values()
        )

    until(are_ready)


@pytest.mark.long
@pytest.mark.torch
@pytest.mark.timeout(1800)
def test_no_rank_restarts_and_each_job_runs_once(pool, etcd):
    with contextlib.ExitStack() as stack:
        network = Network(pool, etcd, stack)
        paths = ",".join(path.address for path in network.from_agents)
        pool.add("ab", "--coordinator", paths, "--label", "for=training")
        pool.add("cd", "--coordinator", paths, "--label", "for=short", slots=2)
        script = Path(__file__).with_name("ddp_steps_rank.py")
        training = pool.submit(
            "--min 2 --max 2 --require for=training --preload none", [sys.executable, script]
        )
        training.says("step 1$")
        pids = training.pids()

        flags = "--min 1 --max 1 --require for=short --backoff 0 --blacklist-after 0"
        faults = network.killed, network.frozen, network.cut_from_etcd, network.cut_from_agents
        jobs = []
        for turn in range(TAKEOVERS):
            await_agents(pool)
            old, member = network.group.leader(), turn // 5 % 3
            submissions = [
                pool.spawn("submit", *flags.split(), "sh", "-c", SHORT_JOB.format(len(jobs) + i))
                for i in range(JOBS_PER_TAKEOVER)
            ]
            submissions[0].wait()
            if turn % 5 == 0:
                etcd.members[member].kill()
            with faults[turn % 4](old):
                network.group.leader(but=old)
                for submission in submissions:
                    assert submission.wait() == 0, submission.output()
                    jobs.append(Job(pool, submission.output().split()[-1]))
            if turn % 5 == 0:
                etcd.start(member)
            until(lambda: sum(map(network.group.leads, range(3))) == 1)
            print(f"takeover {turn + 1}: {faults[turn % 4].__name__}", flush=True)

        assert len({job.id for job in jobs}) == len(pool.status()["jobs"]) - 1 == len(jobs)
        assert [job.wait() for job in jobs] == [0] * len(jobs)
        expected = [f"{job} {generation}" for job in range(len(jobs)) for generation in (0, 1)]
        assert sorted((pool.dir / "ran").read_text().splitlines()) == sorted(expected)
        assert training.pids() == pids
        (pool.dir / "done").touch()
        assert training.wait() == 0
        assert sorted((pool.dir / "starts").read_text().splitlines()) == ["0 0", "0 1"]
