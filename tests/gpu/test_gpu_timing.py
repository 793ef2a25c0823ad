"""`muster doctor --time-gpus`, which a rehearsal runs on Gloo."""

import re
import sys

from gpu_pool import IS_REHEARSAL


def test_it_times_a_matrix_product_and_an_all_reduce(pool):
    pool.add("ab")
    report = pool.muster("doctor", "--time-gpus", sys.executable).stdout

    # Hosts that share a GPU slow each other down.
    assert re.search(r"^(ok|warning) +products .* [\d.]+ TFLOP/s", report, re.MULTILINE), report
    backend = "gloo" if IS_REHEARSAL else "nccl"
    found = re.search(rf"^ok +all-reduce +([\d.]+) GB/s among 2 ranks on {backend}", report, re.M)
    assert found and float(found[1]) > 0, report
