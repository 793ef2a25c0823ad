"""What JAX, DeepSpeed and accelerate are given. tests/long/frameworks has the real ones."""

import os
import sys
from pathlib import Path

import pytest
from pool import ROOT, until
from warm_support import write_files

MEETS = f"""
import os, socket, sys
sys.path.insert(0, {str(ROOT / "worker/frameworks/python")!r})
sys.dont_write_bytecode = True
from muster_jax_address import meet

held = []
for turn in "12":
    address, reservation = meet(0, 100)
    if reservation:
        held.append(socket.create_server(reservation.getsockname()))
        for _ in "12":
            held[-1].accept()
    print("met", turn, address, os.environ["MASTER_PORT"])
"""


def test_ranks_agree_on_a_new_port_for_each_of_jax_s_coordinators(pool):
    pool.agent("a", slots=2)
    pool.agent("b")
    job = pool.submit("--min 3 --max-failures 0", [sys.executable, "-c", MEETS])
    assert job.wait() == 0, job.logs()
    lines = [line.split("met ")[1].split() for line in job.logs().splitlines() if "met " in line]
    assert len(lines) == 6
    assert len({(turn, address) for turn, address, _ in lines}) == 2
    assert len({address for _, address, _ in lines} - {f"127.0.0.1:{lines[0][2]}"}) == 2


def test_a_module_of_the_user_s_may_be_named_jax(pool):
    write_files(pool.dir, {"jax.py": "print('mine')"})
    assert "mine" in pool.do("run", "--min=1", "--", sys.executable, "-c", "import jax")


def test_the_user_s_own_values_of_deepspeed_s_variables_are_kept(pool):
    shows = "sh", "-c", "echo $LOCAL_SIZE/$CROSS_SIZE"
    assert "large/1" in pool.do("run", "--min=1", "--env=LOCAL_SIZE=large", "--", *shows)


def test_deepspeed_s_shared_memory_goes_with_its_generation(pool):
    stem = f"deepspeed_allreduce_buffer_{os.getpid()}"
    another = Path(f"/dev/shm/{stem}_127.0.0.1_1_0")
    script = f"""touch /dev/shm/{stem}_${{MASTER_ADDR}}_${{MASTER_PORT}}_0 || exit 9
    ls /dev/shm | grep -c {stem}_ >>counts; [ $MUSTER_GENERATION = 1 ]"""
    pool.agent("a")
    another.touch()
    try:
        assert pool.submit("--min 1", script).wait() == 0
        assert (pool.dir / "counts").read_text() == "2\n2\n"
        until(lambda: list(another.parent.glob(f"{stem}_*")) == [another])
    finally:
        another.unlink()


@pytest.mark.parametrize(
    ("size", "command", "is_refused"),
    [
        ("--min 2", "exec ./deepspeed train.py", True),
        ("--min 2", "./accelerate launch --multi_gpu train.py; exit $?", True),
        ("--min 2", "./deepspeed train.py | tee log", True),
        ("--min 2", f"exec {sys.executable} -u -m deepspeed.launcher.runner train.py", True),
        ("--min 3", "exec ./torchrun --node_rank $NODE_RANK train.py", True),
        ("--min 1", "exec ./deepspeed train.py", False),
        ("--min 2", "exec ./accelerate env", False),
        ("--min 2", "[ $RANK != 0 ] || exec ./torchrun convert.py", False),
        ("--min 2", "exec ./accelerate launch train.py", False),
        ("--min 4", "[ $LOCAL_RANK != 0 ] || ./torchrun --node-rank $NODE_RANK train.py", False),
        ("--min 4", "./torchrun --nnodes=$WORLD_SIZE --node-rank $RANK train.py", False),
        ("--min 2 --cpus-per-rank 2", "PET_NODE_RANK=$NODE_RANK ./torchrun train.py", False),
        ("--min 2 --cpus-per-rank 2", "exec ./torchrun --node_rank=$NODE_RANK train.py", False),
    ],
)
def test_a_launcher_that_would_start_copies_of_the_job_is_refused(pool, size, command, is_refused):
    launcher = f"""#!{sys.executable}
import sys
if "--multi_gpu" in sys.argv:
    import torch.distributed.run
print("launched")"""
    write_files(pool.dir, {"torch/__init__.py": "", "torch/distributed/run.py": ""})
    write_files(pool.dir, dict.fromkeys(["accelerate", "torchrun"], launcher))
    is_module = " -m " in command
    write_files(pool.dir, {"deepspeed/launcher/runner.py" if is_module else "deepspeed": launcher})
    pool.add("ab", slots=2)
    job = pool.submit(size, command)
    assert job.wait() == (2 if is_refused else 0), job.logs()
    assert ("run 'python SCRIPT' instead" if is_refused else "launched") in job.logs()
    assert job.status()["resets"] == 0
