import re
import signal
from pathlib import Path

import psutil
import pytest
from hosts_support import ip, namespace
from pool import MUSTER, until

STANDINS = str(Path(MUSTER).parents[1] / "tests/standins")


class Report:
    def __init__(self, process):
        self.status, self.text = process.wait(), process.output()

    def says(self, verdict, topic, pattern=""):
        found = re.search(rf"^{verdict} +{topic} +.*{pattern}", self.text, re.MULTILINE)
        assert found, self.text
        return self

    def has_problems(self, count):
        assert re.search(rf"^{count} problems?,", self.text, re.MULTILINE), self.text
        assert self.status == min(count, 1)
        return self


def doctor(pool, *flags, **options):
    return Report(pool.spawn("doctor", "--timeout", "12s", *flags, **options))


def gpus(**machine):
    settings = {f"NVML_STANDIN_{name.upper()}": value for name, value in machine.items()}
    return {"LD_LIBRARY_PATH": STANDINS, "CUDA_VISIBLE_DEVICES": "0", **settings}


def listeners(process):
    connections = psutil.Process(process.pid).net_connections()
    return [each for each in connections if each.status == psutil.CONN_LISTEN]


def test_a_sound_pool_passes_and_its_job_is_not_disturbed(pool):
    pool.add("abc")
    job = pool.submit("--min 2")
    job.running()
    before = {name: listeners(agent) for name, agent in pool.agents.items()}
    for run in [pool.spawn("doctor", "--timeout", "12s") for _ in range(3)]:
        report = Report(run).has_problems(0).says("ok", "network", "all 6 connections")
        # These two depend on the machine that runs the tests.
        assert set(re.findall(r"^warning +(\S+)", report.text, re.MULTILINE)) <= {"memory", "disks"}
    until(lambda: before == {name: listeners(agent) for name, agent in pool.agents.items()})
    job.running(generation=0)


def test_each_host_of_a_larger_pool_dials_only_eight(pool):
    pool.add("abcdefghijkl")
    doctor(pool).has_problems(0).says("ok", "network", "all 96 connections")


def test_a_pool_without_agents_is_a_problem(pool):
    doctor(pool.start()).has_problems(1).says("PROBLEM", "hosts", "run 'muster agent'")


def test_a_wrong_token_is_named(pool):
    wrong = pool.start().dir / "wrong"
    wrong.touch(0o600)
    wrong.write_text("guess")
    report = doctor(pool, "--token-file", wrong).has_problems(1)
    report.says("PROBLEM", "coordinator", "refused our token")


def test_a_token_that_anyone_can_read_is_a_problem(pool):
    pool.add("a")
    pool.token_file.chmod(0o644)
    doctor(pool).has_problems(1).says("PROBLEM", "token", "mode 644.*chmod 600")
    pool.token_file.chmod(0o640)
    doctor(pool).has_problems(0).says(
        "warning", "token", "mode 640.*unless you share it with that group"
    )


def test_without_a_coordinator_this_machine_is_checked(pool):
    pool.start().coordinator.stop()
    report = doctor(pool, env=gpus(init_error="18"), prefix=["prlimit", "--nofile=100:"])
    report.has_problems(3).says("PROBLEM", "coordinator", "nothing listens")
    report.says("PROBLEM", "GPUs", "this machine").says("PROBLEM", "descriptors", "100 files")


def test_a_lone_machine_needs_no_token_unless_one_is_named(pool):
    report = doctor(pool, env=gpus(gpus="GPU-a")).has_problems(0)
    report.says("warning", "token").says("ok", "GPUs", "1 on this machine")
    doctor(pool, "--token-file", "missing").has_problems(1).says("PROBLEM", "token", "missing")


def test_gpu_troubles_are_told_by_host(pool):
    fifo = pool.dir / "fifo"
    pool.agent("a", env=gpus(gpus="GPU-a:model=New", fifo=str(fifo)))
    pool.agent("b", env=gpus(gpus="GPU-b:model=Old"))
    pool.agent("c")
    report = doctor(pool).has_problems(0)
    report.says("warning", "GPUs", "b: Old .* New").says("warning", "GPUs", "c: no GPUs")
    pool.agent("d", env=gpus(init_error="18"))
    fifo.write_text("xid GPU-a 79\n")
    pool.host_becomes("a", "unhealthy")
    report = doctor(pool).says("PROBLEM", "GPUs", "a: GPU GPU-a is out of use: .*79")
    report.says("PROBLEM", "GPUs", "d: .*nvidia-smi")


def test_the_limit_that_ranks_inherit_is_judged(pool):
    pool.start(prefix=["prlimit", "--nofile=90:90"])
    pool.add("ab", prefix=["prlimit", "--nofile=100:"])
    pool.add("c")
    report = doctor(pool).has_problems(2)
    report.says("PROBLEM", "descriptors", "a, b: a rank may open 100 files")
    report.says("PROBLEM", "descriptors", "the coordinator may open 90 files")


def test_an_agent_of_another_version_gets_a_warning(pool, monkeypatch):
    pool.add("a")
    version = pool.do("--version").split()[1].encode()
    other = b"9" + version[1:]
    binary = pool.dir / "muster"
    binary.write_bytes(Path(MUSTER).read_bytes().replace(version + b"\0", other + b"\0"))
    binary.chmod(0o700)
    with monkeypatch.context() as patch:
        patch.setattr(pool, "program", str(binary))
        pool.add("b")
    doctor(pool).has_problems(0).says("warning", "versions", f"b: muster {other.decode()}, but")


def test_silent_lost_and_drained_hosts_are_named(pool):
    pool.start("--host-timeout", "10m").add("abc")
    pool.agents["a"].signal(signal.SIGSTOP)
    pool.agents["b"].kill()
    pool.host_becomes("b", "lost")
    pool.do("drain", "c")
    report = doctor(pool, "--timeout", "500ms")
    report.says("PROBLEM", "hosts", "a(, c)?: the agent did not answer")
    report.says("PROBLEM", "hosts", "b: lost").says("warning", "hosts", "c: drained")
    assert report.status == 1


def test_probes_close_when_the_command_is_killed(pool):
    pool.start("--host-timeout", "10m").add("ab")
    pool.agents["a"].signal(signal.SIGSTOP)
    before = listeners(pool.agents["b"])
    run = pool.spawn("doctor", "--timeout", "12s")
    until(lambda: listeners(pool.agents["b"]) != before)
    run.kill()
    until(lambda: listeners(pool.agents["b"]) == before, patience=30)
    pool.agents["a"].signal(signal.SIGCONT)
    doctor(pool).has_problems(0)


@pytest.fixture
def machines(pool):
    """Prefixes for a head node with its coordinator and agent, and for a machine wired to it."""
    with namespace() as (_, head), namespace() as (far_pid, far):
        ip(head, f"link add wire type veth peer name wire netns {far_pid}")
        ip(head, "address add 192.0.2.1/24 dev wire", "link set wire up")
        ip(far, "address add 192.0.2.2/24 dev wire", "link set wire up")
        pool.start(listen="0.0.0.0:29300", prefix=head)
        pool.env["MUSTER_COORDINATOR"] = "192.0.2.1"
        pool.agent("head", "--coordinator", "127.0.0.1", prefix=head)
        yield head, far


def test_an_agent_that_dialled_loopback_is_reached_at_the_head_nodes_address(pool, machines):
    head, far = machines
    pool.agent("far", prefix=far)
    doctor(pool, prefix=head).has_problems(0).says("ok", "network", "all 2 connections")


def test_an_address_that_others_cannot_reach_is_named(pool, machines):
    head, far = machines
    ip(far, "address add 198.51.100.2/32 dev lo")
    pool.agent("far", "--advertise-addr", "198.51.100.2", prefix=far)
    report = doctor(pool, prefix=head).has_problems(1)
    report.says("PROBLEM", "network", "head: cannot reach far at 198.51.100.2 .*--advertise-addr")


def test_a_caller_by_another_of_its_own_addresses_is_no_problem(pool, machines):
    head, far = machines
    ip(head, "address add 198.51.100.1/24 dev wire")
    ip(far, "address add 198.51.100.2/24 dev wire")
    pool.agent("far", "--advertise-addr", "198.51.100.2", prefix=far)
    doctor(pool, prefix=head).has_problems(0)


def test_a_caller_whom_the_store_would_refuse_is_named(pool, machines):
    """It calls from an address that none of its interfaces has, as from behind NAT."""
    head, far = machines
    ip(head, "route add local 198.51.100.1 dev lo")
    ip(head, "route add 198.51.100.2 dev wire src 198.51.100.1")
    ip(far, "address add 198.51.100.2/24 dev wire")
    pool.agent("far", "--advertise-addr", "198.51.100.2", prefix=far)
    report = doctor(pool, prefix=head).has_problems(1)
    report.says("PROBLEM", "network", "far: .* refuse head.*--store-allow 198.51.100.1")
    pool.agents["far"].stop()
    pool.agent(
        "far", "--advertise-addr", "198.51.100.2", "--store-allow", "198.51.100.1", prefix=far
    )
    doctor(pool, prefix=head).has_problems(0)


def test_a_gpu_that_is_slower_than_others_of_its_model_is_named(pool):
    """tests/gpu runs the real script. This Python only prints what that would."""
    python = pool.dir / "python"
    python.write_text(
        """#!/bin/sh
        model=New flops=100
        case $MUSTER_HOST in b) flops=70;; c) model=Old flops=9;; esac
        echo 'timed {"model": "'$model'", "local_rank": 0, "flops": '$flops'000000000000,' \\
            '"backend": "nccl", "bytes_per_second": 2500000000}'
        """
    )
    python.chmod(0o700)
    pool.add("abc")
    report = doctor(pool, "--time-gpus", python)
    report.says(
        "warning", "products", "b: local rank 0 does 70 TFLOP/s, where another New does 100"
    )
    report.says("ok", "all-reduce", "2.5 GB/s among 3 ranks on nccl")
    assert report.text.count("products") == 1
    doctor(pool, "--time-gpus", "false").says("PROBLEM", "products", "'muster logs 2' says why")
