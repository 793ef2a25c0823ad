"""One DDP job on the hosts a, b and c, and what a test can ask about its course."""

import collections
import json
import re
import subprocess
import sys
from pathlib import Path

from network_lab import Switch
from pool import MUSTER, PATIENCE, Pool, placed, until

PORT = 29300
# Every blame shows in the log as a cooldown, which is too short to hold anything up.
JOB_FLAGS = """--min 1 --max 3 --settle 0 --grace 2s --max-failures 100 --preload torch
    --blacklist-after 1 --cooldown 10ms:10ms --hang-timeout 15s --backoff 0"""
Note = collections.namedtuple("Note", "kind generation host step")


class RemotePool(Pool):
    """Commands run on the head node."""

    def __init__(self, folder, head):
        super().__init__(folder)
        self.head = head
        self.env.pop("GLOO_SOCKET_IFNAME", None)

    def muster(self, *args, **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        argv = [*self.head.enter, MUSTER, *map(str, args)]
        return subprocess.run(argv, env=self.env, text=True, timeout=PATIENCE, **streams)


class Training:
    def __init__(self, stack, folder, *, is_ipv6, head, mode, flags=JOB_FLAGS, agent_flags=()):
        self.switch = Switch(stack, folder, is_ipv6)
        self.machines = {name: self.switch.plug_in(name) for name in dict.fromkeys([head, *"abc"])}
        self.head, self.is_in_place = self.machines[head], mode == "in-place"
        self.pool = RemotePool(folder, self.head)
        stack.callback(self.pool.close)
        everywhere, loopback = ("[::]", "[::1]") if is_ipv6 else ("0.0.0.0", "127.0.0.1")
        remote = f"[{self.head.address}]" if is_ipv6 else self.head.address
        listen = f"{everywhere}:{PORT}"
        self.pool.start("--host-timeout", "5s", listen=listen, prefix=self.head.enter)
        self.pool.env["MUSTER_COORDINATOR"] = loopback
        for name in "abc":
            dialled = loopback if name == head else remote
            self.pool.agent(
                name, "--coordinator", dialled, *agent_flags, prefix=self.machines[name].enter
            )
        (folder / "steps").touch()
        program = [sys.executable, Path(__file__).with_name("network_rank.py"), mode]
        self.job = self.pool.submit(flags, program)
        self.start_afresh()

    def start_afresh(self):
        """Later questions are about what has happened since this call."""
        self.generation = self.trains_on("abc")
        self.before = self.job.status()
        self.log_length = len(self.job.logs())

    def notes(self):
        lines = map(str.split, (self.pool.dir / "steps").read_text().split("\n")[:-1])
        return [Note(kind, int(number), host, int(step)) for kind, number, host, step in lines]

    def trains_on(self, hosts, steps=3, after=-1):
        """Waits for more steps by one generation of just those hosts, and returns its number.

        It asks the ranks alone, so it works without the coordinator.
        """
        seen = len(self.notes())

        def check():
            ends = [note for note in self.notes()[seen:] if note.kind == "end"]
            latest = max((note.generation for note in ends), default=-1)
            counts = collections.Counter(note.host for note in ends if note.generation == latest)
            is_right = latest > after and sorted(counts) == sorted(hosts)
            return is_right and min(counts.values()) >= steps and [latest]

        return until(check, lambda: f"no steps on {hosts}:\n{self.job.logs()[-6000:]}")[0]

    def log(self):
        return self.job.logs()[self.log_length :]

    def blamed(self):
        return set(re.findall(r"host (\w) is excluded", self.log()))

    def bad_links(self):
        """The hosts that events have named, since the job began."""
        events = map(json.loads, self.pool.do("events", self.job.id, "--json").splitlines())
        return {event["host"] for event in events if event["kind"] == "bad_link"}

    def add_spare(self, name):
        machine = self.machines[name] = self.switch.plug_in(name)
        self.pool.agent(name, "--coordinator", self.head.address, prefix=machine.enter)

    def store(self):
        return self.job.says(rf"generation {self.generation} .* with store (\S+) (\d+)$").groups()

    def assert_undisturbed(self):
        assert self.trains_on("abc") == self.generation
        status = self.job.running(generation=self.generation)
        assert placed(status) == placed(self.before)
        assert status["last_failure"] == self.before["last_failure"]

    def assert_generations_took_turns(self):
        """No step that began after a later generation had started was ever completed."""
        latest, is_late = -1, {}
        for note in self.notes():
            latest = max(latest, note.generation)
            if note.kind == "begin":
                is_late[note.generation, note.host] = note.generation < latest
            else:
                assert not is_late[note.generation, note.host], f"{note} beside {latest}"

    def assert_no_progress_was_lost(self):
        """Beyond the step that a reset cuts short."""
        furthest = 0
        for note in self.notes():
            assert note.kind == "end" or note.step >= furthest - 1, f"{note} after {furthest}"
            furthest = max(furthest, note.step if note.kind == "end" else 0)
