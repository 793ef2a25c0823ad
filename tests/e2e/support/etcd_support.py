"""A real etcd on loopback, and coordinators that stand on it."""

import base64
import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import urllib.request

from pool import Process, until

ETCD = os.environ.get("MUSTER_TEST_ETCD", "etcd")


# Below those that the kernel hands out, so that nothing takes one before it is used.
ports = itertools.count(10000 + os.getpid() % 40 * 200)


def free_addresses(count):
    return [f"127.0.0.9:{next(ports)}" for _ in range(count)]


def encode(text):
    return base64.b64encode(text.encode()).decode()


def pids_in(status):
    return [rank["pid"] for rank in status["ranks"]]


class Etcd:
    def __init__(self, folder, *flags, size=3, tls=None):
        """`tls` is the ssl.SSLContext with which to reach it, if `flags` turn that on."""
        self.dir, self.flags, self.tls = folder, flags, tls
        addresses = free_addresses(2 * size)
        self.addresses, self.peers = addresses[:size], addresses[size:]
        self.urls = [f"http{'s' if tls else ''}://{address}" for address in self.addresses]
        self.members = [None] * size
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )
        for index in range(size):
            self.start(index)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for member in self.members:
            member.kill()
        for index in range(len(self.members)):
            shutil.rmtree(self.dir / f"etcd-{index}", ignore_errors=True)

    def start(self, index):
        cluster = ",".join(f"m{i}=http://{peer}" for i, peer in enumerate(self.peers))
        argv = [
            *(ETCD, "--name", f"m{index}", "--data-dir", f"etcd-{index}"),
            *("--listen-client-urls", self.urls[index]),
            *("--advertise-client-urls", self.urls[index]),
            *("--listen-peer-urls", f"http://{self.peers[index]}"),
            *("--initial-advertise-peer-urls", f"http://{self.peers[index]}"),
            *("--initial-cluster", cluster, *map(str, self.flags)),
        ]
        self.members[index] = Process(argv, {}, self.dir / f"etcd-{index}.log", self.dir)

    def ask(self, method, **request):
        """Waits until some member answers."""

        def answer():
            for url, member in zip(self.urls, self.members, strict=True):
                if member.popen.poll() is None:
                    body = json.dumps(request).encode()
                    try:
                        with self.opener.open(f"{url}/v3/{method}", body, timeout=10) as reply:
                            return json.load(reply)
                    except OSError:
                        pass

        return until(answer, lambda: f"no {method} from etcd:\n{self.members[0].output()[-2000:]}")

    def contents(self):
        found = self.ask("kv/range", key=encode("/"), range_end=encode("0")).get("kvs", [])
        return {
            base64.b64decode(pair["key"]).decode(): base64.b64decode(pair.get("value", ""))
            for pair in found
        }


class Coordinators:
    """They share nothing but the token. The pool's agents and commands get all their addresses."""

    def __init__(self, pool, urls, *flags, count=2):
        self.pool, self.urls, self.flags = pool, urls, flags
        self.addresses = free_addresses(count)
        self.processes = [None] * count
        pool.env["MUSTER_COORDINATOR"] = ",".join(self.addresses)

    def state_dir(self, index):
        return self.pool.dir / f"coordinator-{index}"

    def start(self, index, *flags):
        self.pool.coordinator = self.processes[index] = self.pool.spawn(
            *("coordinator", "--listen", self.addresses[index], "--etcd", ",".join(self.urls)),
            *("--state-dir", self.state_dir(index), *self.flags, *flags),
        )
        return self.processes[index]

    def start_all(self, *flags):
        """The first leads."""
        for index in range(len(self.processes)):
            self.start(index, *flags).says(" leads$")
        return self

    def leads(self, index):
        process = self.processes[index]
        roles = re.findall("coordinator at \\S+ leads|no longer the leader", process.output())
        return process.popen.poll() is None and bool(roles) and roles[-1].endswith("leads")

    def leader(self, but=None):
        """Waits for one, and returns its index."""
        others = [i for i, process in enumerate(self.processes) if process and i != but]
        return until(lambda: [i for i in others if self.leads(i)], "nobody leads")[0]

    def destroy(self, index):
        """With its disk."""
        self.processes[index].kill()
        shutil.rmtree(self.state_dir(index))

    def freeze(self, index):
        self.processes[index].signal(signal.SIGSTOP)

    def thaw(self, index):
        self.processes[index].signal(signal.SIGCONT)

    def log_files(self, index):
        folder = self.state_dir(index)
        paths = [*folder.glob("jobs/*/*"), *folder.glob("events.*")]
        files = {}
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                files[str(path.relative_to(folder))] = path.read_bytes()
        return {name: data for name, data in files.items() if data}
