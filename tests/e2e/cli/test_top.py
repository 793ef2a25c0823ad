"""muster top."""

import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import sys
import termios

from pool import MUSTER, until

BEATS = """
import itertools, time, muster
for step in itertools.count(100):
    muster.heartbeat(step)
    time.sleep(0.02)
"""


def test_into_a_pipe_it_prints_each_rank_once(pool):
    pool.agent("a", slots=3)
    assert pool.do("top") == "No job is running.\n"
    beating = pool.submit("--min 2 --name beats", [sys.executable, "-c", BEATS])
    pool.submit("--min 1").running()
    row = r"a +\d{3,} +[\d.]+ +- +\d+% +[\d.]+MiB +- +running\n"
    pattern = (
        rf"Job 1 beats: running, step \d+, [\d.]+ steps/s, goodput .*\nRANK .*\n0 +{row}1 +{row}"
    )
    until(lambda: re.fullmatch(pattern, pool.do("top", beating.id)), lambda: pool.do("top"))
    assert re.search(r"\nJob 2: running\nRANK .*\n0 +a +- +- +- ", pool.do("top"))
    assert pool.muster("top", "nobody").returncode == 1


def test_on_a_terminal_it_fits_the_screen_and_leaves_it_as_it_was(pool):
    pool.agent("a", slots=6)
    job = pool.submit("--min 6")
    job.running()
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 8, 80, 0, 0))
    shown = b""

    def read_until(text):
        nonlocal shown
        while text not in shown:
            shown += os.read(screen, 4096)

    argv = [MUSTER, "top", job.id, "--interval", "20ms"]
    with subprocess.Popen(argv, env=pool.env, stdout=terminal) as top:
        try:
            read_until(b"--once has the other 3.")
            pool.do("cancel", job.id)
            read_until(b"Job 1: cancelled")
        finally:
            top.send_signal(signal.SIGINT)
        read_until(b"\033[?1049l")
    os.close(screen)
    os.close(terminal)
    assert top.returncode == 0
    assert max(each.count(b"\n") for each in shown.split(b"\033[H")) < 8
