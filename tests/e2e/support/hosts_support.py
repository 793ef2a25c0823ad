"""Ranks that fail or report on demand, for the tests of hosts and failures."""

import contextlib
import json
import socket
import subprocess

import pytest
from pool import until

# Exits with the code in the file fail-GENERATION-RANK, once there is one.
FAILS_ON_DEMAND = """
order=fail-$MUSTER_GENERATION-$RANK
until [ -e $order ]; do [ -e done ] && exit 0; sleep 0.05; done
echo "told to fail"; exit $(cat $order)
"""


def free_port():
    """For a program that cannot be asked to choose one."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def publish(path, text):
    """Whoever reads the file sees all of the old text, or all of the new."""
    draft = path.with_name(path.name + ".new")
    draft.write_bytes(text.encode())
    draft.rename(path)


def read_when_written(path):
    """Waits until the file ends a line."""
    until(lambda: path.exists() and path.read_text().endswith("\n"), f"{path.name} is not written")
    return path.read_text().removesuffix("\n")


def read_json_when_written(path):
    return json.loads(read_when_written(path))


def failure_of(job, generation):
    """Waits for the verdict on a generation, and returns the job's status."""
    return job.until(lambda status: (status["last_failure"] or {}).get("generation") == generation)


def fail_on(job, host, code=7):
    """Has a FAILS_ON_DEMAND rank on that host fail, and returns the status after the verdict."""
    status = job.running()
    rank = next(rank["rank"] for rank in status["ranks"] if rank["host"] == host)
    publish(job.pool.dir / f"fail-{status['generation']}-{rank}", str(code))
    return failure_of(job, status["generation"])


def blacklisted(status):
    return [entry["host"] for entry in status["blacklist"]]


def slots_by_host(pool):
    return {host["name"]: host["slots"] for host in pool.status()["hosts"]}


@contextlib.contextmanager
def namespace():
    """Yields a process id that names a new network namespace, and a prefix that enters it."""
    hold = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo made && exec cat"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("no network namespace is to be had")
        yield holder.pid, ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]


def ip(prefix, *commands):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
