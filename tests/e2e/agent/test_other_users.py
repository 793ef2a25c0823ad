"""What muster keeps from the other users of a machine."""

import os
import socket

import psutil
import pytest
from pool import PATIENCE

NOBODY = 65534


def test_the_token_and_the_state_are_private_whatever_the_umask(pool):
    pool.start("--http", "127.0.0.1:0", prefix=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    pool.agent("a")
    assert pool.submit("--min 1", "echo words").wait() == 0

    state = pool.dir / "state/muster/coordinator"
    paths = [pool.token_file, state, *state.rglob("*")]
    assert {"journal.db", "http-token", "log.0"} <= {path.name for path in paths}
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_a_ranks_socket_serves_only_the_agents_user(pool):
    pool.agent("a")
    (rank,) = pool.submit("--min 1").running()["ranks"]
    name = psutil.Process(rank["pid"]).environ()["MUSTER_SOCKET"]

    def greeting(user):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE)
            os.seteuid(user)
            try:
                connection.connect("\0" + name)
            finally:
                os.seteuid(0)
            return connection.recv(1)

    assert greeting(NOBODY) == b""
    assert greeting(0) != b""
