"""The agent's side of Horovod's HTTP rendezvous. The ranks sleep, and the test speaks for them."""

import base64
import contextlib
import hmac
import http.client
import pickle
import pickletools
import select
import signal
import socket
import struct
import sys

import psutil
import pytest
import without_pidfd_getfd
from gpu_support import STANDINS
from pool import PATIENCE, is_alive, until

SECRET = bytes(range(32))
RANK = ["sh", "-c", "env > $$.new && mv $$.new $$.env; exec sleep 600"]


class Worker:
    def __init__(self, path):
        self.pid = int(path.stem)
        self.env = dict(line.partition("=")[::2] for line in path.read_text().splitlines())
        self.port = int(self.env["HOROVOD_GLOO_RENDEZVOUS_PORT"])

    def send(self, method, path, body=None):
        self.connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        self.connection.request(method, path, body)
        return self

    def receive(self):
        response = self.connection.getresponse()
        return response.status, response.read()

    def ask(self, *request):
        return self.send(*request).receive()

    def is_answered(self):
        return bool(select.select([self.connection.sock], [], [], 0)[0])

    def register(self, port=1024):
        body = base64.b64encode(pickle.dumps(({"lo": [("127.0.0.1", port)]}, SECRET), 5))
        assert self.ask("PUT", "/worker_addresses/a:0", body)[0] == 200


class Workers:
    def __init__(self, pool):
        self.dir, self.seen = pool.dir, set()

    def new(self, count):
        """The next processes to start, in the order of their ranks."""
        paths = until(
            lambda: len(fresh := set(self.dir.glob("*.env")) - self.seen) == count and fresh
        )
        self.seen |= paths
        return sorted(map(Worker, paths), key=lambda worker: int(worker.env["HOROVOD_RANK"]))


@pytest.fixture
def workers(pool):
    return Workers(pool)


def init(*workers, survivors=()):
    """Takes them through hvd.init, and returns the places that they are given."""
    for worker in workers:
        worker.send("GET", "/rank_and_size/a:0" if worker in survivors else "/muster/variables")
    places = [worker.receive()[1].decode() for worker in workers]
    for worker in workers:
        assert worker.ask("DELETE", "/global/0")[0] == 200
    return places


def test_keys_cross_hosts_once_every_worker_has_come(pool, workers):
    pool.add("ab")
    pool.submit("--horovod --min 2", RANK)
    a, b = workers.new(2)

    a.send("PUT", "/global/0", b"\0first")
    pool.status()
    assert not a.is_answered()
    assert b.ask("PUT", "/global/1", b"") == (200, b"")
    assert a.receive() == (200, b"")
    assert b.ask("GET", "/global/0") == (200, b"\0first")
    assert until(lambda: a.ask("GET", "/global/1") == (200, b""))

    for rank, worker in enumerate([a, b]):
        assert worker.ask("DELETE", f"/global/{rank}")[0] == 200
    assert b.ask("GET", "/global/0")[0] == 404
    a.ask("PUT", "/global/0", b"second")
    assert until(lambda: b.ask("GET", "/global/0") == (200, b"second"))


def test_bad_requests_are_refused_and_no_pickle_is_run(pool, workers):
    pool.agent("a")
    job = pool.submit("--horovod --min 1", RANK)
    (worker,) = workers.new(1)

    for path in "/", "//", "/scope", "/scope/", "//key", "/a/b/c":
        assert worker.ask("GET", path)[0] == 400
    assert worker.ask("POST", "/global/0", b"")[0] in (405, 501)
    for body in b"", b"\0!", base64.b64encode(b"cos\nmkdir\n(S'made'\ntR."):
        assert worker.ask("PUT", "/worker_addresses/a:0", body)[0] == 400
    job.says("registration for notices is not of the form")
    assert not (pool.dir / "made").exists()
    assert "HOROVOD_SIZE=1" in init(worker)[0]


def test_idle_callers_give_way_but_a_worker_that_waits_does_not(pool, workers):
    pool.agent("a", slots=2)
    pool.submit("--horovod --min 2", RANK)
    a, b = workers.new(2)
    a.send("GET", "/muster/variables")
    pool.status()

    with contextlib.ExitStack() as stack:
        address = "127.0.0.1", a.port
        idle = [stack.enter_context(socket.create_connection(address)) for _ in range(40)]
        until(lambda: select.select(idle, [], [], 0)[0] == idle[:-7])
        init(b)
        assert b"HOROVOD_RANK=0\n" in a.receive()[1]
        assert a.ask("DELETE", "/global/0")[0] == 200


def test_the_largest_value_passes_and_a_larger_request_is_refused(pool, workers):
    pool.agent("a")
    pool.submit("--horovod --min 1", RANK)
    (worker,) = workers.new(1)
    value = bytes(4 << 20)
    assert worker.ask("PUT", "/global/0", value)[0] == 200
    assert until(lambda: worker.ask("GET", "/global/0") == (200, value))

    for header in f"Content-Length: {len(value) + 1}", f"Padding: {'x' * 4096}":
        with socket.create_connection(("127.0.0.1", worker.port), PATIENCE) as caller:
            caller.sendall(f"PUT /global/0 HTTP/1.1\r\n{header}\r\n\r\n".encode())
            assert caller.recv(12) in (b"HTTP/1.1 400", b"HTTP/1.1 413")


def test_rank_0_is_notified_until_it_comes_and_only_once_the_newcomer_is_ready(pool, workers):
    pool.agent("b")
    job = pool.submit("--horovod --min 1 --max 2", RANK)
    (old,) = workers.new(1)
    init(old)
    with socket.create_server(("127.0.0.1", 0)) as service:
        old.register(service.getsockname()[1])
        pool.agent("a")
        (new,) = workers.new(1)
        assert not select.select([service], [], [], 0)[0]

        new.send("GET", "/muster/variables")
        service.settimeout(PATIENCE)
        for _ in range(2):
            with service.accept()[0] as call, call.makefile("rb") as stream:
                digest, length = struct.unpack("32si", stream.read(36))
                notice = stream.read(length)
            assert digest == hmac.digest(SECRET, notice, "sha256")
            words = [argument for _, argument, _ in pickletools.genops(notice) if argument]
            assert words == ["horovod.runner.elastic.worker HostsUpdatedRequest", 1, 3]

    assert old.ask("GET", "/rank_and_size/b:0") == (200, b"0,2,0,1,0,2")
    assert b"HOROVOD_RANK=1\n" in new.receive()[1]
    status = job.running(world=2)
    assert (status["failures"], job.pids()) == (0, [old.pid, new.pid])


@pytest.mark.parametrize("second", ["variables-in-step", "variables"])
def test_the_broadcast_is_skipped_only_if_every_rank_comes_from_a_commit(pool, workers, second):
    pool.add("ab")
    pool.submit("--horovod --min 2", RANK)
    a, b = workers.new(2)
    init(a, b)
    a.register()
    b.register()

    a.send("GET", "/muster/variables-in-step")
    b.send("GET", f"/muster/{second}")
    for worker in a, b:
        assert (b"ALL_IN_STEP=1" in worker.receive()[1]) == second.endswith("in-step")


def test_a_survivor_waits_through_a_newcomers_death_at_no_risk(pool, workers):
    pool.add("ab")
    job = pool.submit("--horovod --min 2 --blacklist-after 0", RANK)
    a, b = workers.new(2)
    init(a, b)
    a.register()
    b.register()

    psutil.Process(a.pid).kill()
    job.until(lambda status: status["detail"].startswith("stopping"))
    b.send("GET", "/rank_and_size/b:0")
    job.running(generation=1)
    psutil.Process(workers.new(1)[0].pid).kill()
    (last,) = workers.new(1)
    assert not b.is_answered()
    init(last)
    assert b.receive() == (200, b"0,2,0,1,0,2")


def test_a_newcomer_finds_the_free_gpu_at_its_local_rank(pool, workers):
    pool.agent("a", "--gpus", "0,1,2", slots=3)
    job = pool.submit("--horovod --min 1 --max 3 --blacklist-after 0", RANK)
    first, *survivors = everyone = workers.new(3)
    assert {worker.env["CUDA_VISIBLE_DEVICES"] for worker in everyone} == {"0,1,2"}
    init(*everyone)
    for worker in everyone:
        worker.register()

    psutil.Process(first.pid).kill()
    assert init(*survivors, survivors=survivors) == ["0,2,0,2,0,1", "1,2,1,2,0,1"]
    (new,) = workers.new(1)
    assert new.env["CUDA_VISIBLE_DEVICES"] == "1,2,0"
    new.send("GET", "/muster/variables")
    with socket.create_server(("127.0.0.1", 0)) as service:
        survivors[0].register(service.getsockname()[1])
        assert select.select([service], [], [], PATIENCE)[0]
    init(*survivors, survivors=survivors)
    assert b"HOROVOD_LOCAL_RANK=2\n" in new.receive()[1]
    assert [rank["gpus"] for rank in job.running(world=3)["ranks"]] == [["1"], ["2"], ["0"]]


def test_a_newcomer_that_would_mistake_its_gpu_is_replaced_with_no_reset(pool, workers):
    pool.agent("a", "--gpus", "0,1,2", slots=3)
    job = pool.submit("--horovod --min 1 --max 1", RANK)
    (survivor,) = workers.new(1)
    init(survivor)
    survivor.register()
    pool.do("scale", job.id, "--max", 3)
    lower, upper = workers.new(2)
    assert [lower.env["LOCAL_RANK"], upper.env["LOCAL_RANK"]] == ["1", "2"]

    psutil.Process(lower.pid).kill()
    until(lambda: not is_alive(upper.pid))
    assert sorted(worker.env["LOCAL_RANK"] for worker in workers.new(2)) == ["1", "2"]
    job.running(1, 0)


def test_workers_that_would_each_mistake_their_gpu_in_turn_are_replaced_at_once(pool, workers):
    pool.agent("a", "--gpus", "0,1", slots=2)
    job = pool.submit("--horovod --min 2 --blacklist-after 0 --backoff 0", RANK)
    first, second = everyone = workers.new(2)
    init(*everyone)
    for worker in everyone:
        worker.register()

    def replace(worker, generation):
        psutil.Process(worker.pid).kill()
        if worker is first:
            second.send("GET", "/rank_and_size/a:1")
        (new,) = workers.new(1)
        job.running(2, generation)
        assert new.env["LOCAL_RANK"] == "1"
        return new

    moved_down = replace(first, 1)
    next_to_move = replace(second, 2)
    moved_down.send("GET", "/muster/variables")
    until(lambda: not is_alive(next_to_move.pid))
    fresh = workers.new(2)
    assert [worker.env["LOCAL_RANK"] for worker in fresh] == ["0", "1"]
    init(*fresh)


def test_under_horovodrun_a_survivor_is_replaced_rather_than_take_anothers_gpu(pool, workers):
    env = {"LD_LIBRARY_PATH": str(STANDINS), "NVML_STANDIN_GPUS": "GPU-a,GPU-b"}
    del pool.env["CUDA_VISIBLE_DEVICES"]
    # Such last words blame no host, so the rest of that host's ranks are not removed.
    program = "sh", "-c", f"echo Connection closed by peer >&2; {RANK[2]}"
    flags = "-np", 3, "--min-np", 1, "-H", "127.0.0.1:1,127.0.0.2:2"
    launcher = pool.spawn("horovodrun", *flags, *program, env=env)
    leader, lower, upper = everyone = workers.new(3)
    assert "CUDA_VISIBLE_DEVICES" not in upper.env
    init(*everyone)
    for worker in everyone:
        worker.register()

    psutil.Process(lower.pid).send_signal(signal.SIGTERM)
    until(lambda: not is_alive(lower.pid))
    upper.send("GET", "/rank_and_size/b:1")
    assert init(leader, survivors=[leader]) == ["0,1,0,1,0,1"]
    launcher.says("no longer matches its GPU")
    assert not is_alive(upper.pid)


def test_a_worker_that_is_building_a_mesh_when_a_peer_dies_is_replaced(pool, workers):
    pool.add("abc")
    job = pool.submit("--horovod --min 1 --max 3 --grace 1h", RANK)
    a, b, c = everyone = workers.new(3)
    init(*everyone)
    for worker in everyone:
        worker.register()
    b.ask("PUT", "/local_b/0", b"")

    psutil.Process(c.pid).send_signal(signal.SIGKILL)
    assert init(a, survivors=[a]) == ["0,1,0,1,0,1"]
    assert not is_alive(b.pid)
    job.says(r"reset during its hvd.init")
    assert job.status()["last_failure"]["host"] == "c"


def test_without_pidfd_getfd_the_user_is_told_and_the_survivor_is_awaited(pool, workers):
    pool.add("ab", prefix=without_pidfd_getfd.PREFIX)
    script = f"exec 9<>/dev/udp/127.0.0.1/$HOROVOD_GLOO_RENDEZVOUS_PORT; {RANK[2]}"
    job = pool.submit("--horovod --min 1 --max 2 --grace 1h", ["bash", "-c", script])
    a, b = workers.new(2)
    init(a, b)
    a.register()
    b.register()

    psutil.Process(b.pid).kill()
    job.says(r"pidfd_getfd: Operation not permitted.*add the capability SYS_PTRACE")
    assert init(a, survivors=[a]) == ["0,1,0,1,0,1"]


def test_a_rank_that_never_calls_init_does_not_keep_the_rest_for_ever(pool, workers):
    pool.agent("a", slots=2)
    pool.submit("--horovod --min 2 --startup-timeout 100ms", RANK)
    status, complaint = workers.new(2)[0].ask("GET", "/muster/variables")
    assert status == 503 and b"some rank has not called hvd.init()" in complaint


def test_the_hook_makes_way_for_the_users_own_sitecustomize(pool):
    (pool.dir / "sitecustomize.py").write_text("print('theirs')")
    program = sys.executable, "-c", "import sys; print(sys.path[1], sys.modules['sitecustomize'])"
    shown = pool.do("run", "--horovod", "--min", 1, "--env", f"PYTHONPATH={pool.dir}", *program)
    assert "theirs" in shown
    assert f"{pool.dir} <module 'sitecustomize' from '{pool.dir}/" in shown
