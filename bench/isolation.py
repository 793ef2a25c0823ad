"""Keeps a benchmark's traffic off every real network."""

import os
import sys
from pathlib import Path

ISOLATED = Path(__file__).resolve().parents[1] / "scripts/isolated"
OUTER_NAMESPACE = "BENCH_OUTER_NAMESPACE"


def isolate() -> None:
    """Starts this program again in a network namespace that has only loopback.

    PyTorch's server asks DNS about each connection, and must find no network to ask.
    """
    namespace = os.readlink("/proc/self/ns/net")
    if OUTER_NAMESPACE not in os.environ:
        os.environ[OUTER_NAMESPACE] = namespace
        os.execl(ISOLATED, ISOLATED, sys.executable, *sys.argv)
    if namespace == os.environ[OUTER_NAMESPACE]:
        sys.exit("this benchmark needs a network namespace; run it where `unshare --net` works")
