"""Secrets reach neither the coordinator's logs nor anything that it shows."""

import json
import re
import secrets
import sys

from http_support import Site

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


def test_secret_arguments_are_masked_wherever_they_are_printed(pool):
    flag, password = "given-as-a-flag", "part-of-a-url"
    key = "hf_" + secrets.token_hex(17)
    (pool.dir / "saved").write_text(key)
    script = 'echo "as $2"; echo "$4" | tr ":@" "  "; cat saved; echo; echo "best $METRIC_KEY"'
    arguments = ["--hf-token", flag, "--db", f"db://me:{password}@host"]
    pool.agent("a")
    job = pool.submit("--min 1 --env METRIC_KEY=accuracy", ["sh", "-c", script, "sh", *arguments])

    assert job.wait() == 0
    printed = re.findall(r"\[a rank 0\] (.*)", job.logs())
    assert printed == ["as ***", "db //me *** host", "***", "best accuracy"]
    assert job.status()["command"][4:] == ["--hf-token", "***", "--db", "db://me:***@host"]


def test_no_mask_shows_everything(pool):
    pool.agent("a", env={"OSS_SK": AGENTS})
    command = [sys.executable, "-c", RANK, "--api-key", "given-as-a-flag"]
    job = pool.submit(f"--min 1 --max-failures 0 --no-mask --env HF_TOKEN={JOBS}", command)
    assert job.wait() == 1

    status = job.status()
    assert f"using {JOBS} and {AGENTS}\n" in job.logs()
    assert f"db_password: {PRINTED}\n" in job.logs()
    assert f"with {JOBS}" in pool.do("events", job.id, "--json")
    assert status["command"] == command
    assert f"{AGENTS} was refused" in status["last_failure"]["message"]


def test_a_result_is_unaltered_and_only_for_holders_of_the_token(pool):
    result = {"sort_key": "id", "with": JOBS}
    script = (
        "import os, muster; muster.set_result({'sort_key': 'id', 'with': os.environ['HF_TOKEN']})"
    )
    site = Site(pool)
    pool.agent("a")
    job = pool.submit(f"--min 1 --env HF_TOKEN={JOBS}", [sys.executable, "-c", script])

    assert json.loads(pool.do("wait", job.id, "--json"))["results"] == [result]
    paths = ["jobs", "events", *(f"jobs/{job.id}{part}" for part in ("", "/log", "/timeline"))]
    shown = json.dumps([site.api(path) for path in paths]) + pool.do("events", job.id, "--json")
    assert JOBS not in shown


def test_a_health_check_tells_no_secret(pool):
    check = 'echo "$LICENCE_KEY has run out"; exit 1'
    pool.agent("a", "--health-check", check, env={"LICENCE_KEY": AGENTS})

    pool.coordinator.says(r"unhealthy: .*\*\*\* has run out")


def test_a_failing_script_of_the_coordinator_tells_no_secret(pool):
    script = 'echo "$HOOK_PASSWORD was refused" >&2; exit 1'
    pool.start("--on-event", script, env={"HOOK_PASSWORD": AGENTS})
    pool.agent("a")

    pool.coordinator.says(r"--on-event.*: \*\*\* was refused")


def test_an_assignment_taken_for_the_program_is_masked(pool):
    pool.agent("a")
    job = pool.submit("--min 1", [f"HF_TOKEN={JOBS}", "true"])

    assert job.wait() == 127
    assert "HF_TOKEN=***" in job.status()["detail"]
    assert JOBS not in pool.do("status", "--json") + pool.do("events") + pool.coordinator.output()
