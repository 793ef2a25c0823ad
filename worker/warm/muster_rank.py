"""Makes a fork of the server into what a process that had done the imports itself would be."""

from __future__ import annotations

import contextlib
import fcntl
import os
import random
import stat
import sys
import threading
from typing import NoReturn

from muster_imports import Imports, open_descriptors

LATE_ARGUMENT = "MUSTER_ARGUMENT_"  # As in keeper.h.


class ColdStart:
    """The command and its surroundings, as they were before any import."""

    def __init__(self) -> None:
        with open("/proc/self/cmdline", "rb") as file:
            self.argv = file.read().split(b"\0")[:-1]
        self.job_env, self.folder = dict(os.environ), os.getcwd()
        if self.job_env.pop("MUSTER_THREADS_ARE_GUESSED", None):
            del os.environ["MUSTER_THREADS_ARE_GUESSED"], self.job_env["OMP_NUM_THREADS"]

    def run(self, variables: dict[str, str], reason: str) -> NoReturn:
        os.write(2, f"[muster: this rank starts cold, because {reason}]\n".encode())
        os.chdir(self.folder)
        os.execve(sys.executable, self.argv, {**self.job_env, **variables})


def reopen_files() -> None:
    """Forks would share each file's position."""
    for fd, status in list(open_descriptors()):
        if stat.S_ISREG(status.st_mode):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                own = os.open(
                    f"/proc/self/fd/{fd}", fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_NOFOLLOW
                )
                stack.callback(os.close, own)
                os.lseek(own, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, fd, os.get_inheritable(fd))


def renew_randomness(imports: Imports) -> None:
    """A stream that an import seeded on purpose stays as it is."""
    if imports.random_state:
        random.setstate(imports.random_state)  # Python reseeds it at every fork.
    if numpy_random := sys.modules.get("numpy.random"):
        generator = numpy_random.mtrand._rand._bit_generator
        if generator._seed_seq is not None:  # numpy.random.seed() clears it.
            generator.state = type(generator)().state
    torch_generator = getattr(sys.modules.get("torch"), "default_generator", None)
    # PyTorch's own seeds have 53 bits or more, and people's have 32 or fewer.
    if torch_generator and torch_generator.initial_seed() >> 32:
        torch_generator.seed()
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)


def prepare(imports: Imports) -> None:
    """All that can be done before the process has its rank."""
    for copy, stream in imports.stream_copies.items():
        os.dup2(stream, copy, os.get_inheritable(copy))
    reopen_files()
    renew_randomness(imports)
    vars(threading.main_thread())["_native_id"] = os.getpid()  # Older Pythons keep the parent's.


def take_arguments(variables: dict[str, str], cold_start: ColdStart) -> None:
    for name in [name for name in variables if name.startswith(LATE_ARGUMENT)]:
        from_end, word = int(name.removeprefix(LATE_ARGUMENT)), variables.pop(name)
        sys.argv[-from_end], cold_start.argv[-from_end] = word, os.fsencode(word)


def become_rank(imports: Imports, variables: dict[str, str], cold_start: ColdStart) -> None:
    take_arguments(variables, cold_start)
    own = {**cold_start.job_env, **variables}
    for name, found in imports.variables.items():
        if own.get(name) != found:
            cold_start.run(variables, f"a preloaded module used {name} before it was known")
    os.environ.update(variables)
    for path, finder in list(sys.path_importer_cache.items()):
        if finder is None:  # The folder may exist by now.
            del sys.path_importer_cache[path]
    for stream, printed in imports.printed.items():
        with open(stream, "wb", closefd=False) as file:
            file.write(printed)
