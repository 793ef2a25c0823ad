"""Secrets reach neither the coordinator's logs nor anything that it shows."""

import json
import sys

JOBS, AGENTS, PRINTED = "from-the-job-1234", "from-the-agent-5678", "only-printed-9012"
RANK = """
import os, muster
job, agent = os.environ["HF_TOKEN"], os.environ["OSS_SK"]
print("using", job, "and", agent)
print("db_password: only-printed-" + "9012")
print("step 1 tokens_per_sec=1234 tokenizer: gpt2")
muster.report(loss=0.5, note=f"with {job}")
raise RuntimeError(f"{agent} was refused")
"""


def test_secrets_are_masked_everywhere(pool):
    pool.agent("a", env={"OSS_SK": AGENTS, "TOKENIZERS_PARALLELISM": "1"})
    job = pool.submit(
        f"--min 1 --max-failures 0 --env HF_TOKEN={JOBS}",
        [sys.executable, "-c", RANK, JOBS, "--api-key", "given-as-a-flag"],
    )
    assert job.wait() == 1

    status, logs = job.status(), job.logs()
    events = pool.do("events", job.id, "--json")
    assert "using *** and ***\n" in logs
    assert "db_password: ***\n" in logs
    assert "step 1 tokens_per_sec=1234 tokenizer: gpt2\n" in logs
    assert status["command"][3:] == ["***", "--api-key", "***"]
    assert "RuntimeError: *** was refused" in status["last_failure"]["message"]
    assert {"loss": 0.5, "note": "with ***"} in [
        json.loads(line).get("data") for line in events.splitlines()
    ]
    files = list((pool.dir / "state/muster/coordinator/jobs").glob("*/*.0"))
    assert files
    shown = [json.dumps(status), events, pool.coordinator.output(), pool.do("status", job.id)]
    shown += [file.read_text(errors="replace") for file in files]
    for secret in JOBS, AGENTS, PRINTED, "given-as-a-flag":
        assert secret not in "".join(shown)


def test_a_result_loses_known_secrets_and_nothing_else(theatre, pool):
    job, rank = theatre.stage(1, f"--env HF_TOKEN={JOBS}")
    rank.do("result", json.dumps({"sort_key": "id", "with": JOBS}, separators=",:"))
    rank.start("exit")

    results = json.loads(pool.do("wait", job.id, "--json"))["results"]
    assert results == [{"sort_key": "id", "with": "***"}]


def test_a_health_check_tells_no_secret(pool):
    check = 'echo "$LICENCE_KEY has run out"; exit 1'
    pool.agent("a", "--health-check", check, env={"LICENCE_KEY": AGENTS})

    pool.coordinator.says(r"unhealthy: .*\*\*\* has run out")


def test_an_assignment_taken_for_the_program_is_masked(pool):
    pool.agent("a")
    job = pool.submit("--min 1", [f"HF_TOKEN={JOBS}", "true"])

    assert job.wait() == 127
    assert "HF_TOKEN=***" in job.status()["detail"]
    assert JOBS not in pool.do("status", "--json") + pool.do("events") + pool.coordinator.output()
