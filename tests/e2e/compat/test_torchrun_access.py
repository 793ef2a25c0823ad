"""Who may join a job of `muster torchrun`, and who may use its store."""

import contextlib
import shutil
import subprocess

import psutil
import pytest
from namespace_support import pings_store, two_machines
from pool import PATIENCE
from torchrun_support import (
    PLACE,
    UNTIL_STOPPED,
    c10d,
    free_port,
    listeners,
    local_endpoint,
    node,
    rank_pid,
    stop_ranks,
)

NO_HOME = {"XDG_CONFIG_HOME": "/dev/null/config"}
SHOW_STORE = f'echo "store $MASTER_ADDR $MASTER_PORT"; {UNTIL_STOPPED}'


def store_of(launcher):
    return launcher.says(r"^store (\S+) (\d+)$").groups()


def test_nodes_that_start_together_on_a_shared_home_make_one_token(pool):
    flags = c10d(local_endpoint(), 6)
    at_once = ["flock", "--shared", "--no-fork", "gate"]
    holder = ["flock", "gate", "sh", "-c", "echo held; cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(holder, cwd=pool.dir, **pipes) as gate:
        gate.stdout.readline()
        nodes = [node(pool, flags, PLACE, prefix=at_once) for _ in range(6)]
        gate.communicate(timeout=PATIENCE)

    assert [launcher.wait() for launcher in nodes] == [0] * 6
    output = "".join(launcher.output() for launcher in nodes)
    assert output.count("made a token") == 1 and "warning" not in output
    assert list(pool.token_file.parent.iterdir()) == [pool.token_file]
    assert pool.token_file.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_a_node_with_another_home_is_refused_until_it_has_the_token(pool):
    flags = c10d(local_endpoint(), "1:2", "none")
    first = node(pool, flags)
    rank_pid(first, "0/1")
    elsewhere = {"XDG_CONFIG_HOME": str(pool.dir / "other")}

    strangers = [node(pool, flags + more, env=elsewhere) for more in ("", " --trust-network")]

    assert [stranger.wait() for stranger in strangers] == [1, 1]
    token = pool.dir / "other/muster/token"
    strangers[0].says(f"refused the token in {token}.*copy that file.*--trust-network")
    assert first.output().count("place") == 1
    shutil.copy(pool.token_file, token)
    rank_pid(node(pool, flags, env=elsewhere), r"\d/2")


def test_several_nodes_with_no_home_need_trust_network(pool):
    flags = c10d(local_endpoint(), 2)
    refused = node(pool, flags, env=NO_HOME)
    assert refused.wait() == 1
    refused.says("/dev/null/config/muster/token.*--token-file, or --trust-network")

    nodes = [
        node(pool, f"{flags} --trust-network", PLACE, env=NO_HOME),
        node(pool, flags, PLACE, env={"MUSTER_TRUST_NETWORK": "1"}),
    ]

    assert [launcher.wait() for launcher in nodes] == [0, 0]
    assert [n.output().count("warning: there is no token") for n in nodes] == [1, 1]
    assert not pool.token_file.exists()


@pytest.mark.parametrize("home", [{}, NO_HOME], ids=["home", "no home"])
@pytest.mark.parametrize("job", ["none", "named"])
def test_a_single_node_stays_on_loopback_and_needs_no_token_file(pool, job, home):
    endpoint = f"localhost:{free_port()}"
    launcher = node(pool, c10d(endpoint, 1, job), SHOW_STORE, env=home)
    store, _ = store_of(launcher)
    coordinator = launcher.says(r"joined (\S+) as")[1]

    listening = {tuple(listener.laddr) for listener in listeners(endpoint) + listeners(coordinator)}
    own = psutil.Process(launcher.pid).net_connections()
    listening |= {tuple(c.laddr) for c in own if c.status == psutil.CONN_LISTEN}
    # The coordinator, the store and the transfer port.
    assert len(listening) == 3 and {store, *(host for host, _ in listening)} == {"127.0.0.1"}
    assert "warning" not in launcher.output()


def test_a_single_node_shares_its_coordinator_only_with_its_own_spare(pool):
    endpoint = local_endpoint()
    first = node(pool, c10d(endpoint, 1))
    rank_pid(first, "0/1")

    spare, other = node(pool, c10d(endpoint, 1)), node(pool, c10d(endpoint, 1, "other"), "exit 9")

    spare.says("is a spare")
    assert other.wait() == 9 and f"joined {endpoint} " not in other.output()
    stop_ranks(pool)
    assert (first.wait(), spare.wait()) == (0, 0)


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        ("--master-addr 192.0.2.1 --master-port 29501", {"MUSTER_STORE_ALLOW": "192.0.2.0/25"}),
        ("--master-port 29501 --store-allow 192.0.2.2", {}),
        ("--standalone --store-allow 203.0.113.0/24 --store-allow 192.0.2.0/25", {}),
        (c10d("192.0.2.1", "1:2"), {"MUSTER_STORE_ALLOW": "203.0.113.7,192.0.2.2"}),
    ],
    ids=["master-addr", "master-port", "standalone", "elastic"],
)
def test_store_allow_lets_in_another_launch_and_nobody_else(pool, flags, env):
    """As torchft needs, whose replica groups call each other's stores."""
    with contextlib.ExitStack() as stack:
        head, far = two_machines(stack, pool.dir)
        far.ip("address add 192.0.2.200/24 dev right")
        store = store_of(node(pool, flags, SHOW_STORE, env=env, prefix=head.enter))

        assert pings_store(far, "192.0.2.2", *store)
        assert not pings_store(far, "192.0.2.200", *store)
        stop_ranks(pool)


def test_a_node_may_call_the_store_and_the_master_port_from_any_of_its_addresses(pool):
    with contextlib.ExitStack() as stack:
        head, far = two_machines(stack, pool.dir)
        far.ip("address add 192.0.2.200/24 dev right")
        flags = "--nnodes 2 --master-addr 192.0.2.1 --master-port 29500 --node-rank"
        node(pool, f"{flags} 0", SHOW_STORE, prefix=head.enter)
        host, port = store_of(node(pool, f"{flags} 1", SHOW_STORE, prefix=far.enter))

        assert pings_store(far, "192.0.2.200", host, port)
        assert pings_store(far, "192.0.2.200", host, 29500)
        stop_ranks(pool)


def test_a_bad_store_allow_is_named(pool):
    result = pool.muster("torchrun", "--store-allow", "head", "--no-python", "true")

    assert result.returncode == 2
    assert "--store-allow: 'head' is not a numeric address" in result.stderr
