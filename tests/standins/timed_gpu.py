"""CUDA's streams, events and graphs, as far as their timing goes, and their rules for a capture.

Nothing is computed. A stream only knows when it will have done all that it has been given. It has
no means to synchronise, so whoever tries that fails.
"""

import contextlib
import threading
from types import SimpleNamespace

DEVICE = "cuda:1"


def make_cuda(clock):
    """What stands for torch.cuda. `clock` gives seconds. `broken_rules` is to stay empty."""
    cuda = SimpleNamespace(broken_rules=[], events_made=0, records=0, error=None)
    cuda.has_begun, cuda.capturing = True, None
    local = threading.local()

    def require(condition, rule):
        if not (condition and cuda.has_begun):
            cuda.broken_rules.append(rule if cuda.has_begun else "CUDA was initialised")
        if cuda.error:
            raise cuda.error

    class Stream:
        done_at = 0

        def run(self, seconds):
            self.run_until(max(self.done_at, clock()) + seconds)

        def run_until(self, moment):
            self.done_at = max(self.done_at, moment)

        def wait_event(self, event):
            self.run_until(event.moment)

    class Event:
        def __init__(self, enable_timing):
            require(enable_timing, "an event cannot be timed")
            cuda.events_made += 1

        def record(self, stream):
            require(stream is not cuda.capturing, "an event became part of a graph")
            cuda.records += 1
            self.moment = max(stream.done_at, clock())

        def query(self):
            require(not cuda.capturing, "an event was queried during a capture")
            require(getattr(local, "device", None) == DEVICE, "another GPU got a context")
            return self.moment <= clock()

        def elapsed_time(self, end):
            require(self.query() and end.query(), "an event was read too early")
            return 1000 * (end.moment - self.moment)

    class CUDAGraph:
        def capture_begin(self):
            cuda.capturing = get_stream()

        def capture_end(self):
            cuda.capturing = None

    @contextlib.contextmanager
    def using(name, value):
        before = getattr(local, name, None)
        setattr(local, name, value)
        try:
            yield
        finally:
            setattr(local, name, before)

    def get_stream():
        return getattr(local, "stream", None) or cuda.main

    def current_stream(device=None):
        require(device == DEVICE, "another GPU got a context")
        return get_stream()

    vars(cuda).update(
        Stream=Stream,
        Event=Event,
        CUDAGraph=CUDAGraph,
        main=Stream(),
        current_stream=current_stream,
        stream=lambda stream: using("stream", stream),
        device=lambda device: using("device", device),
        is_initialized=lambda: cuda.has_begun,
        is_current_stream_capturing=lambda: cuda.capturing is get_stream(),
    )
    return cuda
