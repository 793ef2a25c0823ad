"""The jobs of the soak: two that last throughout, and a stream of short ones."""

import collections
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from farm import STEADY, Finding, eventually
from pool import PATIENCE, Job
from puppets import BUILD

RANK = Path(__file__).with_name("rank.sh")
ALLREDUCE = BUILD / "examples/allreduce/gloo_allreduce"
PROGRAMS = {
    "cold": [RANK],
    "in-place": ["--hang-timeout", "3s", RANK, ALLREDUCE, 0, 200],
}
# No number of faults may end a job, so one that fails is a finding.
TOUGH = "--max-failures 1000000 --elastic-timeout never --grace 1s --cooldown 1s:2s --settle 200ms"
TOUGH += " --backoff 0"
JOBS_KEPT = 1000


def random_size(rng):
    least = rng.choice([1, 2, 2, 3, 4])
    return ["--min", least, "--max", least + rng.choice([0, 1, 2, 4])]


class Workload:
    def __init__(self, farm):
        self.farm = farm
        self.lasting = {}
        self.short = {}
        self.removes_ended_jobs = False
        self.outcomes = collections.Counter()
        self.lock = threading.Lock()

    def submit(self, folder, kind, flags):
        """Returns None if the coordinator was away."""
        folder.mkdir()
        words = [*TOUGH.split(), "--gpu-visibility", "rank", *flags, *PROGRAMS[kind]]
        result = self.farm.muster("submit", "--chdir", folder, *words)
        if result.returncode == 2:
            raise Finding(result.stderr)
        if result.returncode:
            (folder / "stop").touch()  # It may have been taken all the same.
            return None
        return Job(self.farm, result.stdout.strip())

    def fill_history(self, rng):
        """Half take steps, whose times the coordinator keeps until it is restarted."""
        programs = ["true"], [ALLREDUCE, 3, 0]
        jobs = [[*random_size(rng), "--", *rng.choice(programs)] for _ in range(JOBS_KEPT)]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda words: self.farm.do("run", *words), jobs))
        ended = sum(bool(job["ended_at"]) for job in self.farm.status()["jobs"])
        if ended != JOBS_KEPT:
            raise Finding(f"the coordinator keeps {ended} ended jobs")

    def start_lasting_jobs(self):
        for kind in STEADY:
            flags = f"--min 2 --max 3 --cpus-per-rank 3 --gpus-per-rank 0 --require lasting={kind}"
            self.lasting[kind] = self.submit(self.farm.dir / kind, kind, flags.split())

    def finish_lasting_jobs(self):
        for kind in list(self.lasting):
            (self.farm.dir / kind / "stop").touch()
            self.await_end(self.lasting.pop(kind), "succeeded", PATIENCE)

    def keep_submitting(self, rng, storm):
        while not storm.has_passed():
            self.run_short_job(rng, storm)

    def run_short_job(self, rng, storm):
        folder = self.farm.dir / f"job-{rng.getrandbits(64):x}"
        flags = [*random_size(rng), "--priority", rng.choice([0, 0, 1])]
        flags += rng.choice([[], ["--preemptible"]])
        job = self.submit(folder, rng.choice(list(PROGRAMS)), flags)
        if not job:
            storm.pause(0.5)
            return
        self.short[job.id] = job
        storm.pause(rng.expovariate(1 / 10))
        del self.short[job.id]
        if rng.random() < 0.3:
            self.insist_on("cancel", job, "cancelled")
            self.await_end(job, "cancelled", storm.seconds + PATIENCE)
        else:
            (folder / "stop").touch()
            self.await_end(job, "succeeded", storm.seconds + PATIENCE)
        if self.removes_ended_jobs:
            self.insist_on("rm", job, "no job")

    def insist_on(self, command, job, says_if_done):
        """An attempt whose answer was lost may have been carried out."""

        def attempt():
            result = self.farm.muster(command, job.id)
            if result.returncode and says_if_done not in result.stderr:
                raise Finding(f"muster {command} {job.id}: {result.stderr}")

        eventually(attempt)

    def await_end(self, job, expected, patience):
        def attempt():
            result = self.farm.muster("wait", job.id, "--json", timeout=patience)
            if not result.stdout:
                raise Finding(f"job {job.id} cannot be waited for: {result.stderr}")
            return json.loads(result.stdout)

        try:
            status = eventually(attempt)
        except subprocess.TimeoutExpired:
            status = job.status()
            raise Finding(f"job {job.id} is stuck, {status['state']}: {status['detail']}") from None
        if status["state"] != expected:
            raise Finding(f"job {job.id} has {status['state']}: {status['detail']}")
        with self.lock:
            self.outcomes[status["state"]] += 1
            self.outcomes["resets"] += status["generation"]
