"""A sharded job without PyTorch. Its state is one array of bytes, which is a function of the step,
cut evenly among the ranks. It trains up to the step in the file `until`, and waits there.

Files in its folder steer it: `torn` (rank 1 stops in the middle of that step's commit), `uncopied`
(commits from that step on get no copy), `poisoned` (the step after that one raises) and `disk`
(the step of the checkpoint there).
"""

import contextlib
import hashlib
import itertools
import os
import sys
import time
from pathlib import Path

from muster import _agent, _cache

SIZE = 3 << 20


def setting(name, otherwise=None):
    with contextlib.suppress(OSError, ValueError):
        return int(Path(name).read_text())
    return otherwise


def state_at(step):
    # The period is odd, so bytes from the wrong offset differ.
    pattern = hashlib.shake_128(b"%d" % step).digest(4099)
    return (pattern * (SIZE // len(pattern) + 1))[:SIZE]


def part(rank, size):
    return range(SIZE * rank // size, SIZE * (rank + 1) // size)


class Rank:
    def __init__(self):
        self.agent, self.cache = _agent.connect(), _cache.connect()
        self.generation = int(os.environ["MUSTER_GENERATION"])
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.own = part(self.rank, self.size)
        self.votes = itertools.count()
        Path(f"pid-{self.rank}").write_text(str(os.getpid()))

    def say(self, text):
        os.write(1, f"generation {self.generation} rank {self.rank} {text}\n".encode())

    def pause(self):
        if self.agent.poll():
            raise ConnectionAbortedError
        time.sleep(0.01)

    def least(self, value):
        """Over all ranks."""
        name = f"vote-{self.generation}-{next(self.votes)}"
        Path(f"{name}-{self.rank}").write_text(str(int(value)))
        while None in (votes := [setting(f"{name}-{rank}") for rank in range(self.size)]):
            self.pause()
        return min(votes)

    def read(self, commit):
        pieces = []
        for rank in range(commit.world_size):
            theirs = part(rank, commit.world_size)
            begin = max(theirs.start, self.own.start) - theirs.start
            end = min(theirs.stop, self.own.stop) - theirs.start
            if begin < end:
                with self.cache.open(commit.id, rank, [(begin, end - begin)]) as shard:
                    pieces.append(bytes(shard[begin:end]))
        return b"".join(pieces)

    def restore(self):
        """Returns the step, and the id of its commit."""
        offer, why = self.cache.find(), ""
        for commit in offer.commits[: self.least(len(offer.commits))]:
            try:
                data = self.read(commit)
            except ConnectionAbortedError:
                raise
            except OSError as error:
                data = None
                Path("why").write_text(error.strerror)
            if self.least(data is not None):
                assert data == state_at(commit.step)[self.own.start : self.own.stop], "WRONG BYTES"
                if self.rank == 0:
                    self.cache.resumed(commit.id, commit.step, why)
                self.say(f"restored step {commit.step}{' suspect' * commit.is_suspect}")
                return commit.step, commit.id
            why = Path("why").read_text()
        step = setting("disk", 0)
        if self.rank == 0 and self.generation > 0:
            with contextlib.suppress(OSError):
                self.cache.resumed(0, step or -1, why)
        self.say(f"begins at step {step}: {offer.reason}")
        return step, 0

    def commit(self, number, step, keep, copy):
        """Returns its id, or 0, and whether it has a copy."""
        try:
            shard = self.cache.begin(number, step, len(self.own), keep)
        except ConnectionAbortedError:
            raise
        except OSError as error:
            self.say(f"cannot commit: {error.strerror}")
            return 0, False
        shard.data[:] = state_at(step)[self.own.start : self.own.stop]
        while (step, self.rank, self.generation) == (setting("torn"), 1, 0):
            self.pause()
        self.cache.finish(shard, copy)
        self.say(f"finished step {step}")
        return shard.commit, self.cache.wait(shard.commit, None).is_safe

    def train(self):
        step, last = self.restore()
        safe = last
        for number in itertools.count(1):
            while setting("until", 0) <= step:
                if Path("end").exists():
                    return
                self.pause()
            assert step != setting("poisoned"), "the loss is NaN"
            step += 1
            copy = step < setting("uncopied", sys.maxsize)
            commit, is_safe = self.commit(number, step, [last, safe], copy)
            last = self.least(commit) or last
            is_safe = self.least(is_safe)
            safe = last if is_safe else safe
            self.say(f"committed step {step}{' safely' * is_safe}")


def main():
    if sys.argv[1] == "restart":
        Rank().train()
        return
    while _agent.connect().join():
        with contextlib.suppress(ConnectionAbortedError):
            Rank().train()
            return


if __name__ == "__main__":
    main()
