"""GPUs, as the stand-in for NVML in tests/standins shows them to real agents."""

import psutil
import pytest
from gpu_support import STANDINS, gpu_agent
from hosts_support import (
    blacklisted,
    failure_of,
    read_when_written,
    slots_by_host,
)
from pool import Job, until
from rewriter import START, changing, fields, rewriter

NO_DRIVER = {"LD_LIBRARY_PATH": str(STANDINS), "NVML_STANDIN_INIT_ERROR": "9"}
MIB = 1 << 20
REPEATS_GPUS = 22
SHOWS_DEVICES = """
echo "$CUDA_VISIBLE_DEVICES $MUSTER_DEVICE" > devices-$MUSTER_JOB-$MUSTER_GENERATION-$RANK
exec sleep 600
"""


def tell_nvml(pool, name, line):
    fifo = pool.dir / f"{name}.nvml"
    until(fifo.is_fifo)
    fifo.write_text(line + "\n")


def devices(job, world=None):
    """Each rank's CUDA_VISIBLE_DEVICES and MUSTER_DEVICE."""
    status = job.running(world=world)
    return [
        read_when_written(job.pool.dir / f"devices-{job.id}-{status['generation']}-{rank}").strip()
        for rank in range(status["world_size"])
    ]


def test_status_shows_uuids_models_and_memory(pool):
    gpu_agent(pool, "a", "GPU-a:model=H100:mib=1000,GPU-b:mib=2000")
    host = pool.host("a")
    assert host["slots"] == 2
    assert [(gpu["id"], gpu["model"], gpu["memory_total"]) for gpu in host["gpus"]] == [
        ("GPU-a", "H100", 1000 * MIB),
        ("GPU-b", "Stand-in GPU", 2000 * MIB),
    ]

    tell_nvml(pool, "a", "free GPU-b 500\nwake")
    until(lambda: pool.host("a")["gpus"][1]["memory_free"] == 500 * MIB)


def test_a_start_leaves_out_unchanged_gpus(pool):
    repeats = []

    def note_start(start):
        repeats.append(any(number == REPEATS_GPUS for number, _, _ in fields(start)))
        return start

    pool.start()
    with rewriter(pool, down=changing([START], note_start)) as env:
        gpu_agent(pool, "a", "GPU-a,GPU-b", env=env)
        job = pool.submit("--min 1 --max 1 --blacklist-after 0 --backoff 0", SHOWS_DEVICES)
        assert devices(job) == ["GPU-a 0"]
        psutil.Process(job.pids()[0]).kill()
        job.running(generation=1)
        assert devices(job) == ["GPU-a 0"]

        other = pool.submit("--min 1 --max 1", SHOWS_DEVICES)
        assert devices(other) == ["GPU-b 0"]
        psutil.Process(job.pids()[0]).kill()
        job.running(generation=2)
        assert devices(job) == ["GPU-a 0"]
    assert repeats == [False, True, False, False]


def test_slots_are_the_fewer_of_what_cpus_and_gpus_allow(pool):
    gpu_agent(pool, "a", "GPU-a,GPU-b,GPU-c,GPU-d,GPU-e", slots=12)
    gpu_agent(pool, "b", "GPU-v,GPU-w,GPU-x,GPU-y", slots=4)
    pool.agent("c", slots=4)
    job = pool.submit("--min 3 --max all --cpus-per-rank 3 --gpus-per-rank 2", SHOWS_DEVICES)

    assert devices(job) == [
        "GPU-a,GPU-b,GPU-c,GPU-d 0",
        "GPU-a,GPU-b,GPU-c,GPU-d 2",
        "GPU-v,GPU-w 0",
    ]
    assert devices(pool.submit("--min 11 --gpus-per-rank 0", SHOWS_DEVICES)) == [""] * 11


@pytest.mark.parametrize(
    ("visibility", "expected"),
    [
        ("host", ["7,2,4 0", "7,2,4 1", "7,2,4 2", "GPU-y,GPU-x 0", "GPU-y,GPU-x 1"]),
        ("rank", ["7 0", "2 0", "4 0", "GPU-y 0", "GPU-x 0"]),
    ],
)
def test_ranks_stay_inside_their_agents_list_and_in_its_order(pool, visibility, expected):
    for name, visible in ("a", "7,2,4"), ("b", "GPU-y,GPU-x"), ("c", ""):
        pool.agent(name, slots=8, env={"CUDA_VISIBLE_DEVICES": visible, **NO_DRIVER})
    job = pool.submit(f"--min 5 --max all --settle 0 --gpu-visibility {visibility}", SHOWS_DEVICES)

    assert devices(job) == expected


def test_indices_and_mig_instances_become_uuids(pool):
    gpu_agent(pool, "a", "GPU-a,GPU-b,GPU-c", visible="2,0")
    gpu_agent(pool, "b", "GPU-m:mig=2")
    job = pool.submit("--min 4 --gpu-visibility rank", SHOWS_DEVICES)

    assert devices(job) == ["GPU-c 0", "GPU-a 0", "MIG-m-0 0", "MIG-m-1 0"]


SHOWS_LOCAL_RANK = SHOWS_DEVICES.replace("$MUSTER_DEVICE", "$MUSTER_DEVICE $LOCAL_RANK")


@pytest.mark.parametrize(
    ("gpus", "flags", "expected"),
    [
        ("GPU-m:mig=2", "", ["MIG-m-0 0 0", "MIG-m-1 0 1"]),
        ("GPU-m:mig=2", "--horovod", ["MIG-m-0 0 0", "MIG-m-1 0 1"]),
        ("GPU-m:mig=2", "--gpu-visibility rank", ["MIG-m-0 0 0", "MIG-m-1 0 1"]),
        ("GPU-m:mig=4", "--gpus-per-rank 2", ["MIG-m-0,MIG-m-1 0 0", "MIG-m-2,MIG-m-3 0 1"]),
        ("GPU-a,GPU-m:mig=1", "", ["GPU-a 0 0", "MIG-m-0 0 1"]),
        ("GPU-a,GPU-b,GPU-m:mig=1", "", ["GPU-a,GPU-b 0 0", "GPU-a,GPU-b 1 1"]),
    ],
)
def test_ranks_beside_a_mig_instance_see_only_their_own_devices(pool, gpus, flags, expected):
    gpu_agent(pool, "a", gpus)

    assert devices(pool.submit(f"--min 2 {flags}", SHOWS_LOCAL_RANK)) == expected


def test_a_rank_that_takes_its_local_rank_for_its_mig_instance_is_told_what_to_do(pool):
    gpu_agent(pool, "a", "GPU-m:mig=2")
    script = "[ $LOCAL_RANK = 0 ] || { echo CUDA error: invalid device ordinal >&2; exit 1; }"
    job = pool.submit("--min 2 --max-failures 0", script)

    assert job.wait() == 1
    assert job.logs().count("choose the device by MUSTER_DEVICE") == 1
    assert pool.submit("--min 2", ["env", "LOCAL_RANK=0", "sh", "-c", script]).wait() == 0


@pytest.mark.parametrize(("flags", "local_rank"), [([], 1), (["--virtual-local-rank"], 0)])
def test_muster_torchrun_gives_each_rank_its_mig_instance(pool, flags, local_rank):
    del pool.env["CUDA_VISIBLE_DEVICES"]
    env = {"LD_LIBRARY_PATH": str(STANDINS), "NVML_STANDIN_GPUS": "GPU-m:mig=2"}
    program = "sh", "-c", "echo $RANK $CUDA_VISIBLE_DEVICES $MUSTER_DEVICE $LOCAL_RANK"
    output = pool.do("torchrun", "--nproc-per-node=gpu", *flags, "--no-python", *program, env=env)

    assert sorted(output.splitlines()) == ["0 MIG-m-0 0 0", f"1 MIG-m-1 0 {local_rank}"]


def test_jobs_side_by_side_never_share_a_gpu(pool):
    gpu_agent(pool, "a", "GPU-a,GPU-b,GPU-c")
    first = pool.submit("--min 1", SHOWS_DEVICES)
    assert devices(first) == ["GPU-a 0"]
    second = pool.submit("--min 2", SHOWS_DEVICES)
    assert devices(second) == ["GPU-b,GPU-c 0", "GPU-b,GPU-c 1"]
    third = pool.submit("--min 1", SHOWS_DEVICES)
    assert third.status()["state"] == "queued"

    pool.do("cancel", first.id)
    assert devices(third) == ["GPU-a 0"]


def test_a_coordinator_killed_just_after_a_start_still_knows_each_ranks_gpu(pool):
    """The first job has its hosts' first GPUs, which the journal leaves out, and the second not."""
    gpu_agent(pool, "a", "GPU-a0,GPU-a1")
    gpu_agent(pool, "b", "GPU-b0,GPU-b1")
    for number, own in (1, ["GPU-a0", "GPU-a1", "GPU-b0"]), (2, ["GPU-b1"]):
        script = f"[ $RANK = 0 ] && kill -9 {pool.coordinator.pid}; {SHOWS_DEVICES}"
        pool.spawn("submit", "--min", len(own), "--gpu-visibility=rank", "--", "sh", "-c", script)
        pool.coordinator.wait()
        pool.start(listen=pool.address)

        job = Job(pool, str(number))
        assert devices(job) == [f"{gpu} 0" for gpu in own]
        assert [rank["gpus"] for rank in job.running(generation=0)["ranks"]] == [[g] for g in own]


def test_a_hardware_xid_takes_out_that_gpu_until_undrain(pool):
    gpu_agent(pool, "a", "GPU-a,GPU-b,GPU-c")
    neighbour = pool.submit("--min 1")
    neighbour.running()
    job = pool.submit("--min 1 --max 2 --max-failures 0", SHOWS_DEVICES)
    job.running(world=2)
    tell_nvml(pool, "a", "xid GPU-b 79")

    assert devices(job, world=1) == ["GPU-c 0"]
    failure = job.status()["last_failure"]
    assert (failure["kind"], failure["host"]) == ("hardware", "a")
    assert "GPU-b: XID 79" in failure["summary"]
    assert "GPU-b is out: XID 79" in pool.host("a")["reason"]
    assert slots_by_host(pool) == {"a": 2}
    assert neighbour.running()["generation"] == 0

    pool.do("undrain", "a")
    assert devices(job, world=2) == ["GPU-b,GPU-c 0", "GPU-b,GPU-c 1"]


def test_a_new_agent_does_not_offer_a_gpu_that_awaits_a_reset(pool):
    gpu_agent(pool, "a", "GPU-a:action=1,GPU-b:action=0")

    assert devices(pool.submit("--min 1 --max all --settle 0", SHOWS_DEVICES)) == ["GPU-b 0"]
    assert "GPU-a is out: the driver asks for a reset" in pool.host("a")["reason"]


def test_a_reset_that_can_wait_is_logged_once_and_stops_no_job(pool):
    agent = gpu_agent(pool, "a", "GPU-a:action=0,GPU-b:action=0")
    job = pool.submit("--min 1 --max 1")
    job.running()
    tell_nvml(pool, "a", "action GPU-a 4\nwake\naction GPU-b 1")

    until(lambda: "GPU-b is out" in (pool.host("a")["reason"] or ""))
    assert agent.output().count("GPU-a stays in use, but the driver asks for a reset") == 1
    assert job.running(generation=0)["last_failure"] is None


def test_a_driver_without_field_values_still_serves(pool):
    gpu_agent(pool, "a", "GPU-a,GPU-b", env={"LD_LIBRARY_PATH": str(STANDINS / "without_fields")})
    tell_nvml(pool, "a", "free GPU-b 500")

    until(lambda: pool.host("a")["gpus"][1]["memory_free"] == 500 * MIB)
    assert pool.host("a")["slots"] == 2


def test_a_host_whose_last_gpu_is_out_is_unhealthy(pool):
    gpu_agent(pool, "a", "GPU-a")
    tell_nvml(pool, "a", "ecc GPU-a")

    assert "double-bit ECC error" in pool.host_becomes("a", "unhealthy")["reason"]


def test_an_application_xid_alone_disturbs_nothing(pool):
    agent = gpu_agent(pool, "a", "GPU-a")
    job = pool.submit("--min 1")
    job.running()
    tell_nvml(pool, "a", "xid GPU-a 31")

    agent.says("GPU-a stays in use after XID 31")
    assert job.running(generation=0)["last_failure"] is None
    assert (pool.host("a")["state"], pool.host("a")["slots"]) == ("ready", 1)


def test_a_rank_that_dies_of_its_own_kernels_bug_blames_no_host(pool):
    gpu_agent(pool, "a", "GPU-a")
    job = pool.submit(
        "--min 1 --blacklist-after 1 --cooldown 1h:1h",
        """[ $MUSTER_GENERATION = 0 ] || exec sleep 600
        echo 'RuntimeError: CUDA error: an illegal memory access was encountered'; exit 1""",
    )

    status = failure_of(job, 0)
    assert (status["failures"], blacklisted(status)) == (1, [])
    job.running(generation=1)
