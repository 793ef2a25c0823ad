"""Talk to muster from a rank, or run a function as a job. `muster.torch` recovers in place.

Outside muster, the heartbeat, the watch and the reports do nothing.
"""

from muster._launch import JobError, run
from muster._library import View
from muster._reports import report, report_dataset, set_result
from muster._watch import end_watch, heartbeat, pause_watch

__all__ = [
    "JobError",
    "View",
    "end_watch",
    "heartbeat",
    "pause_watch",
    "report",
    "report_dataset",
    "run",
    "set_result",
]
