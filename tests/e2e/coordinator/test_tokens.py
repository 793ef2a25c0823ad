"""Named tokens: what each role may do, and that a revocation lasts."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pool import ROOT, placed, until
from released_state import open_copy
from rewriter import HELLO, changing, field, rewriter
from token_support import Holder

# They exist on every machine, so an agent runs their jobs whether or not it is root.
ALICE, BOB = "daemon", "nobody"
NOT_OWNER = "only its owner or an admin may"
HELLO_JOBS, MEMORY, SPEC = 9, 85, 2


def events(holder, *job):
    return [json.loads(line) for line in holder.do("events", *job, "--json").splitlines()]


def restart(pool, state=None):
    """With that copy of the state directory, or with none for False."""
    folder = pool.dir / "state/muster/coordinator"
    pool.coordinator.kill()
    if state is not None:
        shutil.rmtree(folder)
    if state:
        shutil.copytree(state, folder)
    pool.start(listen=pool.address)


def back_up(pool):
    pool.coordinator.stop()
    backup = shutil.copytree(pool.dir / "state/muster/coordinator", pool.dir / "backup")
    pool.start(listen=pool.address)
    return backup


def test_tokens_are_made_listed_and_revoked(pool):
    pool.start()
    admin = Holder(pool, "ops", "admin")
    token = admin.do("token", "create", "a.b-c@d", "--role", "user")
    assert token.split() == [token[:-1]]
    listed = json.loads(pool.do("token", "list", "--json"))["tokens"]
    assert [(each["name"], each["role"], each["created_by"]) for each in listed] == [
        ("a.b-c@d", "user", "ops"),
        ("ops", "admin", "pool"),
    ]
    assert "already; revoke it" in admin.refusal("token", "create", "ops", "--role", "user")
    assert "there is no token 'x'" in admin.refusal("token", "revoke", "x")

    # As an editor on Windows saves it.
    admin.file.write_text("\ufeff" + admin.token.replace("\n", "\r\n"))
    admin.do("token", "revoke", "ops")
    assert "the token 'ops' was revoked" in admin.refusal("status")
    assert "ops" not in [row.split()[0] for row in pool.do("token", "list").splitlines()]
    Holder(pool, "ops", "admin").do("status")
    assert "was revoked" in admin.refusal("status")

    secret = token.strip().rpartition(":")[2].encode()
    kept = [path for path in (pool.dir / "state").rglob("*") if path.is_file()]
    assert not any(secret in path.read_bytes() for path in [*kept, pool.coordinator.log])


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["create", "a"], "--role must be"),
        (["create", "a", "--role", "pool"], "--role must be"),
        (["create", "--role", "user"], "needs a name"),
        (["create", "a:b", "--role", "user"], "like an account's"),
        (["create", "é", "--role", "user"], "like an account's"),
        (["create", "a" * 65, "--role", "user"], "1 to 64"),
        (["create", "pool", "--role", "user"], "pool's own token"),
        (["list", "a"], "takes no name"),
        (["revoke", "a", "--role", "user"], "only for create"),
        (["show"], "create, list or revoke"),
    ],
)
def test_misuse_is_explained(pool, words, complaint):
    result = pool.muster("token", *words)
    assert result.returncode == 2 and complaint in result.stderr


def test_a_token_cannot_be_edited_into_another(pool):
    pool.start()
    user, other = Holder(pool, ALICE, "user"), Holder(pool, BOB, "admin")
    label, secret = other.token.rpartition(":")[0], user.token.rpartition(":")[2]
    for edited in user.token.replace("user", "admin"), f"{label}:{secret}", secret:
        user.file.write_text(edited)
        assert "refused our token" in user.refusal("status")


def commands_on(job):
    """In an order in which each succeeds."""
    return [
        ["logs", job.id],
        ["events", job.id],
        ["stack", job.id],
        ["signal", job.id, "CONT"],
        ["scale", job.id, "--max", 1],
        ["cancel", job.id],
        ["wait", job.id],
        ["retry", job.id],
        ["rm", job.id],
    ]


@pytest.mark.parametrize("who", ["owner", "admin", pytest.param("pool", marks=pytest.mark.long)])
def test_a_job_is_for_its_owner_and_admins_alone(pool, who):
    pool.agent("a")
    alice, bob = Holder(pool, ALICE, "user"), Holder(pool, BOB, "user")
    admin, agent = Holder(pool, "ops", "admin"), Holder(pool, "hosts", "agent")
    allowed, name = {"owner": (alice, ALICE), "admin": (admin, "ops"), "pool": (pool, "pool")}[who]
    job = alice.submit("--min 1")
    job.running()

    for words in commands_on(job):
        assert NOT_OWNER in bob.refusal(*words)
        assert "has the role agent, which may not" in agent.refusal(*words)
        result = allowed.muster(*words)
        # No Python runs there, and the job is cancelled.
        if words[0] in ("stack", "wait"):
            assert (
                "Python" if words[0] == "stack" else "cancelled"
            ) in result.stderr + result.stdout
        else:
            assert result.returncode == 0, result.stderr

    assert [(each["id"], each["owner"]) for each in alice.status()["jobs"]] == [("2", ALICE)]
    told = [(event["kind"], event["by"]) for event in events(admin) if "by" in event]
    assert told[4:] == [
        ("submitted", ALICE),
        *((kind, name) for kind in ["signalled", "scaled", "cancelled", "submitted", "removed"]),
    ]
    assert f"job 1: cancelled by {name}\n" in pool.do("events")


def test_hosts_and_tokens_are_for_admins_alone(pool):
    pool.add("ab")
    admin = Holder(pool, "ops", "admin")
    others = Holder(pool, ALICE, "user"), Holder(pool, "hosts", "agent")
    pool.agents["b"].kill()
    until(lambda: pool.host("b")["state"] != "ready")
    for words in (
        ["drain", "a"],
        ["undrain", "a"],
        ["forget", "b"],
        ["events"],
        ["token", "list"],
        ["token", "create", "x", "--role", "admin"],
        ["token", "revoke", "x"],
    ):
        for holder in others:
            assert "which may not" in holder.refusal(*words)
        admin.do(*words)
    assert [event["kind"] for event in events(pool) if event.get("by") == "ops"] == (
        ["host_draining", "host_undrained", "host_forgotten", "token_created", "token_revoked"]
    )

    job = others[0].submit("--min 1")
    job.running()
    for holder in others:
        for words in ["doctor"], ["chaos", "--min", 0, "--interval", "10ms", "--steps", 1]:
            result = holder.muster(*words)
            assert result.returncode == 1 and "which may not" in result.stdout + result.stderr
    assert "may not" not in admin.muster("doctor").stdout
    assert job.running()["generation"] == 0


def test_only_an_agents_token_joins_and_it_brings_no_job(pool):
    pool.start()
    agent = Holder(pool, "hosts", "agent")
    for holder in Holder(pool, ALICE, "user"), Holder(pool, "ops", "admin"):
        assert "may not join as a host" in holder.refusal("agent", "--name", "a")
    for words in ["submit", "--min", 1, "true"], ["run", "--min", 1, "true"], ["status"], ["top"]:
        assert "which may not" in agent.refusal(*words)
    node = agent.muster(
        *("torchrun", "--nnodes", "1:2", "--rdzv-backend", "c10d", "--rdzv-id", "x"),
        *("--rdzv-endpoint", pool.address, "--token-file", agent.file, "--no-python", "true"),
    )
    assert node.returncode != 0 and "may not bring a job" in node.stderr
    assert pool.status()["jobs"] == pool.status()["hosts"] == []

    pool.agent("a", env=agent.env)
    assert pool.submit("--min 1", "true").wait() == 0
    pool.agents["a"].kill()
    pool.host_becomes("a", "lost")


def test_a_user_sees_that_other_jobs_exist_and_no_more(pool):
    pool.agent("a")
    alice, bob = Holder(pool, ALICE, "user"), Holder(pool, BOB, "user")
    failed = alice.submit("--min 1 --max-failures 0 --name train", "echo private >&2; exit 3")
    assert failed.wait() != 0
    assert "private" in failed.status()["last_failure"]["message"]
    for words in ["status"], ["status", "--json"], ["status", 1], ["status", 1, "--json"]:
        assert "private" not in bob.do(*words)
    (seen,) = bob.status(failed.id)["jobs"]
    assert (seen["owner"], seen["state"], seen["command"]) == (ALICE, "failed", [])

    # A name means one's own job first.
    own, others = alice.submit("--min 2 --name train"), bob.submit("--min 2 --name train")
    alice.do("cancel", "train")
    assert own.wait() == 1 and others.status()["ended_at"] is None


def test_an_owner_is_proven(pool):
    pool.start()
    alice = Holder(pool, ALICE, "user")
    claim = {"USER": ALICE, "LOGNAME": ALICE}
    assert NOT_OWNER in alice.refusal("logs", pool.submit("--min 1", env=claim).id)

    submit, account, owner = 32, 210, 33
    forged = b"".join(field(number, BOB.encode()) for number in (account, owner))
    with rewriter(
        pool, changing([submit, SPEC], lambda spec: spec + forged), token=alice.token
    ) as env:
        job = pool.submit("--min 1", env=env)
    assert job.status()["owner"] == ALICE
    assert NOT_OWNER in Holder(pool, BOB, "user").refusal("logs", job.id)
    alice.do("cancel", job.id)


def test_revoking_closes_open_links_and_leaves_jobs_running(pool):
    pool.start()
    alice, hosts = Holder(pool, ALICE, "user"), Holder(pool, "hosts", "agent")
    pool.agent("a")
    run = alice.spawn("run", "--min", 1, "--max", 1, "sh", "-c", "echo began; exec sleep 600")
    run.says("began")
    agent = pool.agent("b", env=hosts.env)

    pool.do("token", "revoke", ALICE)
    assert run.wait() == 1 and f"the token '{ALICE}' was revoked" in run.output()
    assert Holder(pool, ALICE, "user").do("logs", 1).count("began") == 1
    assert pool.status(1)["jobs"][0]["state"] == "running"

    pool.do("token", "revoke", "hosts")
    agent.says("the token 'hosts' was revoked")
    assert "was revoked" in hosts.refusal("agent", "--name", "c")


def test_a_revocation_outlasts_a_restart_and_an_older_or_lost_journal(pool):
    pool.agent("a")
    alice, bob = Holder(pool, ALICE, "user"), Holder(pool, BOB, "user")
    backup = back_up(pool)
    pool.do("token", "revoke", ALICE)
    # The agent has heard of it by the time that it has run this.
    assert bob.submit("--min 1", "true").wait() == 0

    restart(pool)
    assert "was revoked" in alice.refusal("status")
    bob.do("status")

    restart(pool, backup)
    pool.coordinator.says(f"host a knows that the token '{ALICE}' was revoked")
    assert "was revoked" in alice.refusal("status")
    bob.do("status")

    restart(pool, False)
    for holder in alice, bob:
        assert "journal lacks the token" in holder.refusal("status")


def test_no_token_is_shown_that_the_journal_lacks(pool):
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode != 0:
        pytest.skip("needs a mount namespace")
    disk = pool.dir / "disk"
    disk.mkdir()
    mount = f'mount -t tmpfs -o size=1m none {disk} && exec "$@"'
    pool.start("--state-dir", disk, prefix=["unshare", "--mount", "sh", "-c", mount, "sh"])
    admin, alice = Holder(pool, "ops", "admin"), Holder(pool, ALICE, "user")
    filler = Path(f"/proc/{pool.coordinator.pid}/root{disk}/filler")
    with pytest.raises(OSError):
        filler.write_bytes(bytes(1 << 20))

    assert "no token was made" in admin.refusal("token", "create", BOB, "--role", "user")
    assert "a restart now would undo it" in admin.refusal("token", "revoke", ALICE)
    assert "was revoked" in alice.refusal("status")
    filler.unlink()
    Holder(pool, BOB, "user").do("status")


def test_a_journal_of_format_3_is_converted(pool):
    open_copy(pool, ROOT / "tests/fixtures/state-format-3")
    (job,) = pool.status("tune")["jobs"]
    # Its owner was only claimed, so a token of that name has no right to it.
    assert NOT_OWNER in Holder(pool, job["owner"], "user").refusal("logs", "tune")
    assert "café" in Holder(pool, "ops", "admin").do("logs", "tune")
    assert (pool.dir / "state/muster/coordinator/journal.db.v3").exists()


def test_an_agent_gives_back_the_jobs_that_it_was_sent_and_no_others(pool):
    pool.start()
    alice, hosts = Holder(pool, ALICE, "user"), Holder(pool, "hosts", "agent")
    backup = back_up(pool)
    pool.agent("a", env=hosts.env)
    job = alice.submit("--min 1")
    before = job.running()

    restart(pool, backup)
    until(lambda: alice.status()["jobs"])
    assert placed(job.running()) == placed(before)

    # The least that is a job: a command, a size, a CPU for each rank, a notice and a cooldown.
    spec = field(1, b"true") + b"".join(field(number, 1) for number in (6, 7, 8, 10, 21, 25, 26))
    key = bytes([1 << 3 | 1]) + b"made-up!"
    report = key + field(MEMORY, field(1, 7) + field(SPEC, spec))
    claim = changing([HELLO], lambda hello: hello + field(HELLO_JOBS, report))
    for name, token, ids in ("b", hosts.token, ["1"]), ("c", None, ["1", "7"]):
        with rewriter(pool, claim, token=token) as env:
            pool.agent(name, env=env, slots=0)
            assert [each["id"] for each in pool.status()["jobs"]] == ids


def test_agents_with_different_tokens_share_their_commits(pool):
    pool.agent("a")
    for name in "bc":
        pool.agent(name, env=Holder(pool, name, "agent").env)
    rank = [sys.executable, "-S", ROOT / "tests/e2e/support/cache_rank.py", "restart"]
    job = pool.submit("--min 2 --max 3 --preload none --backoff 0 --settle 0", rank)

    def train(step):
        (pool.dir / "until").write_text(str(step))
        job.until(lambda status: (status["memory_checkpoint"] or {}).get("safe_step") == step)

    job.running(world=3)
    train(2)
    # That changes the key for transfers.
    pool.do("token", "revoke", Holder(pool, "d", "agent").name)
    train(3)
    pool.agents["b"].kill()
    job.says("rank 0 restored step 3$")
