"""A slot is reused only when its last process is gone, even if no GPU comes with it."""

import os
import signal

import psutil
import pytest
from hosts_support import read_when_written
from pool import is_alive
from puppets import join

# While its keeper is stopped, the first process on b outlives the order to kill it.
SLOW_TO_DIE = """
if [ $MUSTER_HOST = b ]; then
    echo $$ >>begun
    mkdir first && kill -STOP $PPID && exec sleep 600
fi
exec "$@"
"""


@pytest.mark.slow
def test_a_newcomer_is_not_replaced_until_it_is_gone(theatre, pool):
    pool.agent("a")
    flags = "--min 1 --max 2 --settle 0 --startup-timeout 5s"
    pool.submit(flags, ["sh", "-c", SLOW_TO_DIE, "sh", *theatre.command])
    join(theatre.next_rank())
    pool.agent("b")
    first = int(read_when_written(pool.dir / "begun"))
    keeper = psutil.Process(first).ppid()
    try:
        assert "outlived SIGKILL" in pool.host_becomes("b", "unhealthy")["reason"]
        assert (pool.dir / "begun").read_text() == f"{first}\n"
    finally:
        os.kill(keeper, signal.SIGCONT)

    assert theatre.next_process().host == "b"
    assert not is_alive(first)
