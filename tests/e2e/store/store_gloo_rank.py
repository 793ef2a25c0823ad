"""One rank of a Gloo job. Prints a sum over all ranks, and one over the first and the last."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, ends = dist.get_rank(), [0, dist.get_world_size() - 1]
of_all, of_ends = torch.tensor(rank + 1), torch.tensor(rank + 1)
dist.all_reduce(of_all)
group = dist.new_group(ends)
if rank in ends:
    dist.all_reduce(of_ends, group=group)
dist.barrier()
print(of_all.item(), of_ends.item())
dist.destroy_process_group()
