import json
import os
import shutil
import subprocess

import pytest
from control_plane import CHART, ControlPlane
from pool import PATIENCE, ROOT, Pool, until
from recipe_support import require_isolation
from stand_in_nodes import Nodes, add_nodes

VALUES = {
    "image": {"repository": "muster"},
    "agent": {
        "resources": {"requests": {"cpu": 1}, "limits": {"nvidia.com/gpu": 0}},
        "volumes": [{"name": "shared", "persistentVolumeClaim": {"claimName": "shared"}}],
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    },
    "scaler": {"periodSeconds": 1},
}


class Namespace(Pool):
    """Under the strictest Pod Security. Commands run in a coordinator's pod, and `dir` is the
    volume `shared`."""

    def __init__(self, plane, name, folder):
        self.plane, self.name = plane, name
        self.dir = folder / "shared"
        self.head = "muster-coordinator-0"
        self.kubectl(f"create namespace {name}")
        self.enforce("restricted")
        self.nodes = Nodes(plane, name, folder)
        spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
        self.ask("POST", "persistentvolumeclaims", {"metadata": {"name": "shared"}, "spec": spec})
        until(self.dir.exists)
        shutil.copy(ROOT / "tests/e2e/support/slow_saving_rank.py", self.dir)

    def ask(self, *request, **options):
        return self.nodes.ask(*request, **options)

    def kubectl(self, words, **options):
        result = self.plane.run(f"kubectl --namespace {self.name} {words}", **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def get(self, words):
        return json.loads(self.kubectl(f"get {words} --output json"))

    def enforce(self, level):
        self.kubectl(
            f"label --overwrite namespace {self.name} pod-security.kubernetes.io/enforce={level}"
        )

    def helm(self, words, **options):
        return self.plane.run(f"helm --namespace {self.name} {words}", **options)

    def try_install(self, *settings):
        """Or upgrades."""
        flags = "".join(f" --set {setting}" for setting in settings)
        words = f"upgrade --install --wait muster {CHART} --values - {flags}"
        return self.helm(words, stdin=json.dumps(VALUES))

    def install(self, *settings):
        result = self.try_install(*settings)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def muster(self, *args):
        return self.nodes.pod(self.head).exec(
            ["muster", *map(str, args)], capture_output=True, text=True, timeout=PATIENCE
        )

    def submit_saver(self, flags):
        flags += " --settle 0 --max-failures 0 --grace 60s --chdir /shared"
        return self.submit(flags, ["python3", "slow_saving_rank.py"])

    def pods(self, selector="app.kubernetes.io/component=agent"):
        listed = self.ask("GET", f"pods?labelSelector={selector}")
        return {pod["metadata"]["name"]: pod for pod in listed["items"]}

    def has_agents(self, count):
        """Waits until there are just so many pods, all of which have joined."""

        def joined():
            ready = {host["name"] for host in self.status()["hosts"] if host["state"] == "ready"}
            return len(ready) == count and self.pods().keys() == ready and [ready]

        return until(joined, lambda: self.kubectl("get pods") + self.do("status"))[0]

    def evict(self, name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.ask("POST", f"pods/{name}/eviction", eviction)

    def close(self):
        self.nodes.close()
        print(self.kubectl("get events --field-selector type=Warning"))
        self.kubectl("delete deployments,statefulsets,jobs --all --wait=false")
        self.kubectl("delete pods --all --force --wait=false")


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    require_isolation()
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("only root can give pods their users and mounts")
    plane = ControlPlane(tmp_path_factory.mktemp("plane"))
    try:
        plane.start()
        add_nodes(plane)
        yield plane
    finally:
        plane.stop()


@pytest.fixture
def cluster(plane, tmp_path):
    cluster = Namespace(plane, tmp_path.name.replace("_", "-").lower(), tmp_path)
    yield cluster
    cluster.close()
