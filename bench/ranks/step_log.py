"""Notes each step in the file that marks.py reads."""

import os
import time


class StepLog:
    """A rank makes a new one each time that it joins a group."""

    def __init__(self, rank: int, world: int) -> None:
        self.who = f"{rank} {world} {os.getpid()} {os.urandom(8).hex()}"

    def note(self) -> None:
        now = time.time()
        with open("marks", "a") as marks:
            marks.write(f"{now} {self.who}\n")
