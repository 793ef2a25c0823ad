"""Folders to ship, and what becomes of them."""

import os
import re

from warm_support import write_files

# It says which version it is, and then waits for a file outside its folder.
SCRIPT = """#!/bin/sh
echo "version %s in generation $MUSTER_GENERATION on $MUSTER_HOST at $PWD"
until [ -e "$DONE" ]; do sleep 0.02; done
"""
KEPT = r"the job wrote (\d+) files? .* kept on this host in (\S+): (.*)\]"


def project(pool, version="one", name="project", ballast=0):
    folder = pool.dir / name
    write_files(folder, {"run.sh": SCRIPT % version})
    if ballast:
        (folder / "ballast").write_bytes(os.urandom(ballast))
    return folder


def ship(pool, folder, flags="--min 1", program=("./run.sh",), **options):
    flags += f" --working-dir {folder} --env DONE={pool.dir}/done --backoff 0 --blacklist-after 0"
    return pool.submit(flags, program if isinstance(program, str) else list(program), **options)


def finish(pool, job):
    (pool.dir / "done").touch()
    assert job.wait() == 0, job.logs()


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def stored(pool):
    """The coordinator's archives."""
    return sorted(pool.dir.glob("state/muster/coordinator/code/*"))


def copies(pool):
    return sorted(pool.dir.glob("state/muster/**/work/*"))


def fetches(agent):
    return len(re.findall("fetched its files", agent.output()))
