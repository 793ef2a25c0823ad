#!/bin/sh
# Lends an allocation to a muster pool, with an agent on each of its nodes. Submit it any number
# of times, with sbatch's flags before the file and those of `muster agent` after it:
#
#   sbatch --nodes 2 --gpus-per-node 8 --cpus-per-task 64 --time 4:00:00 \
#       agents.sbatch --coordinator login1
#
# Slurm signals every process of a step, ranks included, so the warning of the time limit is URG,
# which only the agent heeds. Keep it further ahead than any job's --grace.
#SBATCH --job-name=muster
#SBATCH --ntasks-per-node=1
#SBATCH --signal=URG@120
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append

# The job's number keeps two allocations on one node apart. To discovery it looks like a domain.
# --slots caps the GPUs too, and an allocation may have fewer CPUs than those.
# shellcheck disable=SC2016
agent='cpus=$SLURM_CPUS_ON_NODE gpus=${SLURM_GPUS_ON_NODE:-0}
exec muster agent --name "$SLURMD_NODENAME.$SLURM_JOB_ID" --drain-signal URG \
    --slots "${MUSTER_SLOTS:-$((cpus > gpus ? cpus : gpus))}" \
    --state-dir "$(mktemp -dt muster.XXXXXX)" "$@"'

# Without --cpus-per-task, the agent gets all that the allocation has on its node.
srun ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} --cpu-bind=none --mpi=none \
    --no-kill --kill-on-bad-exit=0 --wait=0 sh -c "$agent" sh "$@"
