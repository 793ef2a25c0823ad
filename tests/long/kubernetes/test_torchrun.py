"""The recipes that run `muster torchrun`, without a pool."""

import secrets
import signal

import pytest
import yaml
from control_plane import RECIPES
from hosts_support import read_when_written
from pool import until

pytestmark = pytest.mark.timeout(900)

# Each generation has a store of its own, so that address tells them apart.
SCRIPT = """
import os, signal, socket, sys, time
from pathlib import Path

os.chdir("/shared")
name = socket.gethostname()
signal.signal(signal.SIGTERM, lambda *_: (Path(f"saved-{name}").write_text("\\n"), sys.exit()))
line = "{WORLD_SIZE} {MASTER_ADDR}:{MASTER_PORT} {RANK}".format_map(os.environ)
Path(f"runs-{name}").write_text(line + "\\n")
while not Path("end").exists():
    time.sleep(0.1)
sys.exit(int(Path("end").read_text()))
"""


@pytest.fixture
def cluster(cluster):
    (cluster.dir / "train.py").write_text(SCRIPT)
    words = "create secret generic torchrun-token --from-file=token=/dev/stdin"
    cluster.kubectl(words, stdin=secrets.token_hex(32) + "\n")
    return cluster


def gathers(cluster, world, after=None):
    """Waits until all ranks share one store, which is a new one, and returns its address."""

    def store():
        lines = [path.read_text().split() for path in cluster.dir.glob("runs-*")]
        stores = [line[1] for line in lines if line and int(line[0]) == world and line[1] != after]
        return next((each for each in stores if stores.count(each) == world), None)

    return until(store, lambda: cluster.kubectl("get pods"))


def pod_of(cluster, index):
    pods = cluster.pods(f"batch.kubernetes.io/job-completion-index={index}")
    (name,) = (name for name, pod in pods.items() if pod["status"]["phase"] == "Running")
    return name


def ends(cluster, job, code, condition):
    (cluster.dir / "draft").write_text(str(code))
    (cluster.dir / "draft").rename(cluster.dir / "end")
    cluster.kubectl(f"wait --for condition={condition} job/{job} --timeout 250s")


def survives_faults(cluster, job, world):
    store = gathers(cluster, world)
    cluster.nodes.pod(pod_of(cluster, 1)).signal(signal.SIGKILL)
    store = gathers(cluster, world, after=store)

    # Pod 0 holds the coordinator.
    cluster.evict(pod_of(cluster, 0))
    read_when_written(cluster.dir / f"saved-{job}-0")
    store = gathers(cluster, world, after=store)
    cluster.nodes.pod(pod_of(cluster, 0)).signal(signal.SIGKILL)
    gathers(cluster, world, after=store)

    ends(cluster, job, 0, "Complete")
    assert len(cluster.nodes.pods) == world + 3


def test_the_indexed_job_outlives_killed_and_evicted_pods(cluster):
    cluster.kubectl(f"apply --filename {RECIPES}/torchrun/job.yaml")
    survives_faults(cluster, "train", world=4)


def test_the_indexed_job_completes_though_a_pod_never_gets_a_node(cluster):
    text = (RECIPES / "torchrun/job.yaml").read_text()
    cluster.kubectl("apply --filename -", stdin=text.replace("cpu: 8", "cpu: 40"))
    gathers(cluster, world=3)
    ends(cluster, "train", 0, "Complete")


def test_the_indexed_job_fails_if_its_script_always_does(cluster):
    text = (RECIPES / "torchrun/job.yaml").read_text()
    cluster.kubectl("apply --filename -", stdin=text.replace("restarts=3", "restarts=0"))
    gathers(cluster, world=4)
    ends(cluster, "train", 3, "Failed")


def expand_train_job(name, nodes, arguments):
    """What the torch plug-in of Kubeflow Trainer 2.3, and then JobSet, make of the runtime."""
    runtime = yaml.safe_load((RECIPES / "torchrun/kubeflow-runtime.yaml").read_text())
    (replicated,) = runtime["spec"]["template"]["spec"]["replicatedJobs"]
    spec, job = replicated["template"]["spec"], f"{name}-{replicated['name']}-0"
    spec |= {"completionMode": "Indexed", "completions": nodes, "parallelism": nodes}
    spec["template"]["spec"]["subdomain"] = name
    (container,) = (c for c in spec["template"]["spec"]["containers"] if c["name"] == "node")
    index = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
    container["args"] = arguments
    container["env"] += [
        {"name": "PET_NNODES", "value": str(nodes)},
        {"name": "PET_NPROC_PER_NODE", "value": "1"},
        {"name": "PET_NODE_RANK", "valueFrom": {"fieldRef": {"fieldPath": index}}},
        {"name": "PET_MASTER_ADDR", "value": f"{name}-node-0-0.{name}"},
        {"name": "PET_MASTER_PORT", "value": "29500"},
    ]
    selector = {"batch.kubernetes.io/job-name": job}
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    return [
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": service},
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": job}, "spec": spec},
    ]


def test_the_kubeflow_runtime_outlives_them_too_and_ranks_keep_their_pods(cluster):
    objects = expand_train_job("mnist", 3, ["/shared/train.py"])
    cluster.kubectl("apply --filename -", stdin=yaml.safe_dump_all(objects))
    survives_faults(cluster, "mnist-node-0", world=3)
    for index in range(3):
        assert (cluster.dir / f"runs-mnist-node-0-{index}").read_text().split()[2] == str(index)
