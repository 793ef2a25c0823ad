"""Stands in for kubelets, DNS and storage, for the pods of one Kubernetes namespace.

A pod's one container runs as process 1 with its own address, name, user and volumes. Its image is
this machine's /usr and the build of muster. No limit is enforced, and a Service's name leads
straight to its endpoints.
"""

import base64
import contextlib
import http.client
import importlib.util
import itertools
import math
import os
import shlex
import signal
import subprocess
import threading
import time
import urllib.error
from pathlib import Path

import psutil
from control_plane import ADDRESS, BRIDGE, PORT
from hosts_support import namespace, publish
from pool import MUSTER, Process

NODES = ["node-a", "node-b", "node-c"]
ROOM = {"cpu": "64", "memory": "512Gi", "pods": "64", "nvidia.com/gpu": "8", "rdma/shared": "8"}
IMAGE = {"/usr": "/usr", "/dev": "/dev", "/opt/muster": Path(MUSTER).parents[1]}
IMAGE |= {path: path for path in ("/etc/alternatives", "/etc/ssl")}
IMAGE["/opt/packages"] = Path(importlib.util.find_spec("torch").origin).parents[1]
NUMBERS = itertools.count(2)


def add_nodes(plane):
    for name in NODES:
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        ready = [{"type": "Ready", "status": "True"}]
        status = {"capacity": ROOM, "allocatable": ROOM, "conditions": ready}
        plane.ask("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})


def field_of(pod, path):
    path, _, key = path.partition("['")
    for name in [*path.split("."), *([key.removesuffix("']")] if key else [])]:
        pod = pod[name]
    return pod


class Pod:
    def __init__(self, nodes, pod):
        self.nodes, self.spec, self.name = nodes, pod["spec"], pod["metadata"]["name"]
        (self.container,) = self.spec["containers"]
        self.dir = nodes.dir / pod["metadata"]["uid"]
        self.security = self.spec["securityContext"] | self.container["securityContext"]
        volumes = {each["name"]: self.make_volume(each) for each in self.spec["volumes"]}
        self.mounts = IMAGE | {"/run/dns": nodes.dir / "dns"}
        self.mounts |= {m["mountPath"]: volumes[m["name"]] for m in self.container["volumeMounts"]}
        self.network = contextlib.ExitStack()
        self.connect()
        pod["status"]["podIP"] = self.address
        self.env = {
            "PATH": "/opt/muster/cli:/usr/bin:/usr/sbin",
            "HOME": "/var/lib/muster",
            "KUBERNETES_SERVICE_HOST": ADDRESS,
            "KUBERNETES_SERVICE_PORT": str(PORT),
            **{entry["name"]: self.value_of(entry, pod) for entry in self.container["env"]},
        }
        self.kill_at = self.reported = None
        self.restarts = 0
        self.make_root()
        self.start()

    def connect(self):
        number = next(NUMBERS)
        self.address = f"{ADDRESS.removesuffix('.1')}.{number}"
        holder, self.enter_network = self.network.enter_context(namespace())
        outside = f"link add name pod{number} up master {BRIDGE} type veth peer eth0 netns {holder}"
        inside = f"address add {self.address}/24 dev eth0\nlink set eth0 up"
        for prefix, lines in ([], outside), (self.enter_network, inside):
            subprocess.run([*prefix, "ip", "-batch", "-"], input=lines, text=True, check=True)

    def value_of(self, entry, pod):
        source = entry.get("valueFrom", {})
        if "fieldRef" in source:
            return field_of(pod, source["fieldRef"]["fieldPath"])
        if "resourceFieldRef" in source:
            cpu = field_of(self.container["resources"], source["resourceFieldRef"]["resource"])
            return str(math.ceil(int(cpu[:-1]) / 1000)) if cpu.endswith("m") else cpu
        return entry["value"]

    def files_of(self, volume):
        ask = self.nodes.ask
        if "secret" in volume:
            data = ask("GET", f"secrets/{volume['secret']['secretName']}")["data"]
            return {name: base64.b64decode(text).decode() for name, text in data.items()}
        if "configMap" in volume:
            return ask("GET", f"configmaps/{volume['configMap']['name']}")["data"]
        if "projected" in volume:
            path = f"serviceaccounts/{self.spec['serviceAccountName']}/token"
            return ask("GET", "configmaps/kube-root-ca.crt")["data"] | {
                "token": ask("POST", path, {"spec": {}})["status"]["token"],
                "namespace": self.nodes.namespace,
            }
        assert "emptyDir" in volume
        return {}

    def make_volume(self, volume):
        if claim := volume.get("persistentVolumeClaim"):
            folder, files = self.nodes.dir / claim["claimName"], {}
        else:
            folder, files = self.dir / volume["name"], self.files_of(volume)
        folder.mkdir(parents=True, exist_ok=True)
        os.chown(folder, 0, self.security["fsGroup"])
        folder.chmod(0o2775)
        for name, text in files.items():
            (folder / name).write_text(text)
            (folder / name).chmod(volume.get("secret", {}).get("defaultMode", 0o644))
        return folder

    def make_root(self):
        self.root = self.dir / "root"
        for path in [*self.mounts, "/proc", "/tmp", "/var/lib/muster"]:
            (self.root / path[1:]).mkdir(parents=True, exist_ok=True)
        (self.root / "tmp").chmod(0o1777)
        for name in "bin", "lib", "lib64":
            (self.root / name).symlink_to(f"usr/{name}")
        (self.root / "etc/hosts").symlink_to("/run/dns/hosts")
        (self.root / "etc/nsswitch.conf").write_text("hosts: files\n")
        (self.root / "etc/passwd").write_text("muster:x:29300:29300::/var/lib/muster:/bin/sh\n")

    def as_its_user(self, command):
        added = self.security["capabilities"].get("add", [])
        capabilities = ",".join(["-all", *(f"+{name.lower()}" for name in added)])
        return [
            *("setpriv", "--reuid", str(self.security["runAsUser"]), "--no-new-privs"),
            *("--regid", str(self.security["fsGroup"]), "--clear-groups"),
            *("--bounding-set", capabilities, "env", "--chdir", "/var/lib/muster", *command),
        ]

    def start(self):
        steps = [["mount", "--bind", self.root, self.root]]
        steps += [["mount", "--bind", src, f"{self.root}{at}"] for at, src in self.mounts.items()]
        steps += [["mount", "-t", "proc", "proc", self.root / "proc"]]
        if self.security.get("readOnlyRootFilesystem"):
            steps += [["mount", "-o", "remount,bind,ro", self.root]]
        command = self.container.get("command", ["muster"]) + self.container.get("args", [])
        steps += [["hostname", self.spec.get("hostname", self.name)]]
        steps += [["exec", "chroot", self.root, *self.as_its_user(command)]]
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        unshare = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child"]
        argv = [*self.enter_network, *unshare, "sh", "-ec", script]
        self.process = Process(argv, self.env, self.dir / f"{self.restarts}.log", self.dir)

    def first_process(self):
        return psutil.Process(self.process.pid).children()[0]

    def exec(self, command, **options):
        """In place of kubectl exec, which needs a kubelet."""
        enter = ["nsenter", "--all", "--root", "--target", str(self.first_process().pid)]
        return subprocess.run([*enter, *self.as_its_user(command)], env=self.env, **options)

    def signal(self, signo):
        with contextlib.suppress(IndexError, psutil.NoSuchProcess):
            self.first_process().send_signal(signo)

    def fetch(self, port, path):
        """Returns None unless it answers 200 in time."""
        connection = http.client.HTTPConnection(self.address, port, timeout=5)
        with contextlib.closing(connection), contextlib.suppress(OSError):
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.read().decode() if reply.status == 200 else None

    def passes(self, probe):
        request = self.container[probe]["httpGet"]
        (port,) = (p for p in self.container["ports"] if p["name"] == request["port"])
        return self.fetch(port["containerPort"], request["path"]) is not None

    def advance(self, pod):
        """Returns the status. Ready needs all probes, so that a wrong one of any kind shows."""
        if "deletionTimestamp" in pod["metadata"] and not self.kill_at:
            self.kill_at = time.monotonic() + pod["metadata"]["deletionGracePeriodSeconds"]
            self.signal(signal.SIGTERM)
        if self.kill_at and time.monotonic() > self.kill_at:
            self.signal(signal.SIGKILL)
        code = self.process.popen.poll()
        if code is not None and not self.kill_at and self.spec["restartPolicy"] == "Always":
            self.restarts += 1
            self.start()
            code = None
        probes = [key for key in self.container if key.endswith("Probe")]
        is_ready = code is None and all(map(self.passes, probes))
        return {
            "phase": "Running" if code is None else "Failed" if code else "Succeeded",
            "podIP": self.address,
            "podIPs": [{"ip": self.address}],
            "conditions": [
                *(each for each in pod["status"]["conditions"] if each["type"] != "Ready"),
                {"type": "Ready", "status": str(is_ready)},
            ],
        }

    def close(self):
        self.signal(signal.SIGKILL)
        self.process.kill()
        self.network.close()


class Nodes:
    def __init__(self, plane, name, folder):
        self.plane, self.namespace, self.dir = plane, name, folder
        (folder / "dns").mkdir(parents=True)
        self.pods = {}  # By uid, also those that have ended.
        self.is_closing = threading.Event()
        self.thread = threading.Thread(target=self.serve)
        self.thread.start()

    def ask(self, method, path, body=None, group="/api/v1"):
        return self.plane.ask(method, f"{group}/namespaces/{self.namespace}/{path}", body)

    def pod(self, name):
        """The latest of that name."""
        return [pod for pod in list(self.pods.values()) if pod.name == name][-1]

    def serve(self):
        while not self.is_closing.wait(0.3):
            self.provide_volumes()
            self.publish_names()
            for pod in self.ask("GET", "pods")["items"]:
                try:
                    self.advance(pod)
                except urllib.error.HTTPError as error:
                    # It has changed or gone meanwhile, or a Secret is yet to come.
                    if error.code not in (404, 409):
                        raise

    def provide_volumes(self):
        for claim in self.ask("GET", "persistentvolumeclaims")["items"]:
            name, uid = claim["metadata"]["name"], claim["metadata"]["uid"]
            if not (self.dir / name).exists():
                (self.dir / name).mkdir()
                spec = {
                    "capacity": claim["spec"]["resources"]["requests"],
                    "accessModes": claim["spec"]["accessModes"],
                    "hostPath": {"path": str(self.dir / name)},
                    "claimRef": {"namespace": self.namespace, "name": name, "uid": uid},
                }
                volume = {"metadata": {"name": uid}, "spec": spec}
                self.plane.ask("POST", "/api/v1/persistentvolumes", volume)

    def publish_names(self):
        lines = ["127.0.0.1 localhost\n"]
        for part in self.ask("GET", "endpointslices", group="/apis/discovery.k8s.io/v1")["items"]:
            service = part["metadata"]["labels"]["kubernetes.io/service-name"]
            for endpoint in part["endpoints"] or []:
                own = f"{endpoint['hostname']}.{service}" if "hostname" in endpoint else ""
                if endpoint["conditions"]["ready"]:
                    lines.append(f"{endpoint['addresses'][0]} {service} {own}\n")
        publish(self.dir / "dns/hosts", "".join(lines))

    def advance(self, pod):
        metadata, path = pod["metadata"], f"pods/{pod['metadata']['name']}"
        is_deleted = "deletionTimestamp" in metadata
        if metadata["uid"] not in self.pods and "nodeName" in pod["spec"] and not is_deleted:
            self.pods[metadata["uid"]] = Pod(self, pod)
            return
        running = self.pods.get(metadata["uid"])
        status = running.advance(pod) if running else {"phase": "Failed"}
        if running and status["phase"] != "Running":
            running.network.close()
        if (running or is_deleted) and status != (running and running.reported):
            version = {"resourceVersion": metadata["resourceVersion"]}
            self.ask("PATCH", f"{path}/status", {"metadata": version, "status": status})
            if running:
                running.reported = status
        if is_deleted and status["phase"] != "Running":
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            self.ask("DELETE", path, options)

    def close(self):
        self.is_closing.set()
        self.thread.join()
        for pod in self.pods.values():
            pod.close()
            print(f"--- {pod.name}, {pod.restarts} restarts\n{pod.process.output()[-3000:]}")
