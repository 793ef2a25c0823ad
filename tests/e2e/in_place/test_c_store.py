"""libmuster's store calls, and its guard on a transport's sockets."""

import socket
from errno import ECONNABORTED, EINVAL, EMSGSIZE, ENAMETOOLONG, ENOTCONN, ETIMEDOUT

import pytest
from pool import PATIENCE
from puppets import FOR_EVER, join


def test_ranks_share_keys_and_counters(theatre):
    _, a, b = theatre.stage(2)
    b.start("get", "colour", FOR_EVER)
    a.do("set", "colour", "green")
    assert b.reply("get") == (5, "green")
    assert [a.do("add", "n", 5), b.do("add", "n", -2), a.do("add", "n", 0)] == [5, 3, 3]
    a.do("set", "empty")
    a.do("set", "large", "*5000000")
    assert b.ask("get", "empty", 0) == (0, "")
    assert b.do("get", "large", FOR_EVER) == 5000000


def test_a_waiting_thread_does_not_hold_up_the_one_that_sets_its_keys(theatre):
    _, a = theatre.stage(1)
    a.start("wait", FOR_EVER, "x", "y")
    a.do("set", "x", 1)
    assert a.ask("get", "y", 20).code == -ETIMEDOUT
    assert not a.unread["wait"]
    a.do("set", "y", 1)
    assert a.reply("wait").code == 0


def test_bad_calls_say_why_and_leave_the_store_usable(theatre):
    _, a = theatre.stage(1)
    assert a.ask("get", "absent", 0) == (-ETIMEDOUT, "no rank set the key 'absent' within 0 ms")
    assert a.ask("set", "*9000", 1).code == -ENAMETOOLONG
    assert a.ask("set", "huge", f"*{(64 << 20) + 1}").code == -EMSGSIZE
    a.do("set", "word", "green")
    assert "'word' does not hold a number" in a.ask("add", "word", 1).text
    assert a.ask("get", "word", 0).text == "green"


def test_a_barrier_waits_for_every_rank_each_time(theatre):
    _, a, b = theatre.stage(2)
    for _ in range(3):
        a.start("barrier", FOR_EVER)
        b.do("barrier", FOR_EVER)
        assert a.reply("barrier").code == 0
    assert a.ask("barrier", 50) == (-ETIMEDOUT, "not every rank reached the barrier within 50 ms")
    b.do("barrier", FOR_EVER)
    assert b.ask("barrier", 50).code == -ETIMEDOUT


def test_a_reset_ends_waits_and_the_next_store_is_empty(theatre):
    _, a, b = theatre.stage(2)
    a.do("set", "old", 1)
    a.start("barrier", FOR_EVER)
    a.start("get", "never", FOR_EVER)
    a.do("add", "n", 1)
    a.do("fail", "oops", 0)
    assert (a.reply("barrier").code, a.reply("get").code) == (-ECONNABORTED, -ECONNABORTED)
    b.await_reset()
    assert b.ask("set", "late", 1).code == -ECONNABORTED

    join(a, b)
    assert b.ask("get", "old", 0).code == -ETIMEDOUT
    a.start("barrier", FOR_EVER)
    b.do("barrier", FOR_EVER)


def test_calls_before_the_first_join_are_refused(theatre, pool):
    pool.add("a")
    pool.submit("--min 1", theatre.command)
    a = theatre.next_rank()
    for call in ("set", "k", 1), ("barrier", 1), ("begin",), ("fail", "oops", 0):
        assert a.ask(*call) == (
            -ENOTCONN,
            "this rank is in no generation yet; call muster_join first",
        )
    assert a.ask("end").code == -EINVAL


class Peer:
    """The far end of a rank's connections."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.ends = {}

    def dialled_by(self, rank):
        fd = rank.do("connect", self.port)
        self.ends[fd] = self.listener.accept()[0]
        return fd

    def dial(self, rank, listener):
        end = socket.create_connection(("127.0.0.1", int(listener.text)), PATIENCE)
        fd = rank.do("accept", listener.code)
        self.ends[fd] = end
        return fd

    def is_heard(self, rank, fd):
        self.ends[fd].sendall(b"x")
        return rank.ask("read", fd) == (1, "x")


@pytest.fixture
def peer():
    peer = Peer()
    yield peer
    for end in peer.listener, *peer.ends.values():
        end.close()


def test_an_abort_shuts_down_guarded_connections_and_no_others(theatre, peer):
    _, a, b = theatre.stage(2)
    own_server = a.ask("listen", 0)
    spared = [peer.dialled_by(a)]
    a.do("begin")
    transport_server = a.ask("listen", 0)
    guarded = [peer.dialled_by(a), peer.dial(a, transport_server)]
    spared.append(peer.dial(a, own_server))
    reused = peer.dialled_by(a)
    a.do("end")
    spared.append(peer.dialled_by(a))
    a.do("begin")
    guarded += [peer.dialled_by(a), peer.dial(a, transport_server)]
    a.do("end")
    # The guarded socket is closed, and its descriptor now means one of the user's.
    a.do("replace", spared[0], reused)

    for fd in guarded:
        a.start("read", fd)
    b.do("fail", "oops", 0)
    assert [a.reply("read").code for _ in guarded] == [0] * len(guarded)
    assert all(peer.is_heard(a, fd) for fd in spared)


@pytest.mark.parametrize("is_nonblocking", [0, 1])
def test_an_abort_releases_a_rank_that_is_still_connecting(theatre, peer, is_nonblocking):
    _, a, b = theatre.stage(2)
    a.do("begin")
    a.start("accept", a.do("listen", is_nonblocking))
    b.do("fail", "oops", 0)
    code = a.reply("accept").code
    assert a.do("read", code) == 0 if is_nonblocking else code == -EINVAL
    assert a.do("read", peer.dialled_by(a)) == 0
    assert a.ask("end").code == -ECONNABORTED
    assert a.ask("begin").code == -ECONNABORTED

    later = peer.dialled_by(a)
    join(a, b)
    a.do("fail", "oops", 0)
    assert peer.is_heard(a, later)
