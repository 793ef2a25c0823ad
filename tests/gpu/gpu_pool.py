"""A pool whose hosts each have a real GPU, or in a rehearsal none."""

import contextlib
import os
import subprocess

import pytest
from pool import Pool

# Given by tests/gpu/run, as the CUDA driver has them.
GPUS = os.environ.get("MUSTER_TEST_GPUS", "").split()
IS_REHEARSAL = "MUSTER_TEST_REHEARSAL" in os.environ

needs_gpu = pytest.mark.skipif(IS_REHEARSAL, reason="it means nothing without a GPU")


class GpuPool(Pool):
    """Hosts share a GPU where there are too few. NCCL allows that if their ids differ."""

    def __init__(self, folder):
        super().__init__(folder)
        del self.env["CUDA_VISIBLE_DEVICES"]
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            self.env["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"]
        self.env.update(NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_DEBUG="WARN")
        # gVisor lists an interface's addresses in random order.
        self.env["NCCL_SOCKET_FAMILY"] = "AF_INET"
        self.env["OMP_NUM_THREADS"] = "1"
        self.jobs = []

    def agent(self, name, *flags, slots=1):
        """Each slot becomes a host, since no two ranks of one host may share a GPU."""
        for host in [name] if slots == 1 else [f"{name}{slot}" for slot in range(slots)]:
            gpu = GPUS[len(self.agents) % len(GPUS)] if GPUS else ""
            env = {"CUDA_VISIBLE_DEVICES": gpu, "NCCL_HOSTID": host}
            agent = super().agent(host, *flags, env=env)
        return agent

    def whole_machine(self):
        """An agent that is told of no GPU, and so must find them."""
        return super().agent("machine", slots=None)

    def submit(self, *args, **options):
        self.jobs.append(super().submit(*args, **options))
        return self.jobs[-1]

    def close(self):
        """GPU time is scarce, so a failure must be understood from one run."""
        for job in self.jobs:
            with contextlib.suppress(Exception):
                for command in "logs", "events", "status":
                    print(self.muster(command, job.id, stderr=subprocess.STDOUT, timeout=3).stdout)
        super().close()


def assert_on_nccl(job):
    """The scripts would as gladly train on the CPU."""
    assert IS_REHEARSAL or "NCCL version" in job.logs(), "PyTorch did not use NCCL"
