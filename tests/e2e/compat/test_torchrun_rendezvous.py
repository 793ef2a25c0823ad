"""Nodes of `muster torchrun` meet, part and outlive each other."""

import contextlib
import os
import re
import signal
import sys

import pytest
from forwarder import Forwarder
from namespace_support import two_machines
from pool import ROOT, is_alive, until
from torchrun_support import (
    PLACE,
    UNTIL_STOPPED,
    c10d,
    free_port,
    hosted_coordinator,
    listeners,
    local_endpoint,
    node,
    rank_pid,
    stop_ranks,
)

SHORT_LEASE = "keep_alive_interval=1,keep_alive_max_attempt=3,read_timeout=4"
# Rank 0 sets a large value and hangs up. Rank 1 waits for it at MASTER_PORT, and gets it by number.
DIAL_BY_NUMBER = """
import os, socket, struct, sys
def dial(port, request):
    store = socket.create_connection(("127.0.0.1", int(port)))
    store.sendall(bytes.fromhex("00cef7853c") + request)
    return store.makefile("rb")
def blob(data):
    return struct.pack("<Q", len(data)) + data
if os.environ["RANK"] == "0":
    dial(sys.argv[1], bytes([1]) + blob(b"/key") + blob(b"v" * 4000000))
    dial(sys.argv[1], bytes([6]) + struct.pack("<Q", 1) + blob(b"/key")).read(1)
else:
    dial(os.environ["MASTER_PORT"], bytes([6]) + struct.pack("<Q", 1) + blob(b"/key")).read(1)
    print("got", dial(sys.argv[1], bytes([3]) + blob(b"/key")).read(4000008)[8:].count(b"v"))
"""


def worlds(launcher):
    return [int(world) for world in re.findall(r"^place \d+/(\d+)", launcher.output(), re.M)]


def reaches(launcher, *expected):
    until(lambda: worlds(launcher) == list(expected), launcher.output)


def test_static_ranks_follow_the_node_rank_in_any_order_of_start(pool):
    common = f"--nnodes 3 --master-addr 127.0.0.1 --master-port {free_port()} --max-restarts 1"
    last = node(pool, f"{common} --node-rank 2 --name a")
    last.says("nothing listens at")
    first = node(pool, f"{common} --node-rank 0 --name c --nproc-per-node 2")
    first.says("has 2")
    twin = node(pool, f"{common} --node-rank 2")
    assert twin.wait() == 1
    assert "node a has --node-rank 2 already" in twin.output()
    middle = node(pool, f"{common} --node-rank 1 --name b")
    for launcher, place in (first, "0/4"), (first, "1/4"), (middle, "2/4"), (last, "3/4"):
        rank_pid(launcher, place)

    first.kill()
    again = node(pool, f"{common} --node-rank 0 --name z")
    for launcher, place in (again, "0/3"), (middle, "1/3"), (last, "2/3"):
        rank_pid(launcher, place)
    stop_ranks(pool)
    assert [launcher.wait() for launcher in (again, middle, last)] == [0, 0, 0]


def test_a_script_that_dials_the_master_port_reaches_the_store(pool):
    port = free_port()
    (pool.dir / "dial.py").write_text(DIAL_BY_NUMBER)
    common = f"torchrun --nnodes 2 --master-addr 127.0.0.1 --master-port {port} --node-rank"
    env = {"PYTHON_EXEC": sys.executable}

    nodes = [pool.spawn(*common.split(), rank, "dial.py", port, env=env) for rank in (0, 1)]

    assert [launcher.wait() for launcher in nodes] == [0, 0]
    assert "got 4000000" in nodes[1].output()


def test_a_job_that_allows_no_restart_ends_with_any_node(pool):
    flags = c10d(local_endpoint(), 2)
    a, b = node(pool, flags), node(pool, flags)
    reaches(a, 2)
    reaches(b, 2)

    b.kill()

    assert a.wait() == 1
    assert "--max-restarts 0 allows no restart" in a.output()


@pytest.mark.parametrize("endpoint", ["192.0.2.1", "localhost"])
def test_two_machines_with_no_dns(pool, endpoint):
    """Node 0 often calls itself localhost."""
    script = "bash -c ': <>/dev/tcp/$MASTER_ADDR/$MASTER_PORT' && echo store $MASTER_ADDR"
    with contextlib.ExitStack() as stack:
        head, far = two_machines(stack, pool.dir)
        nodes = [
            node(pool, f"{c10d(at, 2)} --nproc-per-node 2", script, prefix=machine.enter)
            for machine, at in ((far, "192.0.2.1"), (head, endpoint))
        ]
        assert [launcher.wait() for launcher in nodes] == [0, 0]

    stores = re.findall(r"^store (\S+)$", "".join(n.output() for n in nodes), re.M)
    assert stores in (["192.0.2.1"] * 4, ["192.0.2.2"] * 4)
    assert ["hosts the coordinator" in launcher.output() for launcher in nodes] == [False, True]
    assert not (pool.dir / "queries").exists()


def test_static_node_0_joins_a_coordinator_on_another_machine(pool):
    with contextlib.ExitStack() as stack:
        head, far = two_machines(stack, pool.dir)
        pool.start(listen="192.0.2.1:29500", prefix=head.enter)
        flags = "--nnodes 2 --master-addr 192.0.2.1 --node-rank"
        nodes = [node(pool, f"{flags} {i}", PLACE, prefix=far.enter) for i in (0, 1)]
        assert nodes[0].says("joined 192.0.2.1|hosts the coordinator")[0].startswith("joined")
        assert [launcher.wait() for launcher in nodes] == [0, 0]


def test_static_node_0_hosts_behind_an_address_that_is_not_its_own(pool):
    with contextlib.ExitStack() as stack:
        _, far = two_machines(stack, pool.dir)
        launcher = node(pool, "--nnodes 2 --master-addr 192.0.2.1", prefix=far.enter)
        launcher.says("hosts the coordinator")


def test_a_node_that_cannot_host_says_why(pool):
    with Forwarder(local_endpoint()) as squatter:
        squatter.cut(stay_closed=True)
        static = node(pool, f"--nnodes 2 --rdzv-endpoint {squatter.address}")
        elastic = node(pool, c10d(squatter.address, 2))
        elastic.says(
            "cannot host the coordinator: .* the port is in use.*; still trying to connect"
        )
        assert static.wait() == 1
    # Either node may be the one to make the token.
    said = re.sub(r"\Amuster: made a token .*\n", "", static.output())
    assert re.fullmatch("muster: this node cannot host .* the port is in use.*\n", said)


def test_a_warning_to_every_process_of_a_node_leaves_its_coordinator_alone(pool):
    launcher = node(pool, c10d(endpoint := local_endpoint(), 1, conf=SHORT_LEASE))
    rank_pid(launcher, "0/1")

    for signo in signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP:
        hosted_coordinator(endpoint).send_signal(signo)
    stop_ranks(pool)

    assert launcher.wait() == 0
    assert "the job succeeded" in launcher.output()


def test_an_endpoint_that_only_leads_to_the_coordinator(pool):
    behind = local_endpoint()
    host = node(pool, c10d(behind, 2, conf="is_host=1"), PLACE)
    host.says("waiting")
    with Forwarder(behind) as forwarder:
        guest = node(pool, c10d(forwarder.address, 2), PLACE)
        assert (host.wait(), guest.wait()) == (0, 0)


def test_a_node_with_no_coordinator_says_so_and_dials_until_its_time_is_up(pool):
    endpoint = local_endpoint()
    patient = node(pool, c10d(endpoint, 2, conf="is_host=false"), PLACE)
    hasty = node(pool, c10d(endpoint, 2, conf="is_host=false,join_timeout=0.3"))
    patient.says(f"nothing listens at {endpoint}.*still trying to connect")
    assert hasty.wait() == 1
    assert "gave up after 300ms (join_timeout): nothing listens" in hasty.output()

    assert (node(pool, c10d(endpoint, 2), PLACE).wait(), patient.wait()) == (0, 0)
    assert patient.output().count("nothing listens") == 1


def test_waiting_names_who_came_and_another_range_is_refused(pool):
    endpoint = local_endpoint()
    a, b = (node(pool, f"{c10d(endpoint, '3:4')} --name {name}") for name in "ab")
    for launcher in a, b:
        launcher.says(r"waiting: needs 3 hosts, has 2 \(a, b\), lacks 1")

    odd = node(pool, c10d(endpoint, "2:5"))

    assert odd.wait() == 1
    assert re.search("this node has --nnodes 2:5, but .* with --nnodes 3:4", odd.output())
    node(pool, c10d(endpoint, "3:4"))
    reaches(a, 3)


def test_a_node_that_cannot_start_its_ranks_fails_and_another_takes_its_place(pool):
    flags = c10d(local_endpoint(), 2)
    sound = node(pool, flags, PLACE)
    sound.says("waiting")
    (pool.dir / "train").write_text("#!/no/such/python\n")
    (pool.dir / "train").chmod(0o755)

    broken = pool.spawn("torchrun", *flags.split(), "--no-python", "./train")

    assert broken.wait() == 127
    assert "this node cannot start its ranks: the interpreter" in broken.output()
    assert (node(pool, flags, PLACE).wait(), sound.wait()) == (0, 0)


def test_a_node_that_cannot_start_its_ranks_fails_beside_a_running_job(pool):
    flags = c10d(local_endpoint(), "1:2")
    sound = node(pool, flags)
    rank_pid(sound, "0/1")
    (pool.dir / "train").write_text("#!/no/such/python\n")
    (pool.dir / "train").chmod(0o755)

    broken = pool.spawn("torchrun", *flags.split(), "--no-python", "./train")

    assert broken.wait() == 127
    assert "this node cannot start its ranks: the interpreter" in broken.output()
    stop_ranks(pool)
    assert sound.wait() == 0 and sound.output().count("place") == 1


def test_a_missing_token_file_says_how_to_make_one(pool):
    launcher = node(pool, f"{c10d(local_endpoint(), 2)} --token-file absent")

    assert launcher.wait() == 1
    assert re.fullmatch(
        "muster: there is no token at absent; .*openssl rand.*\n", launcher.output()
    )


def test_the_time_out_names_who_came(pool):
    lonely = node(pool, f"{c10d(local_endpoint(), 3, conf='join_timeout=0.2')} --name a")

    assert lonely.wait() == 1
    assert "(join_timeout): needs 3 hosts, has 1 (a), lacks 2" in lonely.output()


@pytest.mark.parametrize("b_hosts", [False, True])
def test_a_node_that_is_stopped_closes_nothing_for_the_rest(pool, b_hosts):
    endpoint = local_endpoint()
    a = node(pool, c10d(endpoint, "1:2", conf=f"is_host={not b_hosts},last_call_timeout=90"))
    b_flags = c10d(endpoint, "1:2", conf=f"is_host={b_hosts},last_call_timeout=90")
    b = node(pool, b_flags)
    reaches(a, 2)

    b.signal(signal.SIGTERM)
    assert b.wait() == 1
    reaches(a, 2, 1)
    b = node(pool, b_flags)
    reaches(a, 2, 1, 2)
    reaches(b, 2)

    stop_ranks(pool)
    assert (a.wait(), b.wait()) == (0, 0)
    until(lambda: not listeners(endpoint))


def test_a_spare_fills_a_loss_and_hears_of_the_end(pool):
    flags = c10d(local_endpoint(), 2) + " --max-restarts 1"
    a, b = node(pool, flags), node(pool, flags)
    reaches(a, 2)
    reaches(b, 2)
    spares = [node(pool, f"{flags} --name spare{i}") for i in (1, 2)]
    for spare in spares:
        spare.says("is a spare")

    b.kill()
    reaches(spares[0], 2)
    stop_ranks(pool)

    assert [launcher.wait() for launcher in (a, *spares)] == [0, 0, 0]
    assert worlds(spares[1]) == []
    assert "ran no rank" in spares[1].output()


def test_without_its_coordinator_a_node_kills_its_ranks_after_the_lease_and_fails(pool):
    endpoint = local_endpoint()
    flags = c10d(endpoint, 3, conf=SHORT_LEASE) + " --shutdown-timeout 1"
    stopped, stubborn = node(pool, flags), node(pool, flags, f"trap '' TERM; {PLACE}; sleep 600")
    finished = node(pool, flags, PLACE)
    pids = [rank_pid(launcher, r"\d/3") for launcher in (stopped, stubborn, finished)]
    os.kill(pids[0], signal.SIGSTOP)

    hosted_coordinator(endpoint).kill()

    assert [launcher.wait() for launcher in (stopped, stubborn, finished)] == [1, 1, 0]
    assert not any(map(is_alive, pids))
    assert "giving up: the lease has ended" in stubborn.output()
    assert stubborn.output().count("still trying to connect") <= 1


def test_a_hosting_machine_that_comes_back_gathers_the_job_again(pool):
    endpoint = local_endpoint()
    host = node(pool, c10d(endpoint, 2))
    guest = node(pool, c10d(endpoint, 2, conf="is_host=0") + " --log-dir logs")
    old_pid = rank_pid(guest, r"\d/2")
    coordinator = hosted_coordinator(endpoint)
    coordinator.kill()
    host.kill()
    until(lambda: not listeners(endpoint))

    host = node(pool, c10d(endpoint, 2))

    reaches(guest, 2, 2)
    assert not is_alive(old_pid)
    stop_ranks(pool)
    assert (host.wait(), guest.wait()) == (0, 0)
    assert len(list(pool.dir.glob("logs/job_*/attempt_0"))) == 2


@pytest.mark.parametrize("trusts_network", "01")
def test_launches_that_follow_each_other_at_once_start_clean(pool, trusts_network):
    """Each node goes on to its next launch by itself, as in a shell's loop."""
    pool.env["MUSTER_TRUST_NETWORK"] = trusts_network
    endpoint = local_endpoint()
    launches = [c10d(endpoint, 2, job) for job in ("none", "none", "other", "other")]
    loop = " && ".join(
        f'"$0" torchrun {flags} --no-python printenv TORCHELASTIC_RESTART_COUNT'
        for flags in launches
    )
    nodes = [pool.spawn("loop", prefix=["sh", "-c", loop]) for _ in range(2)]

    assert [launcher.wait() for launcher in nodes] == [0, 0]
    assert [re.findall(r"^\d+$", n.output(), re.M) for n in nodes] == [["0"] * 4] * 2


def test_a_node_that_has_finished_waits_no_longer_than_it_is_told(pool):
    flags = c10d(local_endpoint(), 2)
    slow, quick = node(pool, flags), node(pool, f"{flags} --exit-barrier-timeout 0.1", "true")

    assert quick.wait() == 0
    stop_ranks(pool)
    assert slow.wait() == 0
    assert worlds(slow) == [2]


def test_each_node_runs_its_own_command_in_its_own_folder_and_environment(pool):
    flags = c10d(local_endpoint(), 2)
    (pool.dir / "elsewhere").mkdir()
    a = node(pool, flags, 'echo "a: $ONLY_A"', env={"ONLY_A": "set"})
    a.says("waiting")
    b = node(pool, flags, 'echo "b: $ONLY_A ${PWD##*/}"', prefix=["env", "-C", "elsewhere"])

    assert (a.wait(), b.wait()) == (0, 0)
    assert re.findall("^[ab]: .*", a.output() + b.output(), re.M) == ["a: set", "b:  elsewhere"]


def test_a_derived_key_opens_nothing_but_its_rendezvous(pool):
    endpoint = local_endpoint()
    pool.env["MUSTER_TRUST_NETWORK"] = "1"
    host = node(pool, c10d(endpoint, 2))
    host.says("waiting")
    assert [listener.laddr.ip for listener in listeners(endpoint)] == ["127.0.0.1"]
    (pool.dir / "derived").write_text("muster torchrun rendezvous job")
    dial = ["--coordinator", endpoint, "--token-file", "derived"]

    for words in ["submit", *dial, "--min", 1, "--", "true"], ["agent", *dial], ["status", *dial]:
        result = pool.muster(*words)
        assert result.returncode == 1
        assert "serves only 'muster torchrun'" in result.stderr
    stranger = node(pool, c10d(endpoint, 2, "another"))
    assert stranger.wait() == 1
    assert "serves another --rdzv-id than 'another'" in stranger.output()
    assert worlds(host) == []


def test_a_token_keeps_out_those_who_only_know_the_id(pool):
    flags = c10d(endpoint := local_endpoint(), 2)
    (pool.dir / "secret").write_text("of this test")
    host = node(pool, f"{flags} --token-file secret", PLACE)
    host.says("waiting")

    assert node(pool, f"{flags} --trust-network").wait() == 1
    assert "waiting" in pool.do("status", "--coordinator", endpoint, "--token-file", "secret")
    guest = node(pool, flags, "! printenv MUSTER_TOKEN_FILE", env={"MUSTER_TOKEN_FILE": "secret"})
    assert (host.wait(), guest.wait()) == (0, 0)
    assert "warning" not in host.output() + guest.output()


def test_a_running_coordinator_keeps_rendezvous_and_ordinary_jobs_apart(pool):
    pool.agent("ordinary")
    nodes = {
        job: [node(pool, c10d(pool.address, "2:9", job)) for _ in range(2)] for job in ("x", "7")
    }
    ordinary = pool.submit(
        "--min 1 --max all --settle 0", f"touch ran-$MUSTER_HOST; {UNTIL_STOPPED}"
    )
    for launcher in *nodes["x"], *nodes["7"]:
        reaches(launcher, 2)
    ordinary.running(world=1)
    until(lambda: "place 1/2" in pool.do("logs", "x"))

    pool.do("cancel", "rdzv-7")
    assert [launcher.wait() for launcher in nodes["7"]] == [1, 1]
    assert "run 'muster torchrun' on each" in pool.muster("retry", "rdzv-7").stderr
    stop_ranks(pool)
    assert [launcher.wait() for launcher in nodes["x"]] == [0, 0]
    assert ordinary.wait() == 0
    assert [path.name for path in pool.dir.glob("ran-*")] == ["ran-ordinary"]
    until(lambda: [host["name"] for host in pool.status()["hosts"]] == ["ordinary"])


def test_discovery_neither_bars_nor_caps_a_node(pool):
    (pool.dir / "hosts").write_text("127.0.0.1:1\n")
    pool.start("--discovery", "file:hosts").coordinator.says("discovery lists 1 host")

    flags = f"{c10d(pool.address, 2)} --nproc-per-node 2"
    nodes = [node(pool, f"{flags} --local-addr 127.0.0.{i}", PLACE) for i in (1, 2)]

    assert [(launcher.wait(), worlds(launcher)) for launcher in nodes] == [(0, [4, 4])] * 2


def test_an_id_can_be_used_again_however_its_last_job_ended(pool):
    pool.start()
    assert node(pool, c10d(pool.address, 1), "exit 5").wait() == 5
    assert node(pool, c10d(pool.address, 1), "true").wait() == 0
    for signo in signal.SIGTERM, signal.SIGKILL:
        abandoned = node(pool, c10d(pool.address, 5))
        abandoned.says("waiting")
        abandoned.signal(signo)
        abandoned.wait()
        until(lambda: pool.status("job")["jobs"][0]["state"] == "cancelled")

    last = node(pool, c10d(pool.address, 1), "echo attempt $TORCHELASTIC_RESTART_COUNT; exit 6")

    assert last.wait() == 6
    assert "attempt 0" in last.output()
    assert len(pool.status()["jobs"]) == 5


def test_a_node_that_is_late_does_not_run_a_finished_job_again(pool):
    pool.start(listen=local_endpoint())

    def launch(name, script="echo $MUSTER_HOST >> runs"):
        return node(pool, f"{c10d(pool.address, '1:2')} --name {name}", script)

    assert launch("failing", "exit 5").wait() == 5
    assert launch("early").wait() == 0
    late = launch("late")
    assert late.wait() == 1
    assert "comes too late" in late.output()
    pool.coordinator.kill()
    pool.start(listen=pool.address)
    late = launch("late")
    assert late.wait() == 1
    assert "comes too late" in late.output()
    assert launch("early").wait() == 0
    pool.do("rm", launch("late").says(r"muster rm (\d+)")[1])
    pool.coordinator.kill()
    pool.start(listen=pool.address)
    assert launch("late").wait() == 0
    assert (pool.dir / "runs").read_text().split() == ["early", "early", "late"]


def test_ranks_run_on_through_a_restart_of_a_running_coordinator(pool):
    pool.start(listen=local_endpoint())
    nodes = [node(pool, c10d(pool.address, 2) + " --max-restarts 1") for _ in range(2)]
    pids = [rank_pid(launcher, r"\d/2") for launcher in nodes]

    pool.coordinator.kill()
    pool.start(listen=pool.address)
    for launcher in nodes:
        launcher.says("(?s)joined.*joined")
    assert all(map(is_alive, pids))

    os.kill(pids[0], signal.SIGKILL)
    reaches(nodes[1], 2, 2)
    stop_ranks(pool)
    assert [launcher.wait() for launcher in nodes] == [0, 0]


@pytest.mark.torch
def test_survivors_of_a_lost_node_recover_in_place(pool):
    rank = ROOT / "tests/e2e/support/python_rank.py"
    flags = c10d(local_endpoint(), "1:2", conf="last_call_timeout=90").split()
    words = ["torchrun", *flags, "--max-restarts", 3, rank]
    a, b = (pool.spawn(*words, env={"PYTHON_EXEC": sys.executable}) for _ in range(2))

    def stepping(world):
        pattern = f'"kind": "stepping".*"world": {world}'
        return {p.name for p in pool.dir.glob("notes-*") if re.search(pattern, p.read_text())}

    until(lambda: len(stepping(2)) == 2, a.output)
    b.kill()

    assert until(lambda: stepping(1), a.output) < stepping(2)
    stop_ranks(pool)
    assert a.wait() == 0
