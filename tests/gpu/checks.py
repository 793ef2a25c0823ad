"""What tests/gpu/run checks. Each function takes the UUIDs of the machine's GPUs."""

import contextlib
import json
import os
import re
import signal
import sys

from cluster import MUSTER, ROOT, local_cluster, until

BUILD = MUSTER.parents[1]
HOSTS = "abc"
FLAGS = ["--min", 2, "--max", len(HOSTS), "--gpus-per-rank", 1, "--blacklist-after", 9]


def probe(cluster):
    """The GPUs that an agent finds when it is told of none."""
    del cluster.env["CUDA_VISIBLE_DEVICES"]
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        cluster.env["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"]
    cluster.add_agent("probe", slots=1024)
    return cluster.status()["hosts"][0]["gpus"]


def nvml_probe(gpus):
    with local_cluster() as cluster:
        found = probe(cluster)
    assert sorted(gpu["id"].partition("-")[2] for gpu in found) == sorted(gpus), found
    assert all(0 < gpu["memory_free"] <= gpu["memory_total"] for gpu in found), found


class Training:
    def __init__(self, cluster, program):
        self.cluster, self.id = cluster, cluster.submit(FLAGS, program)

    def logs(self):
        return self.cluster.muster("logs", self.id)

    def says(self, pattern, times=1):
        self.cluster.job_until(
            self.id, lambda _: len(re.findall(pattern, self.logs())) >= times, repr(pattern)
        )

    def pids(self):
        return [rank["pid"] for rank in self.cluster.job(self.id)["ranks"]]

    def kill_rank_zero(self):
        """Returns the others' pids."""
        victim, *others = self.pids()
        os.kill(victim, signal.SIGKILL)
        return set(others)

    def succeeds(self):
        until(lambda: self.cluster.job(self.id)["ended_at"], "the job's end", 600, pause=0.2)
        status = json.loads(self.cluster.muster("wait", self.id, "--json"))
        assert status["failures"] == 1, status
        return status["results"]


@contextlib.contextmanager
def training(gpus, *program):
    """Hosts share a GPU where there are too few. NCCL allows that if their ids differ."""
    with local_cluster() as cluster:
        cluster.env.update(NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_DEBUG="WARN")
        cluster.env["PYTHONPATH"] = os.pathsep.join([str(ROOT / "client/python"), *sys.path[1:]])
        cluster.env["MUSTER_LIBRARY"] = str(BUILD / "client/libmuster.so.0")
        for index, host in enumerate(HOSTS):
            cluster.env["NCCL_HOSTID"] = host
            cluster.add_agent(host, "--gpus", f"GPU-{gpus[index % len(gpus)]}")
        job = Training(cluster, program)
        try:
            yield job
        except BaseException:
            print(job.logs()[-6000:], json.dumps(cluster.job(job.id)), file=sys.stderr)
            raise


def nccl_example(gpus):
    with training(gpus, BUILD / "examples/allreduce/nccl_allreduce", 0, 5) as job:
        job.says("of 3 goes on", times=3)
        survivors = job.kill_rank_zero()
        job.says("of 3 goes on", times=6)
        assert survivors < set(job.pids())
        (job.cluster.dir / "stop").touch()
        results = job.succeeds()
    assert results == [results[0]] * 3 and results[0]["step"] > 0, results


def assert_on_nccl(job):
    """The scripts would as gladly train on the CPU."""
    assert "NCCL version" in job.logs(), "PyTorch did not use NCCL"


def pytorch_restarted(gpus):
    script = ROOT / "examples/ddp_train.py"
    flags = "--steps=200", "--step-time=0.05", "--checkpoint=model.pt"
    with training(gpus, sys.executable, script, *flags) as job:
        job.says("step 20 world 3")
        job.kill_rank_zero()
        job.succeeds()
        losses = dict(re.findall(r"step (\d+) world \d loss (\S+)", job.logs()))
        assert float(losses["200"]) < float(losses["10"]) / 2, losses
        assert_on_nccl(job)


def pytorch_in_place(gpus):
    script = ROOT / "examples/elastic_train.py"
    with training(gpus, sys.executable, script, "--step-time=0.05") as job:
        job.says("world 3 from step 0")
        until(lambda: '"loss"' in job.cluster.muster("events", job.id, "--json"), "a report")
        survivors = job.kill_rank_zero()
        job.says("world [23] from step [1-9]")
        assert survivors <= set(job.pids())
        results = job.succeeds()
        assert all(result["accuracy"] > 0.9 for result in results), results
        assert_on_nccl(job)


ALL = nvml_probe, nccl_example, pytorch_restarted, pytorch_in_place
