import os
import re
import tomllib
from pathlib import Path

import psutil
import pytest
from elastic_job import run_elastic_job
from extras import check_manual_and_completion
from pool import ROOT

CARRIED = re.compile(
    r"lib(archive|glib-|pcre2-8|event|jansson|protobuf-c|ssl|crypto|sqlite3|xxhash)"
)
OF_GLIBC = re.compile(r"(ld-linux|lib[cm]\.so|libnss_)")
CALL = "import muster; print(muster.run(sum, [[1, 2]], min=1, slots=1))"


@pytest.fixture
def pip(machine):
    """For a new virtual environment, which is never activated. Giving it its own pip is slow."""
    machine.user("/usr/bin/python3", "-m", "venv", "--without-pip", "venv")
    wheelhouse = machine.bring(os.environ["MUSTER_TEST_WHEELHOUSE"])
    command = "venv/bin/python", wheelhouse / "tools/pip"
    # On the same file system pip moves old files there, rather than copies and deletes them.
    env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheelhouse, "TMPDIR": machine.home}
    return lambda *words: machine.user(*command, *words, **env)


@pytest.fixture
def wheel(machine, packages):
    (built,) = packages.glob("muster-*-py3-none-manylinux*.whl")
    return machine.bring(built)


def remove_system_libraries(machine):
    cache = machine.root("ldconfig", "--print-cache")
    found = {Path(path) for path in re.findall(r"=> (\S+)", cache)}
    machine.root("rm", *{path.resolve() for path in found if CARRIED.match(path.name)})


def test_a_job_runs_from_the_wheel_through_an_upgrade(machine, pip, wheel, installed_pool):
    pip("install", wheel)
    program = machine.home / "venv/bin/muster"
    run_elastic_job(
        machine,
        installed_pool(program),
        program.with_name("python"),
        upgrade=lambda: pip("install", "--force-reinstall", wheel),
    )


def test_the_wheel_has_the_manual_and_completion(machine, pip, wheel):
    pip("install", wheel)
    check_manual_and_completion(machine, machine.home / "venv")


def test_the_wheel_needs_only_glibc(machine, pip, wheel, installed_pool):
    pip("install", wheel)
    venv = machine.home / "venv"
    assert (venv / "bin/muster").read_bytes().startswith(b"\x7fELF")
    agent = installed_pool(venv / "bin/muster").agent("a")
    mapped = {Path(part.path) for part in psutil.Process(agent.pid).memory_maps()}
    foreign = {path.name for path in mapped if ".so" in path.name and "venv" not in path.parts}
    assert foreign and [name for name in foreign if not OF_GLIBC.match(name)] == []

    machine.user("sh", "-c", "mkdir project && echo shipped > project/file")
    remove_system_libraries(machine)
    assert machine.user("venv/bin/python", "-c", CALL).endswith("[3]\n")
    words = "venv/bin/muster", "run", "--min=1", "--working-dir=project", "cat", "file"
    assert "] shipped\n" in machine.user(*words)


@pytest.mark.parametrize("scheme", ["--user", "--target"])
def test_the_wheel_works_outside_a_virtual_environment(machine, pip, wheel, scheme):
    # Only such an environment reads the user's own packages.
    machine.user(
        "/usr/bin/python3", "-m", "venv", "--without-pip", "--system-site-packages", "venv"
    )
    pip("install", *(["--user"] if scheme == "--user" else ["--target", "target"]), wheel)
    said = machine.user("venv/bin/python", "-c", CALL, PYTHONPATH=str(machine.home / "target"))
    assert said.endswith("[3]\n")


@pytest.mark.timeout(1800)
def test_a_job_runs_from_a_git_url(machine, pip, repository, installed_pool):
    pip("install", f"git+file://{repository}")
    check_manual_and_completion(machine, machine.home / "venv")
    program = machine.home / "venv/bin/muster"

    def replace():
        machine.user("install", program, "copy")
        machine.user("mv", "copy", program)

    run_elastic_job(machine, installed_pool(program), program.with_name("python"), upgrade=replace)


def test_the_python_package_alone_is_the_same_project(wheel):
    whole, alone = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "client/python")
    )
    assert alone["version"] == Path(wheel).name.split("-")[1]
    for key in "name", "requires-python", "dependencies", "optional-dependencies":
        assert alone[key] == whole[key]
