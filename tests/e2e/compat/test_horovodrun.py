"""`muster horovodrun`, with shell commands for ranks."""

import os
import re
import shutil
import signal

import psutil
import pytest
from hosts_support import publish
from pool import IDLE, is_alive, until

PLACE = (
    "echo $HOROVOD_RANK/$HOROVOD_SIZE $HOROVOD_LOCAL_RANK/$HOROVOD_LOCAL_SIZE "
    "$HOROVOD_CROSS_RANK/$HOROVOD_CROSS_SIZE"
)
DISCOVERY = "--host-discovery-script", "cat hosts"


def horovodrun(pool, flags, script, *more_flags, **options):
    return pool.muster("horovodrun", *flags.split(), *more_flags, "sh", "-c", script, **options)


def test_ranks_fill_hosts_in_the_order_given_and_leave_files(pool):
    (pool.dir / "hosts").write_text("127.0.0.3 slots=1\n127.0.0.1 slots=3\n127.0.0.2 slots=9\n")
    result = horovodrun(pool, "-np 6 -hostfile hosts --output-filename out", PLACE)

    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == [
        "[0]<stdout>:0/6 0/1 0/3",
        "[1]<stdout>:1/6 0/3 1/3",
        "[2]<stdout>:2/6 1/3 0/2",
        "[3]<stdout>:3/6 2/3 0/1",
        "[4]<stdout>:4/6 0/2 2/3",
        "[5]<stdout>:5/6 1/2 1/2",
    ]
    assert (pool.dir / "out/rank.3/stdout").read_text() == "[3]<stdout>:3/6 2/3 0/1\n"
    assert (pool.dir / "out/rank.3/stderr").read_text() == ""


def test_a_silent_rank_has_files_without_an_earlier_runs_lines(pool):
    horovodrun(pool, "-np 1 --output-filename out", "echo old; echo old >&2")
    horovodrun(pool, "-np 2 --output-filename out", "true")
    assert [path.read_text() for path in pool.dir.glob("out/rank.*/*")] == [""] * 4


def test_an_empty_value_counts_as_none(pool):
    result = horovodrun(pool, "-np 1 --hosts= --hostfile= --output-filename=", PLACE)
    assert result.stdout == "[0]<stdout>:0/1 0/1 0/1\n", result.stderr


def test_a_host_file_may_come_from_windows(pool):
    (pool.dir / "hosts").write_bytes(b"\xef\xbb\xbf# Ours\r\n\r\nlocalhost slots=2 # New\r\n")
    assert "1/2 1/2 0/1" in horovodrun(pool, "-np 2 --hostfile hosts", PLACE).stdout


def test_flags_become_variables_and_the_environment_is_passed_on(pool):
    flags = (
        "-np=1 --gloo --fusion-thr 2 --cycle-time-ms=0.5 --no-hierarchical-allreduce --tcp "
        "--autotune-log-file ignored --log-without-timestamp --network-interface lo"
    )
    result = pool.muster(
        "horovodrun", *flags.split(), "A=--help", "env", env={"B": "b", "CUDA_VISIBLE_DEVICES": "7"}
    )

    env = dict(re.findall(r"<stdout>:(\w+)=(.*)", result.stdout))
    wanted = {
        "HOROVOD_FUSION_THRESHOLD": "2097152",
        "HOROVOD_CYCLE_TIME": "0.5",
        "HOROVOD_HIERARCHICAL_ALLREDUCE": "0",
        "HOROVOD_LOG_HIDE_TIME": "1",
        "HOROVOD_GLOO_IFACE": "lo",
        "HOROVOD_HOSTNAME": "localhost",
        "HOROVOD_AUTOTUNE_LOG": None,
        "HOROVOD_ELASTIC": None,
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
        "CUDA_VISIBLE_DEVICES": "7",
        "A": "--help",
        "B": "b",
    }
    assert {name: env.get(name) for name in wanted} == wanted, result.stderr


def test_flags_may_be_joined_to_their_values_and_aliases_cut_short(pool):
    result = horovodrun(pool, "-n 1 -Hlocalhost:3 -p2222 --min-num 1 --max-num=2", PLACE)
    assert "[1]<stdout>:1/2 1/2 0/1" in result.stdout, result.stderr


def test_lines_can_be_stamped(pool):
    result = horovodrun(pool, "-np 1 -prefix-timestamp", "echo oh >&2")
    assert re.search(r"^\w{3} \w{3} +\d+ [\d:]{8} \d{4}\[0\]<stderr>:oh$", result.stderr, re.M)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("", "-np"),
        ("-np 0", "--num-proc"),
        ("-np 1 --mpi", "--mpi is not supported"),
        ("-np 1 --mpi-args=-x", "--mpi-args is not supported"),
        ("-np 1 --config-file a.yaml", "--config-file is not supported"),
        ("-np 1 --config a.yaml", "--config-file is not supported"),
        ("-np 1 --output-filename --verbose", "--output-filename needs a value"),
        ("-cb", "--check-build is not supported"),
        ("-np 1 --nproc 2", "--nproc is not a flag"),
        ("-np 1 --host localhost", "could be --hosts or --hostfile"),
        ("-np 1 --tcp=1", "takes no value"),
        ("-np 3 -H localhost:2", "needs 3 slots, and its hosts have 2"),
        ("-np 9 -H a[1-2,5]:2,b:1", "needs 9 slots, and its hosts have 7"),
        ("-np 1 -H a:1,localhost:x", "-H: 'localhost:x' is not HOST:SLOTS"),
        ("-np 1 -H a:1,b:1,A:2", "-H: 'A:2' repeats a host"),
        ("-np 1 --host-discovery-script=", "--host-discovery-script is empty"),
        ("-np 1 -H localhost:1 --hostfile h", "only one of"),
        ("-np 1 --hostfile missing", "--hostfile"),
        ("-np 2 --min-np 2 --max-np 1", "--max-np"),
        ("-np 1 --blacklist-cooldown-range 5 4", "--blacklist-cooldown-range"),
        ("-np 1 --blacklist-cooldown-range 1 3601", "--blacklist-cooldown-range"),
        ("-np 1 --stragglers replace", "needs an elastic job"),
        ("-np 1 --log-level LOUD", "--log-level"),
        ("-np 1 --autotune-gaussian-process-noise 2", "from 0 to 1"),
        ("-np 1 --stall-check --no-stall-check", "either"),
    ],
)
def test_wrong_usage_gets_one_line(pool, flags, complaint):
    result = horovodrun(pool, flags, "touch ran")
    assert result.returncode == 2
    assert complaint in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("flags", "script", "complaint"),
    [
        ("-np 1", "exit 3", "discovery failed: `exit 3` exited with status 3"),
        ("-np 1", "./windows --all", "lines end in carriage returns"),
        ("-np 3 --slots-per-host 2 --elastic-timeout 1", "echo localhost", "--elastic-timeout"),
    ],
)
def test_a_job_that_cannot_start_says_why(pool, flags, script, complaint):
    (pool.dir / "windows").write_bytes(b"#!/bin/sh\r\necho localhost\r\n")
    (pool.dir / "windows").chmod(0o755)
    result = horovodrun(pool, flags, "true", "--host-discovery-script", script)
    assert result.returncode == 1
    assert complaint in result.stderr and result.stderr.count("\n") == 1


def test_a_missing_interface_is_named(pool):
    result = horovodrun(pool, "-np 1 --network-interfaces nosuch0", "true")
    assert result.returncode == 1 and "no interface nosuch0" in result.stderr


@pytest.mark.parametrize("flags", ["-np 2", "-np 2 --min-np 1 -H localhost:1,127.0.0.1:1"])
def test_a_failure_that_no_rank_survives_ends_the_job(pool, flags):
    result = horovodrun(pool, flags, f"echo ran; [ $HOROVOD_RANK = 0 ] || exit 7; {IDLE}")
    assert result.returncode == 7
    assert result.stdout.count("[1]<stdout>:ran") == 1


def test_a_rank_that_horovod_shut_down_is_not_taken_for_the_culprit(pool):
    victim = "echo 'HorovodInternalError: Horovod has been shut down.' >&2; exit 1"
    result = horovodrun(pool, "-np 2", f"[ $HOROVOD_RANK = 0 ] || {IDLE}; {victim}")
    assert "having lost a peer" in result.stderr


def test_an_elastic_job_waits_for_np_slots_and_not_for_min_np(pool):
    publish(pool.dir / "hosts", "localhost\n")
    flags = "-np", 3, "--min-np", 1, "--slots-per-host", 2, *DISCOVERY
    launcher = pool.spawn("horovodrun", *flags, "sh", "-c", "echo $HOROVOD_SIZE $HOROVOD_ELASTIC")
    launcher.says("asks for 3 slots, and the hosts have 2")
    publish(pool.dir / "hosts", "localhost\n127.0.0.1:1\n")
    assert launcher.wait() == 0
    assert re.findall(r"<stdout>:(.*)", launcher.output()) == ["3 1"] * 3


def test_a_host_that_comes_before_any_rank_could_survive_is_kept_waiting(pool):
    publish(pool.dir / "hosts", "localhost\n")
    discovery = "--host-discovery-script", "echo >> polls; cat hosts"
    script = "echo up; until [ -e done ]; do sleep 0.05; done"
    launcher = pool.spawn("horovodrun", "-np", 1, "--max-np", 2, *discovery, "sh", "-c", script)
    launcher.says("<stdout>:up")
    publish(pool.dir / "hosts", "localhost\n127.0.0.1\n")
    polls = (pool.dir / "polls").stat().st_size
    until(lambda: (pool.dir / "polls").stat().st_size >= polls + 3)
    (pool.dir / "done").touch()
    assert launcher.wait() == 0
    assert launcher.output().count("<stdout>:up") == 1


@pytest.mark.parametrize("signo", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_launcher(pool, signo):
    (pool.dir / "tmp").mkdir()
    env = {"TMPDIR": str(pool.dir / "tmp")}
    launcher = pool.spawn("horovodrun", "-np", 1, "sh", "-c", f"echo up; {IDLE}", env=env)
    launcher.says("<stdout>:up")
    family = psutil.Process(launcher.pid).children(recursive=True)
    launcher.signal(signo)
    assert launcher.wait() != 0
    until(lambda: not any(is_alive(process.pid) for process in family))
    assert not list((pool.dir / "tmp").iterdir())


@pytest.fixture
def far_host(pool, ssh):
    """A name that only ssh knows, for the test's own sshd."""
    wrapper = pool.dir / "bin/ssh"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec {ssh.replace("ssh", shutil.which("ssh"), 1)} "$@"\n')
    wrapper.chmod(0o755)
    pool.env["PATH"] = f"{wrapper.parent}:{os.environ['PATH']}"
    pool.start()  # The ssh fixture stops one.
    return "far.invalid"


def test_a_host_is_reached_by_ssh_with_the_token_on_no_command_line(pool, far_host):
    script = f'echo "$HOROVOD_HOSTNAME $ODD $PWD $$ ${{SSH_CONNECTION:+ssh}}"; {IDLE}'
    flags = "-np", 1, "-H", f"{far_host}:1", "-i", pool.dir / "user_key"
    launcher = pool.spawn("horovodrun", *flags, "sh", "-c", script, env={"ODD": "it's;$odd"})
    said = launcher.says(rf"<stdout>:{far_host} it's;\$odd {pool.dir} (\d+) ssh")

    rank = psutil.Process(int(said[1]))
    agent = rank.parent().parent()
    for process in agent, *psutil.Process(launcher.pid).children(recursive=True):
        assert not re.search("[0-9a-f]{64}", " ".join(process.cmdline()))
    launcher.kill()
    until(lambda: not is_alive(rank.pid) and not is_alive(agent.pid))


def test_a_refused_login_ends_a_job_of_fixed_size(pool, far_host):
    (pool.dir / "user_key.pub").write_text("")
    result = horovodrun(pool, f"-np 1 -H {far_host}:1", "true")
    assert result.returncode == 1
    assert re.search(f"host {far_host}: .*Permission denied", result.stderr)
