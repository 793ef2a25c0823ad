"""An early interpreter: follows the plan as it grows, and waits for a rank's Python to call."""

from __future__ import annotations

import gc
import marshal
import os

from muster_follow import Follower
from muster_handover import check_peer, receive, signal, socket
from muster_hazards import has_children
from muster_launch import await_plan, expected_variables, launch, read_guess, time
from muster_modules import is_installed
from muster_plan import apply_changes, changes_between
from muster_record import PathFinder
from muster_start import first_variables, without_hook
from muster_takeover import Takeover

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from muster_handover import Offer
    from muster_plan import Setup, Start, Step

select: Any = __import__("select")

# Once the rank has begun, its wrapper has this long to start Python.
WRAPPER_SECONDS = 600
OFFER_SECONDS = 5
CHILDREN_SECONDS = 2


def is_same_command(one: Start, other: Start) -> bool:
    return all(one[key] == other[key] for key in ("executable", "argv", "folder"))


def program_of(start: Start) -> bytes | None:
    return next((word for word in start["argv"][1:] if not word.startswith(b"-")), None)


class EarlyInterpreter:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.start = setup, await_plan(setup)["start"]
        for fd in setup.KEEPER_FD, setup.AGENT_FD, setup.LISTENER_FD:
            os.set_inheritable(fd, False)
        self.listener = socket.socket(fileno=setup.LISTENER_FD)
        self.given = without_hook(first_variables())
        self.takeover = Takeover(setup)
        self.follower = Follower(setup, self.start, self.remark, self.start_afresh)
        self.steps: list[Step] = []
        self.serial = b""
        self.rank_setup = ""  # MUSTER_WARM of the rank whose place it has taken.
        self.deadline: float | None = None

    def say(self, word: str, text: str) -> None:
        os.write(self.setup.AGENT_FD, f"{word} {text}".encode(errors="replace"))

    def remark(self, text: str) -> None:
        self.say("remark", text)

    def start_afresh(self) -> NoReturn:
        self.say("afresh", "")
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(0, signal.SIGTERM)
        deadline = time.monotonic() + CHILDREN_SECONDS
        while has_children():
            if time.monotonic() > deadline:
                raise ChildProcessError("an import has left a process that does not end")
            os.waitpid(-1, os.WNOHANG)
            time.sleep(0.01)
        launch(self.setup)

    def customize(self) -> None:
        """Ours has taken the place of the installation's sitecustomize."""
        for name in "sitecustomize", "usercustomize":
            spec = PathFinder.find_spec(name)
            if spec and (name == "usercustomize" or not is_installed(spec.origin or "")):
                self.say("unfit", f"{spec.origin} would have to run early")
                os._exit(0)
        self.follower.customize()

    def read_plan(self) -> None:
        """Starts afresh if what has been imported would not do for the rank that is expected."""
        serial, plan = read_guess(self.setup)[0], await_plan(self.setup)
        variables = dict(self.takeover.variables)
        expected = expected_variables(self.setup, plan["start"])
        apply_changes(changes_between(self.given, expected), variables)
        names, seen = [step["name"] for step in plan["steps"]], self.follower.seen
        if (
            not is_same_command(plan["start"], self.start)
            or names[: len(seen)] != seen[: len(names)]
            or self.takeover.variable_objection(self.follower, variables)
        ):
            self.start_afresh()
        self.serial, self.steps = serial, plan["steps"][len(seen) :]

    def hear_agent(self) -> None:
        word = os.read(self.setup.AGENT_FD, 64)
        if not word:
            os._exit(0)
        if word == b"begun":
            self.deadline = time.monotonic() + WRAPPER_SECONDS
        elif self.deadline is None:
            self.read_plan()

    def consider(self, connection: Any, received: list[int]) -> Offer | None:
        connection.settimeout(OFFER_SECONDS)
        check_peer(connection)
        data, received[:] = receive(connection)
        offer: Offer = marshal.loads(data)
        if not is_same_command(offer["start"], self.start):
            if program_of(offer["start"]) != program_of(self.start):
                return None  # Another Python of the wrapper's.
            self.say("cold", "its arguments or its folder are not those of the last generation")
            return None
        reason = self.takeover.objection(self.follower, offer, [*received, connection.fileno()])
        if reason:
            self.say("cold", reason)
        if reason or not self.takeover.ask_keeper(connection, offer["pid"]):
            connection.close()  # An exit would first free all its memory.
            os._exit(0)
        return offer

    def answer(self) -> bool:
        received: list[int] = []
        connection = socket.socket(fileno=self.listener._accept()[0])
        try:
            offer = self.consider(connection, received)
        except (OSError, EOFError, ValueError):
            offer = None
        connection.close()
        if not offer:
            for fd in received:
                os.close(fd)
            return False
        self.listener.close()
        self.say("taken", "")
        self.rank_setup = offer["setup"]
        self.takeover.become_rank(self.follower, offer, received)
        return True

    def wait_to_be_a_rank(self) -> None:
        self.customize()
        self.read_plan()
        poll = select.poll()
        for fd in self.setup.AGENT_FD, self.setup.LISTENER_FD:
            poll.register(fd, select.POLLIN)
        while True:
            if not self.steps:
                self.say("warm", self.serial.decode())
            left = (
                None if self.deadline is None else max(self.deadline - time.monotonic(), 0) * 1000
            )
            ready = dict(poll.poll(0 if self.steps else left))
            if self.setup.AGENT_FD in ready:
                self.hear_agent()
            elif self.setup.LISTENER_FD in ready:
                if self.answer():
                    return
            elif self.steps:
                self.follower.follow(self.steps.pop(0))
                self.takeover.free.clear()
                if not self.steps and self.deadline is None:
                    self.takeover.note_free_variables(self.follower)
                    gc.collect()  # Or the imports' objects could call for one in the first step.
            else:
                os._exit(0)
