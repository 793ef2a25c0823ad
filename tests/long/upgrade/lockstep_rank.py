"""Counts steps with its peers, in place, until there is a file named `stop`.

It calls the libmuster at the path that it is given, and so needs no particular Python package.
"""

import ctypes
import errno
import itertools
import os
import sys
import time
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_void_p

LEAVE, STOP = 1, 1000
FOR_EVER = c_int64(-1)


class View(ctypes.Structure):
    _fields_ = ("generation", c_int), ("rank", c_int), ("world_size", c_int)


class GenerationOverError(Exception):
    pass


path = os.path.realpath(sys.argv[1])
library, handle = ctypes.CDLL(path), c_void_p()
library.muster_last_error.restype = c_char_p
line_numbers = itertools.count()
step = 0


def call(name: str, *arguments: object) -> None:
    if getattr(library, f"muster_{name}")(handle, *arguments) < 0:
        raise GenerationOverError(library.muster_last_error())


def add(key: str, amount: int) -> int:
    total = c_int64()
    call("store_add", key.encode(), c_int64(amount), byref(total))
    return total.value


def run_generation(view: View) -> None:
    global step  # noqa: PLW0603
    add(f"step/{view.rank}", step)
    call("barrier", FOR_EVER)
    step = max(add(f"step/{rank}", 0) for rank in range(view.world_size))
    print(f"generation {view.generation} goes on from step {step} with {path}", flush=True)
    while True:
        is_asked = library.muster_poll(handle) != 0
        add(f"votes/{step}", STOP * os.path.exists("stop") + LEAVE * is_asked)
        call("barrier", FOR_EVER)
        votes = add(f"votes/{step}", 0)
        step += 1
        library.muster_heartbeat(handle, c_int64(step))
        print(f"process {os.getpid()} line {next(line_numbers)} step {step}", flush=True)
        if votes:
            # Nobody leaves while a peer has yet to read the votes.
            call("barrier", FOR_EVER)
            if votes >= STOP:
                call("set_result", str(step).encode())
                sys.exit(0)
            return
        time.sleep(0.1)


assert library.muster_open(byref(handle)) == 0, library.muster_last_error()
joined = POINTER(View)()
while (result := library.muster_join(handle, byref(joined))) == 0:
    try:
        run_generation(joined.contents)
    except GenerationOverError as error:
        library.muster_fail(handle, error.args[0], True)
assert result == -errno.ECANCELED, library.muster_last_error()
