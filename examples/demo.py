"""Trains ddp_train.py on three agents of this machine, adding one and killing one on the way.

Run it with `make demo`. All that it makes is in a temporary folder, which it removes.
"""

import re
import signal
import sys
import time
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent
sys.path.insert(0, str(EXAMPLES.parent / "bench"))

from cluster import MUSTER, Cluster, local_cluster, until  # noqa: E402

STEPS_BETWEEN_CHANGES = 30
# A machine that is short of memory holds no next ranks, and the demo then goes on without them.
IMPORT_PATIENCE = 60
IMPORTS_DONE = "the next ranks have done their imports"
# Not the tracebacks of ranks whose peer has been killed.
WORTH_SHOWING = re.compile(r"^(?:muster: |\[.*\] step ).*\n", re.MULTILINE)
JOB_FLAGS = "--min", 2, "--max", 3
TRAINING = (
    *(sys.executable, EXAMPLES / "ddp_train.py", "--checkpoint", "model.pt"),
    *("--steps", 100_000, "--step-time", 0.1),
)


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


class Training:
    """A `muster run` whose progress is passed on while the demo waits."""

    def __init__(self, cluster: Cluster) -> None:
        words = map(str, (*JOB_FLAGS, "--", *TRAINING))
        self.run = cluster.spawn("run", MUSTER, "run", *words)
        self.agents = cluster.agents
        self.shown = ""

    def show_news(self) -> None:
        news = "".join(WORTH_SHOWING.findall(self.run.output())).removeprefix(self.shown)
        print(news, end="", flush=True)
        self.shown += news

    def failure(self, what: str) -> RuntimeError:
        return RuntimeError(f"{what}. Its output ends:\n{self.run.output()[-3000:]}")

    def has_ended(self) -> bool:
        has_ended = self.run.popen.poll() is not None
        self.show_news()
        return has_ended

    def watch(self, world: int, count: int = STEPS_BETWEEN_CHANGES) -> None:
        """Returns when it has trained at that size for `count` steps."""
        start = len(self.shown)

        def has_trained() -> bool:
            has_ended = self.has_ended()
            steps = re.findall(rf"step (\d+) world {world} ", self.shown[start:])
            if steps and int(steps[-1]) - int(steps[0]) >= count:
                return True
            if has_ended:
                raise self.failure(f"the job ended before it had trained on {world} hosts")
            return False

        until(has_trained, f"training on {world} hosts")

    def watch_until_warm(self, world: int) -> None:
        """A real job meets its faults long after its next ranks have done their imports."""
        said = {agent: agent.output().count(IMPORTS_DONE) for agent in self.agents.values()}
        deadline = time.monotonic() + IMPORT_PATIENCE
        say("Waiting while each agent imports PyTorch in a spare process, for a quick restart.")
        while any(agent.output().count(IMPORTS_DONE) == count for agent, count in said.items()):
            if time.monotonic() > deadline:
                say("They are not ready, as on a busy machine, so the next restart will be slow.")
                return
            self.watch(world, count=0)

    def losses(self) -> tuple[float, float]:
        """Returns the first and the last."""
        losses = [float(loss) for loss in re.findall(r" loss (\S+)", self.shown)]
        if not losses[-1] < losses[0]:
            raise self.failure("the job's loss did not fall")
        return losses[0], losses[-1]


def demonstrate(cluster: Cluster) -> None:
    cluster.env |= {"OMP_NUM_THREADS": "1", "TMPDIR": str(cluster.dir)}
    say("Starting agents a and b, and an ordinary PyTorch DDP script on 2 to 3 ranks.")
    cluster.add_agent("a")
    cluster.add_agent("b")
    training, began = Training(cluster), time.monotonic()
    training.watch(world=2, count=0)
    first_start = time.monotonic() - began
    training.watch_until_warm(world=2)

    say("Adding agent c. Once c has done its imports, the job restarts on three hosts.")
    cluster.add_agent("c")
    training.watch(world=3, count=0)
    training.watch_until_warm(world=3)

    say("Killing agent a, which has rank 0, with SIGKILL. The job goes on without it.")
    cluster.agents["a"].kill()
    training.watch(world=2)

    first, last = training.losses()
    say(f"The loss has fallen from {first:.2f} to {last:.2f}. 'muster status 1' says:")
    print(cluster.muster("status", "1"), end="")
    job = cluster.job("1")
    cluster.muster("cancel", "1")
    say(
        f"The fault, as muster recorded it: {job['last_failure']['summary']}. From then to the "
        f"next step took {job['last_reset_seconds']:.2f} s; the first start took about "
        f"{first_start:.0f} s. The demo has now cancelled the job."
    )


def main() -> None:
    for signo in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(signo, signal.default_int_handler)
    try:
        with local_cluster() as cluster:
            demonstrate(cluster)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (RuntimeError, OSError) as error:
        sys.exit(f"the demo failed: {error}")


if __name__ == "__main__":
    main()
