"""What the machine has, and what the kit must lend it. As a program, it prints the GPUs' UUIDs."""

import ctypes
import importlib.util
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path


def find_gpus():
    """Their UUIDs, as the CUDA driver has them."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
        initialize, count_devices = driver.cuInit, driver.cuDeviceGetCount
    except (OSError, AttributeError):
        return []
    count = ctypes.c_int()
    if initialize(0) or count_devices(ctypes.byref(count)):
        return []
    found = []
    for index in range(count.value):
        device, name = ctypes.c_int(), ctypes.create_string_buffer(16)
        if driver.cuDeviceGet(ctypes.byref(device), index) or driver.cuDeviceGetUuid_v2(
            name, device
        ):
            sys.exit(f"the driver counts GPU {index}, but cannot identify it")
        found.append(f"GPU-{uuid.UUID(bytes=name.raw)}")
    return found


def extend(variable, folder):
    path = os.environ.get(variable)
    os.environ[variable] = f"{path}:{folder}" if path else str(folder)


def lend_libraries(build, folder):
    """The kit's, or PyTorch's, and only where the machine lacks its own. Returns their names."""
    wheels = importlib.util.find_spec("nvidia")
    places = [build / "spares", *map(Path, wheels.submodule_search_locations if wheels else [])]
    folder.mkdir()
    extend("LD_LIBRARY_PATH", folder)
    ldd = ["ldd", build / "cli/muster", build / "examples/allreduce/nccl_allreduce"]

    def listing():
        return subprocess.run(ldd, capture_output=True, text=True, timeout=10).stdout

    while missing := set(re.findall(r"(\S+) => not found", listing())):
        for name in missing:
            spare = next((file for place in places for file in place.rglob(name)), None)
            if not spare or (folder / name).exists():
                sys.exit(f"this machine has no usable {name}; put one on LD_LIBRARY_PATH")
            (folder / name).symlink_to(spare)
    if too_old := re.search(r".*version .* not found.*", listing()):
        sys.exit(f"{too_old[0]}\nbuild the kit on a system that is no newer than this one")
    return sorted(file.name for file in folder.iterdir())


def lend_packages(build):
    """The kit's Python packages that this Python lacks. Returns their names."""
    lent = [each for each in build.glob("python/*") if not importlib.util.find_spec(each.name)]
    for folder in lent:
        extend("PYTHONPATH", folder)
    return sorted(folder.name for folder in lent)


if __name__ == "__main__":
    print(*find_gpus())
