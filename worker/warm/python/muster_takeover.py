"""An early interpreter compares itself with the rank's Python, and takes its place if it may."""

from __future__ import annotations

import os
import sys

from muster_handover import pack, send, unpack
from muster_native import PLACE, NativeCode, looks_new_each_time
from muster_plan import CPUS, GUESS, LATE, Setup, apply_changes, changes_between, parse_variables
from muster_record import Recorder, variables_now
from muster_replay import Replay, differing_variable
from muster_start import kernel_says, open_descriptors, overwrite_own, traits, write_own

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from muster_follow import Follower
    from muster_handover import Offer
    from muster_plan import Variables

fcntl: Any = __import__("fcntl")

# As in keeper.h.
KEEPER_TAKE, KEEPER_ADOPTED, KEEPER_PROXIED = 1, 2, 3
# As they load, libraries read the one in C, and start threads on the CPUs of the other.
NATIVE_VARIABLES = {b"OMP_NUM_THREADS", CPUS}
HIGH_FD = 256
NAME = b"rank-early"


def move_up(fd: int) -> int:
    moved: int = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, HIGH_FD)
    os.close(fd)
    return moved


class Takeover:
    """Is made before the first import, and so knows how this Python was started."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.traits = setup, traits()
        self.variables, self.path, self.argv = variables_now(), sys.path[:], sys.argv[:]
        self.native = NativeCode()
        self.free: set[bytes] = set()
        self.guessed = set(setup.variables(GUESS))
        # Out of the memory that /proc/self/environ shows, which is going to be overwritten.
        for name, value in self.variables.items():
            if name:
                os.putenv(name, value)
        write_own("oom_score_adj", b"1000")
        # Whoever looks for the job's command in ps means its ranks.
        write_own("comm", NAME)
        overwrite_own("cmdline", NAME)

    def note_free_variables(self, follower: Follower) -> None:
        changes = follower.checked_changes
        names = {name for name, value in changes.items() if looks_new_each_time(value)}
        self.free = self.native.unaware_of(names - {b"PWD", b"OLDPWD", b"_"})

    def variable_objection(self, follower: Follower, variables: Variables) -> str | None:
        changed = changes_between(self.variables, variables).keys()
        for done in follower.done:
            for name in sorted(done.read & changed):
                if done.variables.get(name) == self.variables.get(name):
                    return f"{done.step['name']} read {os.fsdecode(name)}, which has changed since"
        if PLACE & changed and (path := self.native.reader_of_place()):
            return f"{os.fsdecode(path)} may have read its rank or size, which has changed since"
        other = differing_variable(self.variables, variables, self.rank_variables())
        return other and f"{other} is not what it was when its modules were imported"

    def rank_variables(self) -> set[bytes]:
        """These may differ, as long as no import has read them."""
        names = self.guessed.union(self.setup.variables(GUESS), self.setup.variables(LATE))
        return (names | self.free) - NATIVE_VARIABLES - {b"PYTHONPATH"}

    def objection(self, follower: Follower, offer: Offer, passing: list[int]) -> str | None:
        """Completes "this rank starts cold, because ...".

        `passing` are the descriptors that came with the offer, and then its connection.
        """
        for name, value in self.traits.items():
            if offer["traits"][name] != value:
                return f"its Python has been started with another {name}"
        if reason := self.variable_objection(follower, offer["variables"]):
            return reason
        if path := follower.header.edited_file() or follower.guard.stale_file():
            return f"{path} has changed"
        ours = {*passing, self.setup.KEEPER_FD, self.setup.AGENT_FD, self.setup.LISTENER_FD}
        taken = (open_descriptors().keys() - ours - {0, 1, 2}) & {*offer["descriptors"]}
        if taken or len(passing) - 1 != len(offer["descriptors"]):
            return "it has been given a descriptor whose number an import has taken"
        write_own("oom_score_adj", offer["kernel"]["oom_score_adj"])
        if kernel_says("oom_score_adj") != offer["kernel"]["oom_score_adj"]:
            return "its Python has been started with another oom_score_adj"
        return None

    def ask_keeper(self, connection: Any, pid: int) -> bool:
        connection.send(b"r")
        if not connection.recv(1):
            return False
        os.write(self.setup.KEEPER_FD, pack(KEEPER_TAKE, pid))
        answer = unpack(os.read(self.setup.KEEPER_FD, 8))[0]
        if answer == KEEPER_PROXIED:
            send(connection, pack(os.getpid()), [self.setup.KEEPER_FD])
        return answer in (KEEPER_ADOPTED, KEEPER_PROXIED)

    def take_descriptors(self, follower: Follower, wanted: list[int], received: list[int]) -> None:
        copies = follower.capture.copies()
        received = [move_up(fd) for fd in received]
        os.close(self.setup.KEEPER_FD)
        self.agent_fd = move_up(self.setup.AGENT_FD)
        for place, fd in enumerate(received):
            os.dup2(fd, wanted[place])
            os.close(fd)
        for copy, fd in copies.items():
            os.dup2(fd, copy, os.get_inheritable(copy))

    def take_variables(self, offer: Offer) -> None:
        apply_changes(changes_between(variables_now(), offer["variables"]), os.environb)
        in_order = vars(os.environ)["_data"]
        for name in offer["variables"]:
            in_order[name] = in_order.pop(name)
        overwrite_own("environ", offer["kernel"]["environ"])

    def become_rank(self, follower: Follower, offer: Offer, received: list[int]) -> None:
        self.offer = offer
        late_output = follower.capture.take()  # Of threads that the imports have started.
        self.take_descriptors(follower, offer["descriptors"], received)
        self.take_variables(offer)
        write_own("comm", offer["kernel"]["comm"].rstrip(b"\n"))
        overwrite_own("cmdline", b"\0".join(offer["start"]["argv"]))
        os.chdir(offer["start"]["folder"])
        sys.path[:], sys.argv[:] = self.path, self.argv
        for path, finder in list(sys.path_importer_cache.items()):
            if finder is None:  # The folder may exist by now.
                del sys.path_importer_cache[path]
        follower.guard.retire()
        if follower.done:
            follower.done[-1].output += late_output
        recorder = Recorder(Setup(offer["setup"]), offer["start"])
        recorder.steps = [done.step for done in follower.done]
        recorder.install()
        own = self.rank_variables()
        Replay(
            [follower.customized, *follower.done],
            own,
            recorder,
            self.start_cold,
            lambda: os.close(self.agent_fd),
        )

    def start_cold(self, reason: str) -> NoReturn:
        """Only plain statements have run so far."""
        os.write(self.agent_fd, f"cold {reason}".encode(errors="replace"))
        for fd in open_descriptors().keys() - {*self.offer["descriptors"]}:
            os.set_inheritable(fd, False)
        start = self.offer["start"]
        os.chdir(start["folder"])
        os.execve(sys.executable, start["argv"], parse_variables(self.offer["kernel"]["environ"]))
