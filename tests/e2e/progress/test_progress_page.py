"""The hooks' end of the page that the agent reads."""

import mmap
import os
import runpy
import threading
from pathlib import Path
from types import SimpleNamespace

SOURCE = Path(__file__).parents[3] / "worker/progress/python/muster_page.py"
hooks = SimpleNamespace(**runpy.run_path(str(SOURCE)))


def test_a_python_that_runs_alongside_does_not_end_the_trainers_watch():
    trainer, other = hooks.Page(), hooks.Page()
    other.pid += 1
    with open(os.memfd_create("muster-steps"), "r+b") as file:
        file.truncate(hooks.BYTES)
        for page in trainer, other:
            page.share(f"/proc/self/fd/{file.fileno()}", mmap)

    other.end()
    trainer.add_step(None)
    other.end()
    assert (trainer.words[hooks.PID], trainer.words[hooks.HAS_ENDED]) == (os.getpid(), 0)
    trainer.end()
    assert trainer.words[hooks.HAS_ENDED]


def test_a_gpus_backward_thread_begins_a_wait_for_the_thread_that_trains():
    page, begun = hooks.Page(), []

    def run():
        begun.extend(page.begin(hooks.WAITING_SINCE, thread) for thread in (0, page.thread))

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    assert begun == [False, True]
