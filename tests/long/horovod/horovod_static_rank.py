"""A Horovod script that is not elastic, and builds one mesh twice."""

import os

import horovod.torch as hvd
import torch

os.environ["HOROVOD_DYNAMIC_PROCESS_SETS"] = "1"
hvd.init()
print(
    hvd.rank(), hvd.size(), hvd.local_rank(), hvd.local_size(), hvd.cross_rank(), hvd.cross_size()
)
print("sum", hvd.allreduce(torch.tensor(hvd.rank() + 1), op=hvd.Sum).item())
for _ in range(2):
    pair = hvd.add_process_set([0, 1])
    if pair.included():
        print("pair", hvd.allreduce(torch.tensor(5), op=hvd.Sum, process_set=pair).item())
    hvd.remove_process_set(pair)
