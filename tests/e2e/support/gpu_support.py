"""Agents whose GPUs come from the stand-in for NVML in tests/standins."""

from pathlib import Path

from pool import MUSTER

STANDINS = Path(MUSTER).parents[1] / "tests/standins"


def gpu_agent(pool, name, gpus, *flags, visible=None, slots=8, env=None):
    env = {
        "LD_LIBRARY_PATH": str(STANDINS),
        **(env or {}),
        "NVML_STANDIN_GPUS": gpus,
        "NVML_STANDIN_FIFO": str(pool.dir / f"{name}.nvml"),
    }
    setting = (
        "--unset=CUDA_VISIBLE_DEVICES" if visible is None else f"CUDA_VISIBLE_DEVICES={visible}"
    )
    return pool.agent(name, *flags, slots=slots, env=env, prefix=["env", setting])
