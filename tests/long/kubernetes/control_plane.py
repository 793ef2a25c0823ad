"""A real etcd, API server, scheduler and controller manager, on a bridge that leads nowhere."""

import json
import os
import secrets
import ssl
import subprocess
import urllib.request
from pathlib import Path

from hosts_support import free_port
from pool import PATIENCE, ROOT, Process, clean_environment, until

TOOLS = Path(os.environ["MUSTER_TEST_KUBERNETES"], "bin")
RECIPES = ROOT / "deploy/kubernetes"
CHART = RECIPES / "chart"
BRIDGE, ADDRESS, PORT = "pods", "192.0.2.1", 6443
# Not those of nodes, which would miss a kubelet's heartbeats.
CONTROLLERS = """deployment replicaset statefulset job endpointslice disruption garbagecollector
    serviceaccount root-ca-cert-publisher persistentvolume-binder"""


class ControlPlane:
    def __init__(self, folder):
        self.dir = folder
        self.daemons = []
        self.token = secrets.token_hex(16)
        self.authority = folder / "apiserver.crt"
        self.env = {
            "PATH": f"{TOOLS}:{clean_environment()['PATH']}",
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "kubeconfig"),
        }

    def spawn(self, program, flags):
        log = self.dir / f"{len(self.daemons)}-{Path(program).name}.log"
        self.daemons.append(Process([program, *flags.split()], self.env, log, self.dir))
        return self.daemons[-1]

    def start_etcd(self, url, flags=""):
        peer = free_port()
        return self.spawn(
            os.environ["MUSTER_TEST_ETCD"],
            f"""--listen-client-urls {url} --advertise-client-urls {url} --data-dir etcd-{peer}
            --listen-peer-urls http://127.0.0.1:{peer} {flags}""",
        )

    def start(self):
        # Without a MAC address of its own it takes a pod's, and changes it when that pod ends.
        bridge = f"link add name {BRIDGE} address 02:00:00:00:00:01 up type bridge\n"
        bridge += f"address add {ADDRESS}/24 dev {BRIDGE}\n"
        subprocess.run(["ip", "-batch", "-"], input=bridge, text=True, check=True)
        subprocess.run(["openssl", "genrsa", "-out", self.dir / "key", "2048"], check=True)
        (self.dir / "users").write_text(f"{self.token},admin,1,system:masters\n")
        self.write_kubeconfig()
        store = f"http://127.0.0.1:{free_port()}"
        self.start_etcd(store)
        server = self.spawn(
            "kube-apiserver",
            f"""--etcd-servers {store} --cert-dir . --bind-address {ADDRESS} --secure-port {PORT}
            --advertise-address {ADDRESS} --endpoint-reconciler-type none
            --service-cluster-ip-range 198.51.100.0/24 --token-auth-file users
            --authorization-mode RBAC --disable-admission-plugins TaintNodesByCondition
            --service-account-issuer test --service-account-key-file key
            --service-account-signing-key-file key""",
        )
        until(lambda: self.run("kubectl get --raw /readyz").returncode == 0, server.output, 300)
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.authority)),
        )
        common = "--kubeconfig kubeconfig --leader-elect=false --secure-port 0"
        self.spawn("kube-scheduler", common)
        self.spawn(
            "kube-controller-manager",
            f"""{common} --root-ca-file {self.authority} --flex-volume-plugin-dir plugins
            --pvclaimbinder-sync-period 1s --controllers {",".join(CONTROLLERS.split())}""",
        )

    def write_kubeconfig(self):
        server = {"server": f"https://{ADDRESS}:{PORT}", "certificate-authority": "apiserver.crt"}
        settings = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        (self.dir / "kubeconfig").touch(mode=0o600)
        (self.dir / "kubeconfig").write_text(json.dumps(settings))

    def run(self, words, *more, stdin=None):
        """kubectl or helm. `words` are parted by spaces."""
        return subprocess.run(
            [*words.split(), *more],
            env=self.env,
            cwd=self.dir,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )

    def ask(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = urllib.request.Request(
            f"https://{ADDRESS}:{PORT}{path}",
            json.dumps(body).encode() if body else None,
            {"Authorization": f"Bearer {self.token}", "Content-Type": kind},
            method=method,
        )
        with self.opener.open(request, timeout=PATIENCE) as reply:
            return json.load(reply)

    def stop(self):
        for daemon in reversed(self.daemons):
            daemon.kill()
