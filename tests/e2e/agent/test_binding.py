"""Near GPUs and pinned ranks, on a machine that hwloc is told has a socket for each of two CPUs."""

import os
import signal

import psutil
import pytest
from gpu_support import STANDINS, gpu_agent
from pool import until
from warm_support import Installation, await_successors, early_interpreters

if len(os.sched_getaffinity(0)) < 2:
    pytest.skip("pinning shows only with two CPUs", allow_module_level=True)
FIRST, SECOND = sorted(os.sched_getaffinity(0))[:2]
# a and c are beside the second CPU.
GPUS = "GPU-a:bus=32,GPU-b:bus=16,GPU-c:bus=33,GPU-d:bus=17"
SHOW = "echo rank $RANK has $(grep Cpus_allowed_list /proc/self/status | cut -f2) $MUSTER_CPUS"
RESTARTS = "--bind numa --backoff 0 --blacklist-after 0"
HEAVY = """
import os, threading, time
imported_at, cpus = time.monotonic(), os.sched_getaffinity(0)
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
time.sleep(0.3)
"""
RANK = """
import os, time
began_at = time.monotonic()
import heavy
threads = [os.sched_getaffinity(int(tid)) for tid in os.listdir("/proc/self/task")]
how = "warm" if heavy.imported_at < began_at else "cold"
cpus = " ".join(map(str, sorted(heavy.cpus.union(*threads))))
place = "generation {MUSTER_GENERATION} rank {RANK}".format(**os.environ)
os.write(1, f"{place} {how} on {cpus}\\n".encode())
time.sleep(600)
"""


def part(kind, index, cpus, nodes, inside=""):
    mask = f"{sum(1 << cpu for cpu in cpus):_x}".split("_")
    words = ["".join(mask[max(end - 2, 0) : end]) for end in range(len(mask), 0, -2)]
    sets = {"cpuset": ",".join(f"0x{word}" for word in reversed(words)), "nodeset": hex(nodes)}
    prefixes = ["", "complete_", "allowed_"][: 3 if kind == "Machine" else 2]
    fields = " ".join(f'{p}{name}="{value}"' for p in prefixes for name, value in sets.items())
    return f'<object type="{kind}" os_index="{index}" {fields}>{inside}</object>'


def package(index, cpu, buses):
    gpus = "".join(
        f'<object type="PCIDev" pci_busid="0000:{bus:02x}:00.0"'
        ' pci_type="0302 [10de:2330] [0000:0000] 00"/>'
        for bus in buses
    )
    own = [cpu], 1 << index
    return part(
        "Package", index, *own, part("NUMANode", index, *own) + part("PU", cpu, *own) + gpus
    )


@pytest.fixture
def machine(pool):
    packages = package(0, FIRST, [16, 17]) + package(1, SECOND, [32, 33])
    whole = part("Machine", 0, [FIRST, SECOND], 3, packages)
    (pool.dir / "machine.xml").write_text(f'<topology version="2.0">{whole}</topology>\n')
    pool.env["HWLOC_XMLFILE"] = str(pool.dir / "machine.xml")
    return pool


def shown(job, ranks):
    return [job.says(rf"rank {rank} has (.*)$")[1] for rank in range(ranks)]


def test_jobs_get_near_gpus_and_only_bound_ones_are_pinned(machine):
    gpu_agent(machine, "a", GPUS)
    bound = machine.submit("--min 2 --bind numa", f"{SHOW}; exec sleep 600")
    assert [rank["gpus"] for rank in bound.running()["ranks"]] == [["GPU-a"], ["GPU-c"]]
    assert shown(bound, 2) == [f"{SECOND} {SECOND}"] * 2

    free = machine.submit("--min 2", f"{SHOW}; exec sleep 600")
    assert [os.sched_getaffinity(rank["pid"]) for rank in free.running()["ranks"]] == [
        os.sched_getaffinity(0)
    ] * 2


def test_ranks_without_gpus_take_turns_on_the_nodes(machine):
    machine.agent("a", slots=3)
    job = machine.submit("--min 3 --bind numa", SHOW)
    assert shown(job, 3) == [f"{cpu} {cpu}" for cpu in (FIRST, SECOND, FIRST)]


def test_a_rank_stays_within_its_agents_cpus_and_says_so(machine):
    env = {"LD_LIBRARY_PATH": str(STANDINS), "NVML_STANDIN_GPUS": GPUS}
    prefix = ["taskset", "-c", str(FIRST)]
    machine.agent("a", slots=2, env=env | {"CUDA_VISIBLE_DEVICES": "0,1"}, prefix=prefix)
    job = machine.submit("--min 2 --bind numa", SHOW)
    assert shown(job, 2) == [f"{FIRST}", f"{FIRST} {FIRST}"]
    job.says("rank 0.*not pinned, because muster may use none of the CPUs beside GPU GPU-a")
    assert job.wait() == 0


def warm_command(pool):
    python = Installation(pool.dir / "venv")
    python.add({"heavy.py": HEAVY})
    (pool.dir / "rank.py").write_text(RANK)
    return [python.python, "rank.py"]


@pytest.mark.slow
def test_successors_import_beside_their_gpus_and_follow_them(machine):
    agent = gpu_agent(machine, "a", "GPU-a:bus=32,GPU-b:bus=16")
    job = machine.submit(f"{RESTARTS} --min 1 --max 2", warm_command(machine))
    job.says(f"generation 0 rank 0 cold on {SECOND}$")
    job.says(f"generation 0 rank 1 cold on {FIRST}$")
    await_successors(agent, job)
    os.kill(job.pids()[0], signal.SIGKILL)
    job.says(f"generation 1 rank 0 warm on {SECOND}$")
    job.says(f"generation 1 rank 1 warm on {FIRST}$")

    await_successors(agent, job, 2)
    until((machine.dir / "a.nvml").is_fifo)
    (machine.dir / "a.nvml").write_text("xid GPU-a 79\n")
    assert job.says(r"generation 2 rank 0 \w+ on (.*)$")[1] == str(FIRST)


@pytest.mark.slow
@pytest.mark.long
def test_a_warm_rank_has_a_node_of_the_real_machine(pool):
    agent = pool.agent("a")
    job = pool.submit(f"{RESTARTS} --min 1", warm_command(pool))
    cpus = job.says(r"generation 0 rank 0 cold on (.*)$")[1]
    assert {*map(int, cpus.split())} <= os.sched_getaffinity(0)
    assert "MUSTER_CPUS" in psutil.Process(job.pids()[0]).environ()
    await_successors(agent, job)
    os.kill(job.pids()[0], signal.SIGKILL)
    job.says(f"generation 1 rank 0 warm on {cpus}$")


@pytest.mark.slow
@pytest.mark.long
def test_torchruns_successors_are_pinned_too(machine):
    env = {"LD_LIBRARY_PATH": str(STANDINS), "NVML_STANDIN_GPUS": GPUS}
    flags = "--numa-binding node --standalone --nproc-per-node 2 --max-restarts 1 --no-python"
    words = [*flags.split(), *warm_command(machine)]
    node = machine.spawn("torchrun", *words, env=env | {"CUDA_VISIBLE_DEVICES": "0,1"})
    node.says(f"generation 0 rank 1 cold on {FIRST}$")
    until(lambda: sum(map(has_imported, early_interpreters(node))) == 2)
    children = psutil.Process(node.pid).children(recursive=True)
    next(child for child in children if "rank.py" in child.cmdline()[1:2]).kill()
    node.says(f"generation 1 rank 0 warm on {SECOND}$")
    node.says(f"generation 1 rank 1 warm on {FIRST}$")


def has_imported(pid):
    return psutil.Process(pid).num_threads() > 1


def torchrun(pool, mode, ranks, **env):
    words = [f"--numa-binding={mode}", "--standalone", f"--nproc_per_node={ranks}", "--no-python"]
    result = pool.muster("torchrun", *words, "sh", "-c", SHOW.replace("$(", "$$("), env=env)
    assert result.returncode == 0, result.stderr
    return [line.split(" has ")[1] for line in sorted(result.stdout.splitlines())], result.stderr


@pytest.mark.parametrize("mode", ["node", "socket", "exclusive", "core-complex"])
def test_torchrun_pins_each_local_rank_beside_the_gpu_of_that_index(machine, mode):
    env = {"LD_LIBRARY_PATH": str(STANDINS), "NVML_STANDIN_GPUS": GPUS}
    cpus, warnings = torchrun(machine, mode, 2, CUDA_VISIBLE_DEVICES="3,2", **env)
    assert cpus == [f"{cpu} {cpu}" for cpu in (FIRST, SECOND)]
    assert "not pinned" not in warnings


def test_torchrun_runs_unpinned_with_a_warning_where_it_cannot_bind(pool):
    env = {"LD_LIBRARY_PATH": str(STANDINS), "NVML_STANDIN_INIT_ERROR": "9"}
    cpus, warnings = torchrun(pool, "exclusive", 3, CUDA_VISIBLE_DEVICES="0,1", **env)
    with open("/proc/self/status") as status:
        assert {f"Cpus_allowed_list:\t{each}\n" for each in cpus} < set(status)
    assert len(cpus) == 3
    assert "local rank 1 is not pinned, because it is not known which CPUs are beside" in warnings
    assert "local ranks from 2 on are not pinned, because they have no NVIDIA GPU" in warnings
