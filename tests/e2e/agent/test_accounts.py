"""An agent that is root runs each user's job as that user, and keeps the users apart."""

import contextlib
import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from namespace_support import pings_store, two_machines
from pool import MUSTER, ROOT, until
from rewriter import HELLO, changing, rewriter, varint
from store_support import VALIDATE, Op
from token_support import Holder
from warm_support import Installation, await_successors

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")

ALICE, BOB = "daemon", "nobody"
# The tests' own Python may lie in root's home.
PYTHON = "/usr/bin/python3"
needs_python = pytest.mark.skipif(not os.path.exists(PYTHON), reason=f"there is no {PYTHON}")


@pytest.fixture
def shared():
    """A folder that every account can use, as pytest's is not."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        yield Path(folder)


def output_of(job):
    assert job.wait() == 0, job.logs()
    return [line.partition("] ")[2] for line in job.pool.do("logs", job.id).splitlines()]


def test_a_job_runs_as_its_user_with_nothing_of_roots(pool, shared):
    (shared / "passwd").write_text(f"ann:x:4321:4000::{shared}:/bin/sh\ntoor:x:0:0::/:/bin/sh\n")
    (shared / "group").write_text("lab:x:4000:\ndata:x:4001:ann\n")
    mount = f"mount --bind {shared}/passwd /etc/passwd && mount --bind {shared}/group /etc/group"
    prefix = ["unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"]
    if subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("no mount namespace is to be had here")
    agent = pool.agent("a", prefix=prefix, env={"CLOUD_LOGIN": "root's", "NCCL_DEBUG": "WARN"})
    ann = Holder(pool, "ann", "user")
    script = """
        id; pwd; echo $HOME $USER $NCCL_DEBUG $OWN ${CLOUD_LOGIN-none} >/dev/stdout
        grep -E '^(Uid|Gid|CapPrm)' /proc/self/status; echo $(ls /proc/$$/fd)"""
    assert output_of(ann.submit("--min 1 --env OWN=hers", script)) == [
        "uid=4321(ann) gid=4000(lab) groups=4000(lab),4001(data)",
        str(shared),  # The submitter's folder is closed to her.
        f"{shared} ann WARN hers none",
        "Uid:" + "\t4321" * 4,
        "Gid:" + "\t4000" * 4,
        "CapPrm:\t0000000000000000",
        "0 1 2 3",  # The last is for the output of ls.
    ]
    for holder in pool, Holder(pool, "ops", "admin"):
        assert output_of(holder.submit("--min 1", "id -u; echo $CLOUD_LOGIN")) == ["0", "root's"]

    marker = shared / "ran"
    late = Holder(pool, "late", "user")
    for holder, reason in (Holder(pool, "toor", "user"), "has root's id"), (late, "no account"):
        job = holder.submit("--min 1", f"touch {marker}")
        assert job.wait() != 0 and reason in job.status()["detail"] and not marker.exists()
    with (shared / "passwd").open("a") as file:
        file.write("late:x:4322:4000::/:/bin/sh\n")
    assert late.muster("wait", late.do("retry", job.id).strip()).returncode == 0
    assert marker.stat().st_uid == 4322

    folder = (pool.dir / "state/muster/agent-a/accounts").resolve()
    until(lambda: not list((folder / "running").iterdir()) and len(children(agent)) == 1)
    agent.stop()
    assert not folder.exists()


def children(agent):
    return psutil.Process(agent.pid).children()


SNOOP = """
import json, os, signal, socket, sys

def attempt(action):
    try:
        return bool(action())
    except OSError:
        return False

def read(path):
    return os.listdir(path) or True if os.path.isdir(path) else open(path, "rb").close() or True

def ask(family, address, question):
    with socket.socket(family) as connection:
        connection.connect(address)
        connection.sendall(question)
        return connection.recv(1)

told = json.loads(sys.argv[1])
found = [path for path in told["paths"] if attempt(lambda: read(path))]
found += ["signal"] * attempt(lambda: os.kill(told["pid"], signal.SIGCONT) or True)
found += ["socket"] * attempt(lambda: ask(socket.AF_UNIX, "\\0" + told["socket"], b""))
found += ["store"] * attempt(lambda: ask(socket.AF_INET, tuple(told["store"]), bytes(told["ping"])))
print(json.dumps(found))
"""


@needs_python
def test_a_rank_reads_neither_the_agents_token_nor_another_users_job(pool, shared):
    # Only the files' own modes are to protect them.
    token, state = shared / "token", shared / "state"
    pool.start()
    shutil.copy(pool.token_file, token)
    agent = pool.agent("a", "--token-file", token, "--state-dir", state, slots=2)
    alice, bob = Holder(pool, ALICE, "user"), Holder(pool, BOB, "user")
    script = 'echo "{}" >$TORCHELASTIC_ERROR_FILE; echo ready; exec sleep 600'
    job = alice.submit("--min 1 --env API_KEY=hunter2", script)
    job.says("ready")
    (pid,) = job.pids()
    variables = psutil.Process(pid).environ()
    _, holder, plan, *_, page = variables["MUSTER_WARM"].split(":")
    hers = [
        f"/proc/{pid}/environ",
        f"/proc/{pid}/mem",
        f"/proc/{holder}/fd/{plan}",
        f"/proc/{holder}/fd/{page}",
        variables["TORCHELASTIC_ERROR_FILE"],
        variables["PYTHONPATH"].split(":")[0],
    ]
    # Keepers and the exit notifier are copies of the agent, with the token in their memory.
    copies = [agent.pid, *(child.pid for child in children(agent) if child.name() != "cat")]
    roots = [
        str(token),
        str(state / "history"),
        *(f"/proc/{pid}/{name}" for pid in copies for name in ("mem", "environ", "fd")),
    ]
    told = {
        "paths": hers + roots,
        "pid": pid,
        "socket": variables["MUSTER_SOCKET"],
        "store": [variables["MASTER_ADDR"], int(variables["MASTER_PORT"])],
        "ping": list(VALIDATE + bytes([Op.PING]) + b"ping"),
    }

    def found_by(holder):
        (line,) = output_of(holder.submit("--min 1", [PYTHON, "-c", SNOOP, json.dumps(told)]))
        return json.loads(line)

    assert found_by(bob) == []
    # So those attempts would have worked. Yama may keep even her from the memory.
    assert {*found_by(alice), hers[1]} == {*hers, "signal", "socket", "store"}


def test_a_store_serves_its_jobs_user_on_another_host_and_no_other(pool):
    with contextlib.ExitStack() as stack:
        head, far = two_machines(stack, pool.dir)
        pool.start(listen="192.0.2.1:29300", prefix=head.enter)
        pool.agent("a", prefix=head.enter)
        pool.agent("b", prefix=far.enter)
        create = pool.spawn("token", "create", ALICE, "--role", "user", prefix=head.enter)
        assert create.wait() == 0
        script = 'echo "store $MASTER_PORT for $RANK"; exec sleep 600'
        words = "run", "--token-file", create.log, "--hosts", 2, "--", "sh", "-c", script
        run = pool.spawn(*words, prefix=head.enter)
        store = "192.0.2.1", run.says(r"store (\d+) for 1$")[1]

        for name, is_served in (ALICE, True), (BOB, False):
            assert pings_store(far, "192.0.2.2", *store, pwd.getpwnam(name).pw_uid) == is_served
        run.stop()


@needs_python
def test_horovods_hook_and_rendezvous_are_the_users(pool, shared):
    pool.agent("a")
    program = """
import http.client, os
assert os.access(os.path.dirname(os.environ["MUSTER_NOTICE_FILE"]) + "/horovod", os.R_OK)
server = http.client.HTTPConnection("127.0.0.1", int(os.environ["HOROVOD_GLOO_RENDEZVOUS_PORT"]))
server.request("GET", "/")
print("status", server.getresponse().status)
"""
    job = Holder(pool, BOB, "user").submit("--horovod --min 1", [PYTHON, "-c", program], cwd=shared)
    job.says(r"status \d+$")


def test_a_process_that_is_held_before_its_exec_is_closed_to_its_account(pool):
    agent = pool.agent("a")
    # Its ranks are held until the other host is ready.
    pool.agent("b").signal(signal.SIGSTOP)
    Holder(pool, BOB, "user").submit("--min 2")

    def held():
        found = psutil.Process(agent.pid).children(recursive=True)
        return [each for each in found if each.name() == "rank-held" and each.uids().real]

    (process,) = until(held)
    bob = pwd.getpwnam(BOB)
    look = ["cat", f"/proc/{process.pid}/maps"]
    assert process.uids().real == bob.pw_uid
    assert subprocess.run(look, user=bob.pw_uid, group=bob.pw_gid, check=False).returncode == 1


@pytest.mark.parametrize("make", ["ln -s {secret}", "mkfifo"])
def test_the_agent_reads_no_file_on_a_ranks_behalf(pool, shared, make):
    pool.agent("a")
    secret = pool.dir / "secret.json"
    secret.write_text('{"message": "for root alone"}')
    script = f"{make.format(secret=secret)} $TORCHELASTIC_ERROR_FILE; echo own words >&2; exit 1"
    job = Holder(pool, BOB, "user").submit("--min 1 --max-failures 0", script, cwd=shared)
    assert job.wait() != 0
    assert job.status()["last_failure"]["message"] == "own words" and secret.exists()


def test_the_agent_follows_no_link_of_a_rank_that_it_stops(pool, shared):
    link = shared / "link"
    link.symlink_to("/")
    pool.agent("a")
    script = f"ln -s {link} $TORCHELASTIC_ERROR_FILE; echo ready; exec sleep 600"
    job = Holder(pool, BOB, "user").submit("--min 1", script)
    job.says("ready")
    # To follow it is to change its access time.
    os.utime(link, (0, 0), follow_symlinks=False)
    pool.do("cancel", job.id)
    job.wait()
    assert link.lstat().st_atime == 0


def test_notices_error_files_and_grow_after_work(pool, shared):
    pool.agent("a")
    script = """
        echo '{"message": "noted"}' >$TORCHELASTIC_ERROR_FILE; [ $MUSTER_GENERATION = 0 ] && exit 1
        trap 'cat $MUSTER_NOTICE_FILE; exit' TERM; echo ready; sleep 600 & wait"""
    flags = (
        f"--min 1 --max 2 --backoff 0 --settle 0 --blacklist-after 0 --grow after:{shared}/saved"
    )
    job = Holder(pool, BOB, "user").submit(flags, script, cwd=shared)
    job.says("ready")
    assert job.status()["last_failure"]["message"] == "noted"
    pool.agent("b")
    until(lambda: (shared / "saved").touch() or job.status()["generation"] == 2)
    job.says('"reason": ')


WARM = """
import os, time
began_at = time.monotonic()
import heavy
print(os.environ["MUSTER_GENERATION"], heavy.imported_at < began_at, os.getuid())
def train():
    time.sleep(600)
train()
"""


@needs_python
@pytest.mark.slow
def test_ranks_start_warm_and_show_their_stacks(pool, shared):
    python = Installation(shared / "venv", PYTHON).python
    (shared / "rank.py").write_text(WARM)
    agent = pool.agent("a")
    bob, uid = Holder(pool, BOB, "user"), pwd.getpwnam(BOB).pw_uid
    job = bob.submit("--min 1 --backoff 0 --blacklist-after 0", [python, "rank.py"], cwd=shared)
    for generation in 0, 1:
        job.says(f"{generation} {generation > 0} {uid}$")
        await_successors(agent, job, generation + 1)
        stack = bob.do("stack", job.id)
        assert "in train" in stack and "muster_" not in stack
        os.kill(job.pids()[0], signal.SIGKILL)
    job.says(f"2 True {uid}$")
    assert "[muster:" not in job.logs()


@needs_python
@pytest.mark.long
def test_commits_in_memory_outlive_a_rank(pool, shared):
    shutil.copytree(ROOT / "client/python/muster", shared / "muster")
    shutil.copy(ROOT / "tests/e2e/support/cache_rank.py", shared)
    library = shutil.copy(Path(MUSTER).parents[1] / "client/libmuster.so", shared)
    pool.add("ab", env={"MUSTER_LIBRARY": library})
    (shared / "until").write_text("2")
    job = Holder(pool, BOB, "user").submit(
        "--min 2 --backoff 0 --blacklist-after 0", [PYTHON, "cache_rank.py", "in-place"], cwd=shared
    )
    job.until(lambda status: (status["memory_checkpoint"] or {}).get("safe_step") == 2)
    os.kill(job.pids()[1], signal.SIGKILL)
    job.says("generation 1 rank 1 restored step 2$")


def test_shipped_files_are_their_users_alone(pool, shared):
    (shared / "accounts").mkdir(0o755)
    (pool.dir / "agent").mkdir()
    (pool.dir / "agent/accounts").symlink_to(shared / "accounts")
    (pool.dir / "code/inner").mkdir(parents=True)
    (pool.dir / "code/inner/words").write_text("hers")
    agent = pool.agent("a", "--state-dir", pool.dir / "agent", slots=2)
    script = "cat inner/words >inner/made && echo $(cat inner/made) in $PWD; exec sleep 600"
    job = Holder(pool, ALICE, "user").submit("--min 1 --working-dir code", script)
    copy = Path(job.says(r"hers in (\S+)$")[1])
    assert copy.is_relative_to(shared / "accounts")
    assert {path.owner() for path in (copy, *copy.rglob("*"))} == {ALICE}

    look = f"cat {copy}/inner/words {copy}.shipped 2>&1 | grep -c 'Permission denied'"
    assert output_of(Holder(pool, BOB, "user").submit("--min 1", look)) == ["2"]

    # The next agent keeps what she wrote, and no more.
    agent.kill()
    until(lambda: job.status()["state"] == "waiting")
    pool.agent("a", "--state-dir", pool.dir / "agent", slots=0)
    job.says("the job wrote 1 file")
    assert [path.name for path in (copy / "inner").iterdir()] == ["made"]


def test_a_relative_state_dir_will_do(pool):
    pool.agent("a", "--state-dir", "relative")
    assert output_of(Holder(pool, BOB, "user").submit("--min 1", "id -un")) == [BOB]


def test_an_admins_folder_must_be_in_reach_and_keeps_its_rights(pool, shared):
    accounts = shared / "closed/accounts"
    accounts.mkdir(parents=True)
    accounts.chmod(0o755)
    accounts.parent.chmod(0o700)
    (pool.dir / "agent").mkdir()
    (pool.dir / "agent/accounts").symlink_to(accounts)
    pool.agent("a", "--state-dir", pool.dir / "agent")
    bob = Holder(pool, BOB, "user")
    job = bob.submit("--min 1", "true")
    job.until(lambda status: "that all can reach" in status["detail"])
    bob.do("cancel", job.id)

    accounts.parent.chmod(0o711)
    assert bob.submit("--min 1", "test -w $(dirname $TORCHELASTIC_ERROR_FILE)").wait() == 0
    assert accounts.stat().st_mode & 0o777 == 0o755


def test_any_other_agent_runs_a_users_job_as_itself(pool, shared):
    pool.start()
    hosts, bob = Holder(pool, "hosts", "agent"), pwd.getpwnam(BOB)
    pool.program = shutil.copy(MUSTER, shared)
    token = shutil.copy(hosts.file, shared)
    shutil.chown(token, BOB)
    prefix = ["setpriv", f"--reuid={bob.pw_uid}", f"--regid={bob.pw_gid}", "--clear-groups"]
    pool.agent("a", "--token-file", token, "--state-dir", shared / "state", prefix=prefix)
    job = Holder(pool, "no-account", "user").submit("--min 1", "id -un", cwd=shared)
    assert output_of(job) == [BOB]


def test_an_older_agent_refuses_a_users_job(pool):
    known_settings, account = 20, 210
    pool.start()
    older = changing([HELLO, known_settings], lambda known: known.replace(varint(account), b""))
    with rewriter(pool, older) as env:
        pool.agent("a", env=env)
        job = Holder(pool, BOB, "user").submit("--min 1", "true")
        assert job.wait() == 1
        assert "too old for the job's 'account' setting" in job.status()["detail"]
