"""deploy/Dockerfile. A build needs a container engine, so this checks what tends to go stale."""

import re
import subprocess
from pathlib import Path

from pool import MUSTER, ROOT

DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", " ")
BUILD_PACKAGES, RUNTIME_PACKAGES = (
    set(words.split()) for words in re.findall(r"--no-install-recommends ([^&\n]*)", DOCKERFILE)
)


def output_of(*command):
    return subprocess.check_output(command, text=True)


def owners_of(libraries):
    lines = output_of("dpkg-query", "--search", *(f"*-linux-gnu/{name}" for name in libraries))
    return {line.partition(":")[0].removesuffix("t64") for line in lines.splitlines()}


def test_the_image_has_a_package_for_each_library_that_muster_links():
    libmuster = Path(MUSTER).parents[1] / "client/libmuster.so.0"
    sections = output_of("readelf", "--dynamic", MUSTER, libmuster)
    needed = set(re.findall(r"NEEDED.*\[(lib.*)\]", sections))
    loaded_at_first_use = {"libarchive.so.13", "libcurl.so.4", "libhwloc.so.15"}
    assert owners_of(needed | loaded_at_first_use) - {"libc6"} | {"python3"} == RUNTIME_PACKAGES


def test_what_it_copies_is_there():
    sources = re.findall(r"^COPY ([^-]\S*)", DOCKERFILE, re.MULTILINE)
    assert sources and all((ROOT / source).exists() for source in sources)
