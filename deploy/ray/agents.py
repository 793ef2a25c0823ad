"""Lends part of a Ray cluster to a muster pool, until it is interrupted.

    python agents.py --agents 4 --cpus 64 --gpus 8 -- --coordinator head:29300

Each agent is a Ray task that holds its CPUs and GPUs. One that has no room yet is demand for the
autoscaler, and one whose node is lost starts again elsewhere.
"""

import argparse
import contextlib
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any

import ray


def run_agent(token: str, flags: list[str]) -> int:
    address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    # Never used twice: an agent that took an old one's name would vouch that its ranks are gone.
    name = f"ray-{address.replace(':', '-').replace('.', '-')}-{uuid.uuid4().hex[:6]}"
    with tempfile.TemporaryDirectory(prefix="muster-") as state:
        command = ["muster", "agent", "--name", name, "--advertise-addr", address]
        command += ["--state-dir", state, "--token-file", "-", *flags]
        # If Ray kills this worker, its agent must not hold on to the GPUs.
        agent = subprocess.Popen(
            ["setpriv", "--pdeathsig=TERM", *command], stdin=subprocess.PIPE, text=True
        )
        assert agent.stdin
        with contextlib.suppress(BrokenPipeError), agent.stdin:
            agent.stdin.write(token)
        return wait_for(agent)


def wait_for(agent: "subprocess.Popen[str]") -> int:
    """ray.cancel raises KeyboardInterrupt here, but not within a wait that has no time-out."""
    is_leaving = False
    while True:
        try:
            return agent.wait(timeout=3600)
        except subprocess.TimeoutExpired:
            pass
        except KeyboardInterrupt:
            if not is_leaving:
                agent.terminate()
            is_leaving = True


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
    flags = ["--slots", str(arguments.cpus), *arguments.flags]
    if not arguments.gpus:
        flags.insert(0, "--gpus=")
    while True:
        while len(tasks) < arguments.agents:
            tasks.append(task.remote(arguments.token, flags))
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
        for task in tasks:
            ray.cancel(task)
        if tasks:
            ray.wait(tasks, num_returns=len(tasks))


if __name__ == "__main__":
    main()
