"""Lets the agent read this process's stacks; worker/stacks/reader.c is the other end.

A signal would cut short a sleep or a poll in C, so signals go only to a thread of our own. On the
first it takes the GIL, so that no stack changes while it is read. If some call keeps the GIL, no
stack can change either, and a second signal has the fault handler read them without it.

From Python 3.12 on, a fork warns if the process has several threads, so ours ends for each fork.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import faulthandler
import os
import sys
from time import sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ASK = 62
# It does nothing where the handler is gone, and no script takes it for a notice, as some do SIGURG.
FORCE = _signal.SIGWINCH
END_POLLS, POLL_SECONDS = 5000, 0.0001
MONITORING_TOOL = 4  # One that Python has set aside for no purpose.


class Server:
    def __init__(self, pipe: int, name: bytes) -> None:
        self.pipe, self.name = pipe, name
        self.ident = self.native_id = 0
        self.is_ending = False

    def start(self) -> None:
        # The thread inherits the mask, and must take none of the script's signals.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, [])
        try:  # Even this call may run a handler that raises.
            _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
            # The script must not meet the descriptor by which the thread names itself.
            naming = _thread.allocate_lock()
            naming.acquire()
            self.ident = _thread.start_new_thread(self.serve, (naming,))
            naming.acquire()
        except RuntimeError:
            pass  # The agent then says that this rank does not show its stack.
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def serve(self, naming: Any) -> None:
        self.native_id = _thread.get_native_id()
        try:
            # The agent finds the thread by its name, and by that the pipe.
            with open("/proc/thread-self/comm", "wb", buffering=0) as name:
                name.write(self.name)
            _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [FORCE])
        except OSError:
            pass  # As above.
        finally:
            naming.release()
        while _signal.sigwait([ASK]) and not self.is_ending:
            faulthandler.dump_traceback(self.pipe, all_threads=True)

    def end(self) -> None:
        """Python goes by the kernel's count of threads, which falls after a thread's last line."""
        self.is_ending = True
        _signal.pthread_kill(self.ident, ASK)
        for _ in range(END_POLLS):
            if self.native_id and not os.access(f"/proc/self/task/{self.native_id}", os.F_OK):
                return
            sleep(POLL_SECONDS)


class Forks:
    def __init__(self, server: Server, monitoring: Any) -> None:
        self.server, self.monitoring = server, monitoring
        self.main_thread = os.getpid(), _thread.get_ident()
        self.interruption: BaseException | None = None

    def is_on_main_thread(self) -> bool:
        return (os.getpid(), _thread.get_ident()) == self.main_thread

    def before(self) -> None:
        """With threads of the script's own, Python is right to warn."""
        is_serving = self.server.ident and not self.server.is_ending
        if is_serving and self.is_on_main_thread() and _thread._count() <= 1:
            try:
                self.server.end()
            except BaseException as error:  # A signal handler's, which Python would drop here.
                self.interruption = error

    def after(self) -> None:
        """Some Pythons count threads after this call, so it waits for the next instruction."""
        if not (self.server.is_ending and self.is_on_main_thread()):
            return
        monitoring = self.monitoring
        try:
            code = sys._getframe(1).f_code
            monitoring.use_tool_id(MONITORING_TOOL, "muster")
        except ValueError:  # No Python code has forked, or the script uses that id.
            self.resume()
            return
        monitoring.register_callback(MONITORING_TOOL, monitoring.events.INSTRUCTION, self.go_on)
        monitoring.set_local_events(MONITORING_TOOL, code, monitoring.events.INSTRUCTION)

    def go_on(self, code: Any, offset: int) -> None:
        self.monitoring.set_local_events(MONITORING_TOOL, code, 0)
        self.monitoring.register_callback(MONITORING_TOOL, self.monitoring.events.INSTRUCTION, None)
        self.monitoring.free_tool_id(MONITORING_TOOL)
        self.resume()

    def resume(self) -> None:
        if self.server.is_ending:
            self.server = Server(self.server.pipe, self.server.name)
            self.server.start()
        error, self.interruption = self.interruption, None
        if error:
            raise error


def install() -> None:
    try:
        unused, pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        os.close(unused)
        faulthandler.register(FORCE, pipe, all_threads=True)
    except (OSError, RuntimeError):
        return  # As above.
    server = Server(pipe, b"muster:%x" % os.fstat(pipe).st_ino)
    server.start()
    if monitoring := getattr(sys, "monitoring", None):  # It came with the warning.
        forks = Forks(server, monitoring)
        os.register_at_fork(before=forks.before, after_in_parent=forks.after)
