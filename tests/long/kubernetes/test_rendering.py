"""What needs no cluster."""

import runpy
import subprocess

import kubernetes_validate
import pytest
import yaml
from control_plane import CHART, RECIPES, TOOLS
from kubeflow_trainer_api.models import TrainerV1alpha1ClusterTrainingRuntime
from pool import MUSTER

EVERYTHING = """rdma.enabled=true autoscaling.enabled=true coordinator.replicas=3
    etcd.urls={https://etcd:2379} etcd.tlsSecret=etcd agent.labels.rack=r1
    agent.extraArgs={--health-check=true} agent.nodeSelector.pool=gpu agent.podLabels.team=a
    agent.podAnnotations.note=b agent.env[0].name=A agent.env[0].value=b
    imagePullSecrets[0].name=pull coordinator.priorityClassName=high
    coordinator.storage.storageClassName=fast"""


def helm(words, settings=""):
    flags = [f"--set={each}" for each in ["image.repository=muster", *settings.split()]]
    command = [TOOLS / "helm", *words.split(), CHART, *flags]
    return subprocess.run(command, capture_output=True, text=True)


def render(settings="", release="muster"):
    result = helm(f"template {release}", settings)
    assert result.returncode == 0, result.stderr
    return result.stdout


def validate(text, version):
    for item in filter(None, yaml.safe_load_all(text)):
        kubernetes_validate.validate(item, version, strict=True)


@pytest.mark.parametrize("settings", ["", EVERYTHING], ids=["defaults", "everything"])
def test_the_chart_passes_lint_and_fits_the_schemas(settings):
    result = helm("lint --strict", settings)
    assert result.returncode == 0, result.stdout
    for version in "1.32", "1.37":
        validate(render(settings), version)


@pytest.mark.parametrize(
    ("good", "bad"), [("livenessProbe", "livelinessProbe"), ("Seconds: 300", "Seconds: long")]
)
def test_the_schema_refuses_a_broken_manifest(good, bad):
    with pytest.raises(kubernetes_validate.ValidationError):
        validate(render().replace(good, bad), "1.37")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("image.repository=", "set image.repository"),
        ("agent.replica=3", "'replica' not allowed"),
        ("agent.replicas=many", "/agent/replicas"),
        ("agent.resources.requests.cpu=null", "missing property 'cpu'"),
        ("autoscaling.idleTimeout=soon", "/autoscaling/idleTimeout"),
        ("etcd.urls={etcd:2379}", "^https?://"),
        ("coordinator.replicas=2", "set etcd.urls"),
        ("autoscaling.enabled=true agent.replicas=0", "use autoscaling.minReplicas"),
        ("autoscaling.enabled=true scaler.enabled=false", "set scaler.enabled=true"),
        ("autoscaling.minReplicas=9", "above autoscaling.maxReplicas"),
    ],
)
def test_wrong_values_are_named(settings, complaint):
    result = helm("template muster", settings)
    assert result.returncode == 1 and complaint in result.stderr


def test_long_releases_get_names_that_fit_and_differ():
    texts = [render(release="r" * 52 + end) for end in "ab"]
    names = [{item["metadata"]["name"] for item in yaml.safe_load_all(text)} for text in texts]
    assert not names[0] & names[1] and max(map(len, names[0])) <= 63
    assert max(len(name) for name in names[0] if name.endswith("-coordinator")) <= 52


def test_the_default_image_is_of_this_version_and_a_tag_of_digits_stays_as_it_is():
    version = subprocess.check_output([MUSTER, "--version"], text=True).split()[1]
    assert f'image: "muster:{version}"' in render()
    assert 'image: "muster:20261231"' in render("image.tag=20261231")


def test_the_indexed_job_fits_the_schema_and_the_runtime_fits_kubeflows():
    for version in "1.32", "1.37":
        validate((RECIPES / "torchrun/job.yaml").read_text(), version)
    runtime = yaml.safe_load((RECIPES / "torchrun/kubeflow-runtime.yaml").read_text())
    # Its models drop a field that they do not know.
    assert TrainerV1alpha1ClusterTrainingRuntime.from_dict(runtime).to_dict() == runtime


SCALER = runpy.run_path(str(CHART / "files/scaler.py"))


def demand(slots, **fields):
    usual = {"labels": [], "cpus_per_rank": 1, "gpus_per_rank": None, "hosts_wanted": None}
    return usual | {"slots_wanted": slots} | fields


@pytest.mark.parametrize(
    ("cpu", "gpus", "demands", "pods"),
    [
        ("64", 8, [demand(17)], 3),
        ("64", 8, [demand(17, gpus_per_rank=0)], 1),
        ("64", 8, [demand(4, gpus_per_rank=3)], 2),
        ("64", 8, [demand(4, cpus_per_rank=32)], 2),
        ("64", 8, [demand(4), demand(2, gpus_per_rank=2)], 1),
        ("64", 8, [demand(3, hosts_wanted=3)], 3),
        ("1500m", 0, [demand(4, labels=["rack=r1"])], 2),
        ("8", 0, [demand(4, labels=["rack=r2"])], 0),
        ("8", 0, [demand(4, gpus_per_rank=1)], 0),
        ("8", 1, [demand(1, cpus_per_rank=9)], 0),
    ],
)
def test_the_scaler_counts_only_pods_that_would_help(cpu, gpus, demands, pods):
    resources = {"requests": {"cpu": cpu}, "limits": {"nvidia.com/gpu": str(gpus)}}
    assert SCALER["count_wanted"](demands, resources, ["rack=r1"]) == pods
