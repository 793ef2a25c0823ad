import re
import secrets
import shutil
import signal
import subprocess
import urllib.error

import pytest
from control_plane import ADDRESS
from hosts_support import free_port
from pool import ROOT, until
from recipe_support import assert_all_saved, trains

pytestmark = pytest.mark.timeout(900)

COST = "controller.kubernetes.io/pod-deletion-cost"
AUTOSCALING = ["autoscaling.enabled=true", "autoscaling.idleTimeout=3s"]


def size(cluster):
    return cluster.get("deployment muster-agent")["spec"]["replicas"]


def token(cluster):
    return cluster.get("secret muster-token")["data"]["token"]


def marked_busy(cluster):
    notes = {name: pod["metadata"].get("annotations", {}) for name, pod in cluster.pods().items()}
    return {name for name in notes if int(notes[name].get(COST, 0)) > 0}


def scaler_log(cluster):
    return "".join(p.process.output() for p in cluster.nodes.pods.values() if "scaler" in p.name)


def replace_coordinator(cluster, name):
    old = cluster.nodes.pod(name)
    cluster.evict(name)
    until(lambda: cluster.nodes.pod(name) is not old)
    cluster.kubectl(f"wait --for condition=Ready pod/{name} --timeout 150s")


def test_a_job_grows_is_evicted_and_shrinks(cluster):
    assert "scale deployment muster-agent" in cluster.install()
    job = cluster.submit_saver("--min 1 --max all")
    trains(job, world=1)

    cluster.kubectl("scale deployment muster-agent --replicas 3")
    generation = trains(job, world=3)

    evicted = job.hosts()[0]
    cluster.evict(evicted)
    assert_all_saved(job, generation, world=3)
    assert evicted not in cluster.has_agents(3)
    generation = trains(job, world=3)

    cluster.kubectl("scale deployment muster-agent --replicas 2")
    assert_all_saved(job, generation, world=3)
    generation = trains(job, world=2)

    replace_coordinator(cluster, cluster.head)
    cluster.has_agents(2)
    assert trains(job, world=2) == generation

    cluster.install("coordinator.image=muster:next")
    cluster.has_agents(2)
    assert trains(job, world=2) == generation
    cluster.install("coordinator.image=muster:next", "image.tag=next")
    assert_all_saved(job, generation, world=2)
    agents = cluster.has_agents(2)
    job.until(lambda status: {rank["host"] for rank in status["ranks"]} == agents)
    assert trains(job, world=2) > generation
    assert all(pod.restarts == 0 for pod in cluster.nodes.pods.values())


def test_a_job_goes_on_when_all_its_pods_were_replaced_while_the_coordinator_was_down(cluster):
    """As when one upgrade changes the image of both."""
    cluster.install("agent.replicas=2")
    job = cluster.submit_saver("--min 2 --max 2")
    generation = trains(job, world=2)

    cluster.kubectl("scale statefulset muster-coordinator --replicas 0")
    until(lambda: not cluster.pods("app.kubernetes.io/component=coordinator"))
    cluster.kubectl(f"delete pods {' '.join(cluster.pods())}")
    cluster.kubectl("scale statefulset muster-coordinator --replicas 1")
    cluster.kubectl("rollout status statefulset muster-coordinator")

    job.until(lambda status: status["generation"] > generation)
    trains(job, world=2)
    assert job.status()["failures"] == 0


def test_pytorch_trains_across_pods_and_resumes_after_an_eviction(cluster):
    shutil.copy(ROOT / "examples/ddp_train.py", cluster.dir)
    cluster.install("agent.replicas=2")
    flags = "--min 2 --max 2 --chdir /shared --preload none --env PYTHONPATH=/opt/packages"
    script = "ddp_train.py --checkpoint model.pt --steps 100000 --step-time 0.1"
    job = cluster.submit(flags, ["python3", *script.split()])
    until(lambda: "step 20 world 2" in cluster.do("logs", job.id), job.status)

    cluster.evict(job.hosts()[0])
    job.running(generation=1)
    before = len(cluster.do("logs", job.id))
    until(lambda: "world 2 loss" in cluster.do("logs", job.id)[before:], job.status)
    steps = [int(step) for step in re.findall(r"step (\d+) world", cluster.do("logs", job.id))]
    assert steps == sorted(steps) and job.status()["failures"] == 0


def test_scaling_down_by_hand_removes_the_idle_agents(cluster):
    cluster.install()
    cluster.has_agents(1)
    first = cluster.submit("--min 1 --max 1")
    first.running()
    cluster.kubectl("scale deployment muster-agent --replicas 5")
    cluster.has_agents(5)
    # Left to itself, Kubernetes would keep the oldest, which this one cannot have.
    job = cluster.submit_saver("--min 2 --max 2")
    generation = trains(job, world=2)
    cluster.do("cancel", first.id)
    until(lambda: marked_busy(cluster) == set(job.hosts()), lambda: scaler_log(cluster))

    cluster.kubectl("scale deployment muster-agent --replicas 2")
    assert cluster.has_agents(2) == set(job.hosts())
    assert trains(job, world=2) == generation


def test_upgrades_keep_the_token_the_size_and_the_ranks(cluster):
    cluster.install()
    made = token(cluster)
    cluster.kubectl("scale deployment muster-agent --replicas 2")
    job = cluster.submit_saver("--min 2 --max 2")
    generation = trains(job, world=2)

    # A size that was a value once stays when it no longer is.
    for settings in [], ["agent.replicas=2"], [], ["autoscaling.enabled=true"]:
        cluster.install(*settings)
        assert (token(cluster), size(cluster)) == (made, 2)
    cluster.install()
    cluster.kubectl("scale deployment muster-agent --replicas 3")
    cluster.install()
    assert size(cluster) == 3
    assert trains(job, world=2) == generation

    cluster.do("cancel", job.id)
    cluster.helm("uninstall --wait muster").check_returncode()
    until(lambda: not cluster.pods("app.kubernetes.io/name=muster"))
    cluster.install()
    assert token(cluster) == made and job.status()["generation"] == generation


def test_the_pool_grows_from_nothing_and_gives_back_only_idle_agents(cluster):
    cluster.install(*AUTOSCALING, "autoscaling.maxReplicas=4")
    cluster.has_agents(0)

    job = cluster.submit_saver("--min 2 --max 2")
    generation = trains(job, world=2)
    assert size(cluster) == 2
    greedy = cluster.submit("--min 1 --max 8")
    greedy.running(world=2)
    cluster.install(*AUTOSCALING, "autoscaling.maxReplicas=4")
    assert size(cluster) == 4

    held = greedy.hosts()[0]
    cluster.do("drain", "--when-idle", held)
    cluster.do("cancel", greedy.id)
    until(lambda: cluster.pods().keys() == {held, *job.hosts()}, lambda: scaler_log(cluster))
    cluster.do("undrain", held)
    assert cluster.has_agents(2) == set(job.hosts())
    assert trains(job, world=2) == generation

    cluster.evict(job.hosts()[0])
    assert_all_saved(job, generation, world=2)
    job.until(lambda status: status["generation"] > generation)
    trains(job, world=2)

    cluster.do("cancel", job.id)
    cluster.has_agents(0)
    until(lambda: not cluster.status()["hosts"])
    assert size(cluster) == 0 and " 403 " not in scaler_log(cluster)


def test_the_least_agents_stay_and_work_and_pods_without_a_node_are_given_up(cluster):
    # A node has room for one.
    cluster.install(*AUTOSCALING, "autoscaling.minReplicas=1", "agent.resources.requests.cpu=40")
    (only,) = cluster.has_agents(1)
    until(lambda: cluster.status()["idle_hosts"] == [only])
    job = cluster.submit("--min 1 --max 1")
    job.running()
    assert job.hosts() == [only]

    huge = cluster.submit("--min 200 --max 200")
    until(lambda: size(cluster) == 6 and len(cluster.status()["hosts"]) == 3)
    cluster.do("cancel", huge.id)
    assert cluster.has_agents(1) == {only}
    assert job.status()["resets"] == 0


def test_an_agent_that_takes_work_as_it_is_drained_is_kept(cluster):
    cluster.install(*AUTOSCALING)
    job = cluster.submit_saver("--min 1 --max 1")
    generation = trains(job, world=1)
    (host,) = job.hosts()
    until(lambda: marked_busy(cluster) == {host})

    # What the scaler does, had it seen the agent idle a moment ago.
    cluster.do("drain", "--when-idle", host)
    cluster.kubectl(f"annotate --overwrite pod {host} {COST}=-1")
    until(lambda: marked_busy(cluster) == {host})
    assert cluster.has_agents(1) == {host} and trains(job, world=1) == generation


def test_no_agent_is_removed_from_a_busy_pool_in_a_rollout(cluster):
    cluster.install(*AUTOSCALING)
    jobs = [cluster.submit("--min 1 --max 1") for _ in range(3)]
    for job in jobs:
        job.running()
    cluster.kubectl("rollout pause deployment muster-agent")
    cluster.kubectl("set image deployment muster-agent agent=muster:next")
    cluster.do("cancel", jobs[0].id)
    until(lambda: cluster.status()["idle_hosts"])
    # Marks are put right in each round, so these show that two whole ones have passed.
    (busy,) = jobs[1].hosts()
    for _ in range(3):
        cluster.kubectl(f"annotate --overwrite pod {busy} {COST}=0")
        until(lambda: busy in marked_busy(cluster))
    assert size(cluster) == 3
    cluster.has_agents(3)

    for job in jobs[1:]:
        cluster.do("cancel", job.id)
    cluster.has_agents(0)


def test_only_the_scaler_has_rights_and_no_more_than_it_needs(cluster):
    def may(words):
        account = f"system:serviceaccount:{cluster.name}:muster-scaler"
        command = f"kubectl --namespace {cluster.name} auth can-i --as {account} {words}"
        return cluster.plane.run(command).stdout.strip() == "yes"

    scale = "patch deployments/muster-agent --subresource scale"
    cluster.install()
    assert may("patch pods") and not may("delete pods") and not may(scale)
    cluster.install("autoscaling.enabled=true")
    assert may("delete pods") and may(scale) and not may(scale.replace("agent", "scaler"))
    assert not any(map(may, ["get secrets", "create pods", "patch deployments/muster-agent"]))
    for name, pod in cluster.pods("app.kubernetes.io/name=muster").items():
        assert any("projected" in each for each in pod["spec"]["volumes"]) == ("scaler" in name)
    cluster.install("scaler.enabled=false")
    assert not may("patch pods")


def test_rdma_gives_ranks_the_right_to_lock_memory(cluster):
    cluster.enforce("privileged")
    cluster.install("rdma.enabled=true", "rdma.resource=rdma/shared")
    (pod,) = cluster.pods().values()
    assert pod["spec"]["containers"][0]["resources"]["limits"]["rdma/shared"] == "1"
    job = cluster.submit("--min 1 --max 1", "grep CapEff /proc/self/status")
    assert job.wait() == 0 and f"{1 << 14:016x}" in cluster.do("logs", job.id)

    cluster.enforce("restricted")
    cluster.install("rdma.enabled=true", "rdma.resource=rdma/shared", "rdma.ipcLock=false")
    assert pod["metadata"]["name"] not in cluster.has_agents(1)


def start_etcd_with_tls(cluster):
    key, certificate = (cluster.plane.dir / f"etcd.{end}" for end in ("key", "crt"))
    words = f"""openssl req -x509 -newkey rsa:2048 -nodes -keyout {key} -out {certificate}
        -subj /O=test -addext subjectAltName=IP:{ADDRESS},IP:127.0.0.1"""
    subprocess.run(words.split(), check=True, capture_output=True)
    url = f"https://{ADDRESS}:{free_port()}"
    cluster.plane.start_etcd(
        url,
        f"""--cert-file {certificate} --key-file {key} --trusted-ca-file {certificate}
        --client-cert-auth""",
    )
    cluster.kubectl(
        f"""create secret generic etcd --from-file ca.crt={certificate}
        --from-file tls.crt={certificate} --from-file tls.key={key}"""
    )
    return [f"etcd.urls={{{url}}}", "etcd.tlsSecret=etcd"]


def leader(cluster):
    def find():
        for name in cluster.pods("app.kubernetes.io/component=coordinator"):
            if cluster.nodes.pod(name).fetch(29380, "/healthz") == "leader\n":
                return name

    return until(find)


def test_standbys_are_added_to_a_running_pool_and_take_over(cluster):
    cluster.install("agent.replicas=2")
    job = cluster.submit_saver("--min 1 --max 2")
    queued = cluster.submit("--min 9 --max 9 --elastic-timeout never")
    trains(job, world=2)
    settings = ["agent.replicas=2", *start_etcd_with_tls(cluster)]
    assert "must move into etcd" in cluster.try_install(*settings, "coordinator.replicas=3").stderr
    cluster.install(*settings)
    cluster.install(*settings, "coordinator.replicas=3")
    agents = cluster.has_agents(2)
    job.until(lambda status: {rank["host"] for rank in status["ranks"]} == agents)
    generation = trains(job, world=2)
    heads = cluster.pods("app.kubernetes.io/component=coordinator")
    assert len({pod["spec"]["nodeName"] for pod in heads.values()}) == 3

    # As if its node had gone: it neither answers nor is replaced.
    frozen = leader(cluster)
    cluster.nodes.pod(frozen).signal(signal.SIGSTOP)
    cluster.head, other = sorted(heads.keys() - {frozen})
    assert leader(cluster) != frozen
    cluster.has_agents(2)
    assert trains(job, world=2) == generation and queued.status()["ended_at"] is None
    until(lambda: cluster.get("pdb muster-coordinator")["status"]["disruptionsAllowed"] == 0)
    with pytest.raises(urllib.error.HTTPError, match="429"):
        cluster.evict(other)

    cluster.nodes.pod(frozen).signal(signal.SIGCONT)
    until(lambda: cluster.get("pdb muster-coordinator")["status"]["disruptionsAllowed"] == 1)
    replace_coordinator(cluster, leader(cluster))
    cluster.has_agents(2)
    assert trains(job, world=2) == generation


def test_a_pool_from_the_last_releases_manifests_keeps_its_token_and_jobs(cluster, tmp_path):
    for name in "kustomization", "coordinator", "agents":
        show = ["git", "-C", ROOT, "show", f"ea4c5a7:deploy/kubernetes/{name}.yaml"]
        (tmp_path / f"{name}.yaml").write_bytes(subprocess.check_output(show))
    (tmp_path / "token").write_text(secrets.token_hex(32))
    cluster.kubectl(f"apply --kustomize {tmp_path}")
    cluster.kubectl("rollout status deployment muster-agent")
    job = cluster.submit("--min 1 --max 1")
    generation = job.running()["generation"]
    made = token(cluster)

    # As the changelog says.
    cluster.kubectl("delete --cascade=foreground deployment muster-agent")
    cluster.kubectl("delete --cascade=foreground statefulset,service muster-coordinator")
    cluster.install("token.existingSecret=muster-token")

    job.running(generation=generation + 1)
    assert token(cluster) == made and job.status()["failures"] == 0
