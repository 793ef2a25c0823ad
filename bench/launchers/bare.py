"""Ranks with nothing to supervise them. Their store is listening already, so none retries."""

import os
import signal
import time

from cluster import MUSTER, Process, Word
from programs import RANKS

from launchers.base import Launcher, Size


class Bare(Launcher):
    replaces_ranks = False
    ranks: list[Process]

    def start(self, size: Size) -> None:
        store = self.cluster.spawn("store", MUSTER, "store", "--listen", "127.0.0.1:0")
        self.cluster.env["MASTER_PORT"] = store.says(r"listening on \S+:(\d+)\n")[1]
        self.ranks = []
        for rank in range(size.hosts):
            self.cluster.env |= self.variables(rank, size.hosts)
            self.equip(rank)
            self.ranks.append(self.cluster.spawn("rank", *self.command(rank)))

    def variables(self, rank: int, world: int) -> dict[str, str]:
        return {
            "RANK": str(rank),
            "WORLD_SIZE": str(world),
            "GROUP_RANK": str(rank),
            "LOCAL_RANK": "0",
            "LOCAL_WORLD_SIZE": "1",
            "MASTER_ADDR": "127.0.0.1",
            "TORCHELASTIC_RUN_ID": "bare",
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            "TORCHELASTIC_RESTART_COUNT": "0",
        }

    def command(self, rank: int) -> list[Word]:
        return list(self.program.argv)

    def has_failed(self) -> bool:
        return any(rank.popen.poll() not in (None, -signal.SIGKILL) for rank in self.ranks)


class Held(Bare):
    """Each start is of fresh interpreters, which import all that the earlier ones did, and wait."""

    def command(self, rank: int) -> list[Word]:
        listing = self.cluster.dir / f"modules-{rank}"
        listing.touch()
        python, *script = self.program.argv
        return [python, RANKS / "hold.py", listing, *script]

    def release(self) -> float:
        """Waits until all are held, and returns the time at which they were let go."""

        def are_held() -> bool:
            flags = os.WSTOPPED | os.WNOHANG | os.WNOWAIT | os.WEXITED
            states = [os.waitid(os.P_PID, rank.pid, flags) for rank in self.ranks]
            return all(state and state.si_code == os.CLD_STOPPED for state in states)

        self.wait_for(are_held, "the end of the imports")
        released = time.time()
        for rank in self.ranks:
            rank.popen.send_signal(signal.SIGCONT)
        return released

    def end(self) -> None:
        for rank in self.ranks:
            rank.popen.send_signal(signal.SIGUSR1)
        listings = [self.cluster.dir / f"modules-{rank}" for rank in range(len(self.ranks))]
        self.wait_for(lambda: all(path.exists() for path in listings), "the lists of imports")
        for rank in self.ranks:
            rank.kill()
