"""Tells Kubernetes which agents of a Deployment are busy, so that it removes the others first, and
tells the pool which pods are gone. With --most, it also sets their number by the pool's demand.

An idle agent is drained, and its pod is deleted in a later round if no job has taken it meanwhile.
Unlike an offer to an --autoscale command, a drain is never taken back, and leaves the agents that
--least keeps free to work. All state is in the pool and the pods, so this may die at any time.
"""

from __future__ import annotations

import argparse
import http.client
import json
import math
import os
import signal
import ssl
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path
from typing import Any

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
COST = "controller.kubernetes.io/pod-deletion-cost"
# The cost of a pod whose agent we have drained. An operator's drains are left alone.
LEAVING = -1
TIMEOUT_SECONDS = 30

Object = dict[str, Any]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deployment", required=True)
    parser.add_argument("--period", type=int, required=True, help="seconds between rounds")
    parser.add_argument("--least", type=int, default=0, help="agents")
    parser.add_argument("--most", type=int, help="agents")
    parser.add_argument("--label", action="append", default=[], help="one that the agents have")
    return parser.parse_args()


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def muster(*words: str) -> str:
    done = subprocess.run(
        ["muster", *words], capture_output=True, encoding="utf-8", timeout=TIMEOUT_SECONDS
    )
    if done.returncode:
        raise OSError(done.stderr.strip())
    return done.stdout


class Kubernetes:
    """For one round, since the account's token is replaced now and then."""

    def __init__(self, deployment: str) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(ACCOUNT / "ca.crt")
        self.connection = http.client.HTTPSConnection(
            os.environ["KUBERNETES_SERVICE_HOST"],
            int(os.environ["KUBERNETES_SERVICE_PORT"]),
            context=context,
            timeout=TIMEOUT_SECONDS,
        )
        self.headers = {
            "Authorization": f"Bearer {(ACCOUNT / 'token').read_text().strip()}",
            "Content-Type": "application/merge-patch+json",
        }
        namespace = (ACCOUNT / "namespace").read_text().strip()
        self.pods = f"/api/v1/namespaces/{namespace}/pods"
        self.deployment = f"/apis/apps/v1/namespaces/{namespace}/deployments/{deployment}"

    def ask(self, method: str, path: str, patch: Object | None = None) -> Any:
        body = json.dumps(patch) if patch else None
        try:
            self.connection.request(method, path, body, self.headers)
            reply = self.connection.getresponse()
            text = reply.read().decode()
        except (OSError, http.client.HTTPException) as error:
            raise OSError(f"cannot reach Kubernetes at {self.connection.host}: {error}") from error
        if reply.status >= 300:
            raise OSError(f"{method} {path}: {reply.status} {text.strip()}")
        return json.loads(text)

    def list_pods(self, deployment: Object) -> dict[str, Object]:
        labels = deployment["spec"]["selector"]["matchLabels"]
        selector = ",".join(f"{key}%3D{value}" for key, value in labels.items())
        listed = self.ask("GET", f"{self.pods}?labelSelector={selector}")
        return {pod["metadata"]["name"]: pod for pod in listed["items"]}

    def set_cost(self, name: str, cost: int) -> None:
        self.ask("PATCH", f"{self.pods}/{name}", {"metadata": {"annotations": {COST: str(cost)}}})


def cost_of(pod: Object) -> int:
    return int(pod["metadata"].get("annotations", {}).get(COST, 0))


def is_running(pod: Object) -> bool:
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]


def count_wanted(demands: list[Object], resources: Object, labels: list[str]) -> int:
    """How many more pods would meet the demands that such a pod can meet at all."""
    cpu = resources["requests"]["cpu"]
    cpus = math.ceil(int(cpu[:-1]) / 1000) if cpu.endswith("m") else int(cpu)
    gpus = int(resources.get("limits", {}).get("nvidia.com/gpu", 0))
    wanted = Fraction()
    for demand in demands:
        ranks = cpus // demand["cpus_per_rank"]
        gpus_per_rank = min(gpus, 1) if demand["gpus_per_rank"] is None else demand["gpus_per_rank"]
        if gpus_per_rank:
            ranks = min(ranks, min(gpus, cpus) // gpus_per_rank)
        if ranks and set(demand["labels"]) <= set(labels):
            wanted += demand["hosts_wanted"] or Fraction(demand["slots_wanted"], ranks)
    return math.ceil(wanted)


def may_shrink(deployment: Object, pods: dict[str, Object], hosts: dict[str, Object]) -> bool:
    """In a rollout Kubernetes shrinks each version in proportion, whatever its pods' costs. And the
    demand does not yet show the slots of a busy pod that is on its way out."""
    busy = [pod for name, pod in pods.items() if name in hosts and hosts[name]["slots_used"]]
    status = deployment.get("status", {})
    is_seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
    has_one_version = is_seen and status.get("updatedReplicas") == status.get("replicas")
    return not busy or (has_one_version and all(map(is_running, busy)))


def forget_ended(prefix: str, pods: dict[str, Object], hosts: dict[str, Object]) -> None:
    """A pod that ends while the coordinator is down, or with its node, cannot say that its ranks
    are gone, and their job would wait out the lease. A pod's name never returns."""
    live = {name for name in pods if pods[name]["status"]["phase"] not in ("Failed", "Succeeded")}
    for name in hosts.keys() - live:
        if name.startswith(prefix) and hosts[name]["state"] in ("lost", "absent"):
            muster("forget", name)


def run_round(kubernetes: Kubernetes, arguments: argparse.Namespace) -> None:
    pool = json.loads(muster("status", "--json"))
    hosts = {host["name"]: host for host in pool["hosts"]}
    deployment = kubernetes.ask("GET", kubernetes.deployment)
    pods = kubernetes.list_pods(deployment)
    forget_ended(f"{arguments.deployment}-", pods, hosts)
    shrinks = arguments.most is not None and may_shrink(deployment, pods, hosts)

    kept = {name for name, pod in pods.items() if is_running(pod)}
    for name in sorted(kept & hosts.keys()):
        host, cost = hosts[name], cost_of(pods[name])
        if cost == LEAVING and host["state"] == "drained" and shrinks:
            # Ahead of the new number, so that Kubernetes has no running pod to choose.
            kubernetes.ask("DELETE", f"{kubernetes.pods}/{name}")
            log(f"removed {name}, which was idle")
            kept.remove(name)
        elif cost != host["slots_used"] and host["state"] not in ("lost", "absent"):
            if cost == LEAVING:
                muster("undrain", name)
            kubernetes.set_cost(name, host["slots_used"])
    if arguments.most is None:
        return

    resources = deployment["spec"]["template"]["spec"]["containers"][0]["resources"]
    wanted = count_wanted(pool["demands"], resources, arguments.label)
    starting = len(kept - hosts.keys())
    size = min(max(len(kept) + max(wanted - starting, 0), arguments.least), arguments.most)
    # Above --most, pods that run are left until they are idle.
    size = max(size, len(kept))
    if size > (before := deployment["spec"]["replicas"]) or (size < before and shrinks):
        kubernetes.ask("PATCH", f"{kubernetes.deployment}/scale", {"spec": {"replicas": size}})
        log(f"scaled from {before} to {size}: {len(kept)} run, and jobs lack {wanted}")

    spare = max(len(kept) - arguments.least, 0) if shrinks else 0
    for name in sorted(kept.intersection(pool["idle_hosts"]))[:spare]:
        kubernetes.set_cost(name, LEAVING)
        muster("drain", "--when-idle", name)


def main() -> None:
    arguments = parse_arguments()
    # A container's first process would otherwise ignore it.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    failure = ""
    while True:
        try:
            run_round(Kubernetes(arguments.deployment), arguments)
            if failure:
                log("working again")
            failure = ""
        except (OSError, subprocess.TimeoutExpired) as error:
            if str(error) != failure:
                log(f"{error}; trying again every {arguments.period}s")
            failure = str(error)
        time.sleep(arguments.period)


if __name__ == "__main__":
    main()
