"""Each fault runs on a thread of its own, undoes what it must, and says whether it struck."""

import contextlib
import signal
import subprocess
import threading

import psutil
from farm import HOSTS, MORTAL_HOSTS, STEADY_HOSTS, Finding
from pool import PATIENCE

ASPECTS = ["daemon", "link", "drain"]
NAMES = [*HOSTS, "coordinator"]


class Storm:
    """A stretch of faults. When it has passed, each is undone at once."""

    def __init__(self, seconds):
        self.seconds = seconds
        self.end = threading.Event()
        # A daemon suffers one fault at a time, and so does a link, and so does a host's drain.
        self.busy = {(aspect, name): threading.Lock() for aspect in ASPECTS for name in NAMES}

    def has_passed(self):
        return self.end.is_set()

    def pause(self, seconds):
        self.end.wait(seconds)


def signal_all(processes, signo):
    """Returns whether any was still there."""
    reached = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signo)
            reached += 1
    return reached > 0


class Fault:
    def __init__(self, workload, rng, storm):
        self.farm, self.workload, self.rng, self.storm = workload.farm, workload, rng, storm
        self.claims = contextlib.ExitStack()

    def strike(self, kind):
        with self.claims:
            return getattr(self, kind)()

    def claim(self, aspect, names):
        for name in self.rng.sample(names, len(names)):
            if self.storm.busy[aspect, name].acquire(blocking=False):
                self.claims.callback(self.storm.busy[aspect, name].release)
                return name

    def last_a_while(self):
        """Too short to be noticed, or beyond the host time-out, or beyond the lease."""
        self.storm.pause(self.rng.uniform(0, self.rng.choice([0.5, 0.5, 2, 2, 5, 5, 12])))

    def freeze(self, processes):
        has_struck = signal_all(processes, signal.SIGSTOP)
        self.last_a_while()
        signal_all(processes, signal.SIGCONT)
        return has_struck

    def some_rank(self, hosts=HOSTS):
        """In a list, which is empty if there is none. The pid in a file may be another's by now."""
        files = sorted(path for path in (self.farm.dir / "gpus").iterdir() if path.stem in hosts)
        for path in self.rng.sample(files, len(files)):
            with contextlib.suppress(ValueError, psutil.Error):
                rank = psutil.Process(int(path.read_text()))
                if str(path) in [file.path for file in rank.open_files()]:
                    return [rank]
        return []

    def kill_rank(self):
        return signal_all(self.some_rank(), signal.SIGKILL)

    def fail_rank(self):
        return signal_all(self.some_rank(), signal.SIGUSR1)

    def freeze_rank(self):
        return self.freeze(self.some_rank())

    def kill_keeper(self):
        """Only where the agent lives on: were both killed, nobody would be left to clean up."""
        with contextlib.suppress(psutil.NoSuchProcess):
            for rank in self.some_rank(STEADY_HOSTS):
                keeper = rank.parent()
                if keeper and keeper.name() == "rank-keeper":
                    return signal_all([keeper], signal.SIGKILL)

    def freeze_agent(self):
        name = self.claim("daemon", HOSTS)
        return name and self.freeze([psutil.Process(self.farm.agents[name].pid)])

    def freeze_host(self):
        if name := self.claim("daemon", HOSTS):
            agent = psutil.Process(self.farm.agents[name].pid)
            return self.freeze([agent, *agent.children(recursive=True)])

    def end_daemon(self, name, signo, statuses):
        daemon = self.farm.daemons()[name]
        daemon.signal(signo)
        try:
            status = daemon.popen.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise Finding(f"{name} does not exit on {signo.name}") from None
        if status not in statuses:
            raise Finding(f"{name} ended with {status}: see {daemon.log}")
        self.storm.pause(self.rng.choice([0, self.rng.uniform(0, 4)]))

    def replace_agent(self, signo):
        if name := self.claim("daemon", MORTAL_HOSTS):
            # One that has only just been started has no handler yet.
            has_joined = "joined" in self.farm.agents[name].output()
            is_graceful = signo == signal.SIGTERM and has_joined
            self.end_daemon(name, signo, [0] if is_graceful else [0, -signo])
            self.farm.start_agent(name)
            return True

    def kill_agent(self):
        return self.replace_agent(signal.SIGKILL)

    def terminate_agent(self):
        return self.replace_agent(signal.SIGTERM)

    def cut_link(self):
        if name := self.claim("link", HOSTS):
            self.farm.links[name].cut(stay_closed=self.rng.random() < 0.5)
            self.last_a_while()
            self.farm.links[name].reopen()
            return True

    def stall_link(self):
        if name := self.claim("link", HOSTS):
            self.farm.links[name].flowing.clear()
            self.last_a_while()
            self.farm.links[name].flowing.set()
            return True

    def drain(self):
        if name := self.claim("drain", HOSTS):
            flags = self.rng.choice([[], ["--deadline", "300ms"], ["--when-idle"]])
            self.farm.insist("drain", name, *flags)
            self.last_a_while()
            self.farm.insist("undrain", name)
            return True

    def scale(self):
        if jobs := list(self.workload.short):
            least = self.rng.randint(1, 4)
            size = ["--min", least, "--max", least + self.rng.randint(0, 4)]
            return self.farm.muster("scale", self.rng.choice(jobs), *size).returncode == 0

    def freeze_coordinator(self):
        is_mine = self.claim("daemon", ["coordinator"])
        return is_mine and self.freeze([psutil.Process(self.farm.coordinator.pid)])

    def kill_coordinator(self):
        if self.claim("daemon", ["coordinator"]):
            self.end_daemon("coordinator", signal.SIGKILL, [-signal.SIGKILL])
            self.farm.start_coordinator()
            return True


WEIGHTS = {
    "kill_rank": 14,
    "fail_rank": 14,
    "freeze_rank": 8,
    "kill_keeper": 3,
    "freeze_agent": 6,
    "freeze_host": 4,
    "kill_agent": 8,
    "terminate_agent": 7,
    "cut_link": 10,
    "stall_link": 6,
    "drain": 8,
    "scale": 7,
    "freeze_coordinator": 1,
    "kill_coordinator": 4,
}
