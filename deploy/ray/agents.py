"""Lends part of a Ray cluster to a muster pool, until it is interrupted.

    python agents.py --agents 4 --cpus 64 --gpus 8 -- --coordinator head:29300

Each agent is a Ray task that holds its CPUs and GPUs. One that has no room yet is demand for the
autoscaler, and one whose node is lost starts again elsewhere.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray


def run_agent(token: str, cpus: int, flags: list[str]) -> int:
    address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    # Never used twice: an agent that took an old one's name would confirm that its ranks are gone.
    name = f"ray-{address.replace(':', '-').replace('.', '-')}-{uuid.uuid4().hex[:6]}"
    env = dict(os.environ)
    # Ray sets it for the whole task, and each rank would start that many threads.
    if env.get("OMP_NUM_THREADS") == str(cpus):
        del env["OMP_NUM_THREADS"]
    with cancellation() as cancels, tempfile.TemporaryDirectory(prefix="muster-") as state:
        command = ["muster", "agent", "--name", name, "--advertise-addr", address]
        command += ["--state-dir", state, "--token-file", "-", "--slots", str(cpus), *flags]
        # If Ray kills this worker, its agent must not hold on to the GPUs.
        agent = subprocess.Popen(
            ["setpriv", "--pdeathsig=TERM", *command], stdin=subprocess.PIPE, text=True, env=env
        )
        assert agent.stdin
        with contextlib.suppress(BrokenPipeError), agent.stdin:
            agent.stdin.write(token)
        while agent.poll() is None and not cancels:
            time.sleep(0.05)
        agent.terminate()
        return agent.wait()


@contextlib.contextmanager
def cancellation() -> Iterator[list[int]]:
    """Yields a list that ray.cancel adds to.

    Ray cancels by calling Python's handler of SIGINT. There is none, and nothing would happen, on a
    node whose `ray start` ignored that signal, as all that a script runs with & does.
    """
    cancels: list[int] = []
    before = signal.signal(signal.SIGINT, lambda signo, _: cancels.append(signo))
    try:
        yield cancels
    finally:
        signal.signal(signal.SIGINT, before)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agents", type=int, required=True, help="how many to keep running")
    parser.add_argument("--cpus", type=int, default=1, help="for each agent (1)")
    parser.add_argument("--gpus", type=int, default=0, help="for each agent (0)")
    parser.add_argument("--token-file", type=Path, default=Path.home() / ".config/muster/token")
    parser.add_argument("flags", nargs="*", help="of `muster agent`, after --")
    arguments = parser.parse_args()
    if min(arguments.agents, arguments.cpus) < 1 or not 0 <= arguments.gpus <= arguments.cpus:
        parser.error("give at least 1 for --agents and --cpus, and no more --gpus than --cpus")
    try:
        arguments.token = arguments.token_file.read_text()
    except OSError as error:
        parser.error(f"{error}; name a copy of the coordinator's token with --token-file")
    return arguments


def keep_running(arguments: argparse.Namespace, tasks: list[Any]) -> None:
    task = ray.remote(num_cpus=arguments.cpus, num_gpus=arguments.gpus, max_retries=-1)(run_agent)
    flags = arguments.flags if arguments.gpus else ["--gpus=", *arguments.flags]
    while True:
        while len(tasks) < arguments.agents:
            tasks.append(task.remote(arguments.token, arguments.cpus, flags))
        (ended,), _ = ray.wait(tasks)
        tasks.remove(ended)
        status = ray.get(ended)
        # One that was stopped or killed is replaced. Any other would only fail again.
        if status > 0:
            sys.exit(f"an agent could not start, and exited with {status}; its output says why")


def main() -> None:
    arguments = parse_arguments()
    ray.init(address="auto")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tasks: list[Any] = []
    try:
        with contextlib.suppress(KeyboardInterrupt):
            keep_running(arguments, tasks)
    finally:
        # Again and again, since a task that is just starting may miss it.
        while tasks:
            for task in tasks:
                ray.cancel(task)
            _, tasks = ray.wait(tasks, num_returns=len(tasks), timeout=1)


if __name__ == "__main__":
    main()
