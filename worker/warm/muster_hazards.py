"""Finds what imports may have left behind that a fork would lose, or ranks could not share."""

from __future__ import annotations

import ctypes
import os
import socket
import stat
import sys
import threading
import time
import warnings

from muster_imports import open_descriptors

THREAD_EXIT_SECONDS = 1


def cuda_driver_is_initialised() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def has_network_socket() -> bool:
    for fd, status in open_descriptors():
        if fd > 2 and stat.S_ISSOCK(status.st_mode):
            found = socket.socket(fileno=fd)
            family = found.family
            found.detach()
            if family in (socket.AF_INET, socket.AF_INET6):
                return True
    return False


def torch_minds_a_fork() -> bool:
    """The trial also makes thread pools that know about forks, such as OpenBLAS's, wind up."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pid = os.fork()
    if pid == 0:
        os._exit(getattr(sys.modules.get("torch.cuda"), "_is_in_bad_fork", bool)())
    try:
        return os.waitpid(pid, 0)[1] != 0
    except ChildProcessError:  # An import has chosen to ignore SIGCHLD.
        return False


def lasting_thread() -> str | None:
    deadline = time.monotonic() + THREAD_EXIT_SECONDS
    while others := set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        if time.monotonic() > deadline:
            names = {str(thread.native_id): thread.name for thread in threading.enumerate()}
            task = min(others)
            with open(f"/proc/self/task/{task}/comm") as comm:
                return names.get(task) or comm.read().strip()
        time.sleep(0.005)
    return None


def hazard() -> str | None:
    """Completes "the imports ..."."""
    if cuda_driver_is_initialised() or torch_minds_a_fork():
        return "initialised CUDA"
    if thread := lasting_thread():
        return f"started a thread ({thread})"
    if has_children():
        return "left a process running"
    if has_network_socket():
        return "left a network socket open"
    return None
