"""Saves the last commit when SIGTERM comes, as at a cancel, a time limit or the end of a lease."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from muster._agent import warn

_CLOSE = 0


class Stop:
    """A thread does the saving, since the one that trains may be in a long step or a collective."""

    active: ClassVar[Stop | None] = None

    def __init__(self, save: Callable[[], None]) -> None:
        self._save = save
        self.is_asked = False
        """While the save is still to be done."""
        self._mask: Any = ()

    def _on_signal(self, signo: int, _frame: object) -> None:
        """For a script that has taken the wake-up descriptor for itself."""
        self._wake(signo)

    def _wake(self, word: int) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._writer, bytes([word]))

    def _listen(self) -> None:
        while (word := os.read(self._reader, 1))[0] != _CLOSE:
            if self._former_wakeup >= 0:
                with contextlib.suppress(OSError):
                    os.write(self._former_wakeup, word)
            if word[0] == signal.SIGTERM:
                self.is_asked = True
                try:
                    self._save()
                except Exception:
                    warn(f"the last commit could not be saved:\n{traceback.format_exc()}")
                    self.end()

    def end(self) -> None:
        """Does what the signal would have done, unless the script handles it itself."""
        self.is_asked = False
        if signal.getsignal(signal.SIGTERM) == self._on_signal:
            # Python lets only the main thread change a handler.
            ctypes.CDLL(None).signal(signal.SIGTERM, None)
            os.kill(os.getpid(), signal.SIGTERM)

    def _withdraw(self) -> None:
        Stop.active = None
        if signal.getsignal(signal.SIGTERM) == self._on_signal:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if (current := signal.set_wakeup_fd(self._former_wakeup)) != self._writer:
            signal.set_wakeup_fd(current)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            warn("nothing is saved at a cancel unless the elastic function is on the main thread")
            yield
            return
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        self._former_wakeup = signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._on_signal)
        Stop.active = self
        thread = threading.Thread(target=self._listen, name="muster-stop", daemon=True)
        thread.start()
        try:
            yield
        finally:
            if Stop.active:
                self._wake(_CLOSE)
                thread.join()
                self._withdraw()
                os.close(self._reader)
                os.close(self._writer)


# A child's signal would wake its parent's thread, so it is held back until the child has its own.
def _before_fork() -> None:
    if Stop.active:
        Stop.active._mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _after_fork(is_child: bool) -> None:
    if stop := Stop.active:
        if is_child:
            stop._withdraw()
        signal.pthread_sigmask(signal.SIG_SETMASK, stop._mask)


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _after_fork(is_child=False),
    after_in_child=lambda: _after_fork(is_child=True),
)
