"""Keeps a benchmark's traffic off every real network."""

import os
import sys
from pathlib import Path

ISOLATED = Path(__file__).resolve().parents[1] / "scripts/isolated"
OUTER_NAMESPACE = "BENCH_OUTER_NAMESPACE"
WITHOUT_NAMESPACE = "BENCH_WITHOUT_NAMESPACE"


def is_isolated() -> bool:
    return not os.environ.get(WITHOUT_NAMESPACE)


def isolate() -> None:
    """Starts this program again in a network namespace that has only loopback.

    PyTorch's server asks DNS about each connection, and must find no network to ask. Without a
    namespace, glibc is told to make no attempt.
    """
    if not is_isolated():
        os.environ["RES_OPTIONS"] = "attempts:0"
        return
    namespace = os.readlink("/proc/self/ns/net")
    if OUTER_NAMESPACE not in os.environ:
        os.environ[OUTER_NAMESPACE] = namespace
        os.execl(ISOLATED, ISOLATED, sys.executable, *sys.argv)
    if namespace == os.environ[OUTER_NAMESPACE]:
        sys.exit(
            "this benchmark needs a network namespace; run it where `unshare --net` and `ip` "
            f"work, or set {WITHOUT_NAMESPACE}=1 to let it listen on this machine's own interfaces"
        )
