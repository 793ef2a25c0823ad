"""Agents and commands that are given several addresses use the one at which a coordinator leads."""

import socket

import pytest
from pool import until


@pytest.fixture
def absent():
    """Two addresses that refuse connections."""
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0))
        second.bind(("127.0.0.1", 0))
        yield [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]


def test_addresses_that_are_dead_or_silent_are_passed_over(pool, absent):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        addresses = [absent[0], f"127.0.0.1:{silent.getsockname()[1]}", pool.start().address]
        pool.env["MUSTER_COORDINATOR"] = ",".join(addresses)
        agent = pool.agent("a")
        assert f"joined {pool.address} as a" in agent.output()
        result = pool.muster("run", "--min", 1, "echo", "hello")
        assert (result.returncode, "hello" in result.stdout) == (0, True)
        assert f"on the pool at {pool.address}" in result.stderr

        agent.kill()
        until(lambda: "its agent died" in pool.coordinator.output())


def test_a_coordinator_that_moves_to_the_next_address_is_followed(pool):
    first = pool.start().address
    second = first.replace("127.0.0.1", "127.0.0.2")
    pool.env["MUSTER_COORDINATOR"] = f"{first},{second}"
    agent = pool.agent("a")
    script = "echo before; until [ -e done ]; do sleep 0.02; done; echo after"
    run = pool.spawn("run", "--min", 1, "sh", "-c", script)
    run.says("before$")
    pool.coordinator.stop()
    pool.start(listen=second)
    agent.says(f"joined {second}")
    (pool.dir / "done").touch()
    assert run.wait() == 0
    assert [run.output().count(f"] {word}\n") for word in ("before", "after")] == [1, 1]


def test_a_list_of_no_use_is_explained(pool, absent):
    pool.start()
    nobody = pool.muster("status", "--coordinator", ",".join(absent))
    assert nobody.returncode == 1
    assert all(f"nothing listens at {address}" in nobody.stderr for address in absent)

    wrong = pool.dir / "wrong"
    wrong.write_text("0123456789abcdef" * 4)
    wrong.chmod(0o600)
    for command in "status", "agent":
        flags = ["--coordinator", f"{absent[0]},{pool.address}", "--token-file", wrong]
        refused = pool.muster(command, *flags)
        assert (refused.returncode, "refused our token" in refused.stderr) == (1, True)

    for text, message in ("a,,b", "'' is not an address"), (",".join("a" * 9), "at most 8"):
        misused = pool.muster("status", "--coordinator", text)
        assert (misused.returncode, message in misused.stderr) == (2, True)
