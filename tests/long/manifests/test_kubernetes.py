"""deploy/kubernetes. No kubelet runs here: the manifests are validated, and we run their pods."""

import os
import secrets
import shutil
import signal
import subprocess
from pathlib import Path

import kubernetes_validate
import psutil
import pytest
import yaml
from hosts_support import free_port
from http_support import exchange
from pool import PATIENCE, ROOT, Process, until
from recipe_support import assert_all_saved, require_isolation, submit_saver, trains

pytestmark = pytest.mark.timeout(600)

FOLDER = ROOT / "deploy/kubernetes"
TOOLS = Path(os.environ["MUSTER_TEST_KUBERNETES"], "bin")
RESOURCES = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())["resources"]
TEXT = "\n---\n".join((FOLDER / name).read_text() for name in RESOURCES)
OBJECTS = {item["kind"]: item for item in yaml.safe_load_all(TEXT)}


def validate(text, version):
    for item in yaml.safe_load_all(text):
        kubernetes_validate.validate(item, version, strict=True)


@pytest.mark.parametrize("version", ["1.32", "1.37"])
def test_the_manifests_fit_the_schema(version):
    assert set(OBJECTS) == {"Service", "StatefulSet", "Deployment"}
    validate(TEXT, version)


@pytest.mark.parametrize(
    ("good", "bad"), [("livenessProbe", "livelinessProbe"), ("Seconds: 300", "Seconds: long")]
)
def test_the_schema_refuses_a_broken_manifest(good, bad):
    with pytest.raises(kubernetes_validate.ValidationError):
        validate(TEXT.replace(good, bad), "1.37")


@pytest.fixture
def kubectl(pool):
    """Speaks to an API server of the test's own, which has no controllers and no nodes."""
    if not (TOOLS / "kube-apiserver").exists():
        pytest.skip("there is no kube-apiserver; install micromamba")
    require_isolation()
    store, peer, port, token = free_port(), free_port(), free_port(), secrets.token_hex(16)
    (pool.dir / "users").write_text(f"{token},admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", pool.dir / "key", "2048"], check=True)
    commands = {
        "etcd": f"""--listen-client-urls http://127.0.0.1:{store}
            --advertise-client-urls http://127.0.0.1:{store}
            --listen-peer-urls http://127.0.0.1:{peer}""",
        "kube-apiserver": f"""--etcd-servers http://127.0.0.1:{store} --cert-dir .
            --bind-address 127.0.0.1 --secure-port {port} --advertise-address 127.0.0.1
            --endpoint-reconciler-type none --service-cluster-ip-range 192.0.2.0/24
            --token-auth-file users --service-account-issuer test
            --service-account-key-file key --service-account-signing-key-file key""",
    }
    servers = [
        Process([TOOLS / name, *flags.split()], pool.env, pool.dir / f"{name}.log", pool.dir)
        for name, flags in commands.items()
    ]
    access = f"""--kubeconfig /dev/null --cache-dir cache --server https://127.0.0.1:{port}
        --certificate-authority apiserver.crt --token {token}"""

    def run(words):
        command = [TOOLS / "kubectl", *access.split(), *words.split()]
        return subprocess.run(
            command, cwd=pool.dir, capture_output=True, text=True, timeout=PATIENCE
        )

    try:
        until(lambda: run("get --raw /readyz").returncode == 0, servers[1].output, patience=300)
        yield run
    finally:
        for server in servers:
            server.kill()


def test_an_api_server_takes_them_under_its_strictest_policy_and_refuses_a_broken_one(
    pool, kubectl
):
    copy = shutil.copytree(FOLDER, pool.dir / "pool")
    (copy / "token").write_text(secrets.token_hex(32))
    kubectl("create namespace training").check_returncode()
    policy = "pod-security.kubernetes.io/warn=restricted"
    kubectl(f"label namespace training {policy}").check_returncode()
    apply = "--namespace training apply --warnings-as-errors --kustomize pool"

    result = kubectl(apply)
    assert (result.returncode, result.stderr) == (0, "")
    assert "secret/muster-token created" in result.stdout
    kubectl("--namespace training scale deployment muster-agent --replicas 8").check_returncode()
    kubectl(apply).check_returncode()
    size = kubectl("--namespace training get deployment muster-agent -o jsonpath={.spec.replicas}")
    assert size.stdout == "8"

    agents = (copy / "agents.yaml").read_text()
    for good, bad, complaint in [
        ("name: shm, mountPath", "name: typo, mountPath", 'Not found: "typo"'),
        ("runAsNonRoot: true", "runAsNonRoot: false", "would violate PodSecurity"),
    ]:
        (copy / "agents.yaml").write_text(agents.replace(good, bad))
        result = kubectl(apply)
        assert result.returncode == 1 and complaint in result.stderr


def test_the_rdma_patch_adds_a_device_and_locked_memory_to_the_agents(pool, kubectl):
    copy = shutil.copytree(FOLDER, pool.dir / "pool")
    (copy / "token").write_text(secrets.token_hex(32))
    settings = copy / "kustomization.yaml"
    settings.write_text(settings.read_text().replace("#patches:\n#", "patches:\n"))

    kubectl("apply --kustomize pool").check_returncode()

    deployment = yaml.safe_load(kubectl("get deployment muster-agent -o yaml").stdout)
    (agent,) = deployment["spec"]["template"]["spec"]["containers"]
    assert set(agent["resources"]["limits"]) == {"nvidia.com/gpu", "rdma/rdma_shared_device_a"}
    assert agent["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["IPC_LOCK"]}
    assert agent["securityContext"]["runAsUser"] == 0


class Pod:
    """A workload's container as process 1, with its volumes under the test's folder."""

    def __init__(self, pool, kind, name, address):
        (self.container,) = OBJECTS[kind]["spec"]["template"]["spec"]["containers"]
        self.address = address
        fields = {"metadata.name": name, "status.podIP": address, "requests.cpu": "1"}
        env = {}
        for entry in self.container["env"]:
            for source in entry.get("valueFrom", {}).values():
                env[entry["name"]] = fields[source.get("fieldPath") or source["resource"]]
            if value := entry.get("value"):
                value = value.replace("/var/lib/muster", str(pool.dir / name))
                value = value.replace("/etc/muster", str(pool.token_file.parent))
                value = value.replace(OBJECTS["Service"]["metadata"]["name"], "127.0.0.1")
                env[entry["name"]] = value.replace("0.0.0.0", address)
        init = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self.process = pool.spawn(*self.container["args"], env=env, prefix=init)

    def passes(self, probe):
        request = self.container[probe]["httpGet"]
        (port,) = (p for p in self.container["ports"] if p["name"] == request["port"])
        try:
            address = f"{self.address}:{port['containerPort']}"
            return exchange(address, "GET", request["path"]).status == 200
        except ConnectionError:
            return False

    def delete(self):
        (first,) = psutil.Process(self.process.pid).children()
        first.send_signal(signal.SIGTERM)
        assert self.process.wait() == 0


def test_the_pods_pass_their_probes_run_a_job_and_end_gracefully(pool):
    require_isolation()
    pool.token_file.parent.mkdir(parents=True)
    pool.token_file.write_text(secrets.token_hex(32))
    pool.env["MUSTER_COORDINATOR"] = f"127.0.0.1:{OBJECTS['Service']['spec']['ports'][0]['port']}"
    agents = [Pod(pool, "Deployment", f"agent-{n}", f"127.0.0.{n}") for n in (2, 3)]
    until(lambda: all(agent.passes("startupProbe") for agent in agents))
    assert agents[0].passes("livenessProbe") and not agents[0].passes("readinessProbe")

    coordinator = Pod(pool, "StatefulSet", "coordinator", "127.0.0.1")
    until(lambda: all(pod.passes("readinessProbe") for pod in [coordinator, *agents]))
    assert coordinator.passes("livenessProbe")
    job = submit_saver(pool)
    generation = trains(job, world=2)
    agents[1].delete()
    assert_all_saved(job, generation, world=2)
    generation = trains(job, world=1)

    coordinator.delete()
    coordinator = Pod(pool, "StatefulSet", "coordinator", "127.0.0.1")
    until(lambda: coordinator.passes("readinessProbe") and agents[0].passes("readinessProbe"))
    assert trains(job, world=1) == generation
    for pod in agents[0], coordinator:
        pod.delete()
