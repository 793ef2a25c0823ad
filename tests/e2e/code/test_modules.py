"""muster.run ships the caller's own modules."""

import os
import shutil
import subprocess
import sys

import muster
import pytest
from code_support import stored
from pool import MUSTER, until
from warm_support import write_files

CALLER = """
import muster, sys, model
def work():
    import lazy, space.inner
    return [*model.describe(), lazy.VERSION, space.inner.VERSION]
print(muster.run(work, min=1, **eval(sys.argv[1])))
"""
MODEL = """
import importlib.resources, os, pathlib
from . import layers
def describe():
    beside = pathlib.Path(__file__).with_name("config.txt")
    resource = importlib.resources.files(__name__) / "config.txt"
    return layers.VERSION, beside.exists(), resource.is_file(), os.path.exists("caller.py")
"""


def write_project(folder, version):
    modules = dict.fromkeys(["lazy.py", "model/layers.py", "space/inner.py"], f"VERSION={version}")
    files = {"caller.py": "import space.inner" + CALLER, "model/__init__.py": MODEL}
    write_files(folder, {**files, **modules, "model/config.txt": "", ".gitignore": "private.py"})
    write_files(folder, {"private.py": "KEY = 'hunter2'"})


@pytest.mark.parametrize(
    ("flags", "is_visible", "expected"),
    [
        ({}, True, [1, True, True, True, 1, 1]),
        ({}, False, [1, False, False, False, 1, 1]),
        ({"working_dir": "."}, False, [1, True, True, True, 1, 1]),
        ({"ship": False}, True, [22, True, True, True, 22, 22]),
    ],
)
def test_ranks_import_the_modules_as_they_were(pool, flags, is_visible, expected):
    pool.start()
    folder = pool.dir / "project"
    write_project(folder, 1)
    env = {**pool.env, "MUSTER_BIN": MUSTER}
    words = [sys.executable, "caller.py", repr(flags)]
    with subprocess.Popen(words, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as caller:
        try:
            until(lambda: pool.status()["jobs"] or caller.poll())
            write_project(folder, 22)
            if not is_visible:
                shutil.rmtree(folder)
            pool.agent("a")
            assert caller.communicate(timeout=100)[0] == f"{[expected]}\n"
        finally:
            caller.kill()
    assert len(stored(pool)) == flags.get("ship", 1)
    assert not any(b"hunter2" in archive.read_bytes() for archive in stored(pool))
    assert "the job wrote" not in pool.muster("logs", 1).stderr


def test_a_script_without_modules_ships_nothing(pool):
    pool.agent("a")
    write_files(pool.dir, {"alone/caller.py": "import muster; muster.run(lambda: 1, min=1)"})
    # Whatever the tests have put on the path is no part of it.
    package = os.path.dirname(os.path.dirname(muster.__file__))
    env = {**pool.env, "MUSTER_BIN": MUSTER, "PYTHONPATH": package}
    subprocess.run([sys.executable, "caller.py"], cwd=pool.dir / "alone", env=env, check=True)
    assert stored(pool) == []


def call(pool, folder, body, **env):
    """What a function returns that a script in that folder runs."""
    script = f"import muster, sys\ndef work():\n    {body}\nprint(muster.run(work, min=1)[0])"
    write_files(folder, {"caller.py": script})
    env = {**pool.env, "MUSTER_BIN": MUSTER, **env}
    return subprocess.Popen(
        [sys.executable, "caller.py"], cwd=folder, env=env, stdout=subprocess.PIPE, text=True
    )


def test_a_module_finds_its_data_where_the_host_has_it_installed(pool):
    pool.start()
    for name, version in ("project", 1), ("installed", 22):
        write_project(pool.dir / name, version)
    body = "import model; return model.describe()[:3]"
    with call(pool, pool.dir / "project", body) as caller:
        try:
            until(lambda: pool.status()["jobs"] or caller.poll())
            shutil.rmtree(pool.dir / "project")
            pool.env["PYTHONPATH"] = f"{pool.dir}/installed:{pool.env.get('PYTHONPATH', '')}"
            pool.agent("a")
            assert caller.communicate(timeout=100)[0] == "(1, True, True)\n"
        finally:
            caller.kill()


def test_a_folder_that_the_function_puts_first_wins_and_no_home_is_needed(pool):
    for name, version in ("project", 1), ("hub", 22):
        write_project(pool.dir / name, version)
    body = "sys.path.insert(0, '../hub'); import lazy, model; "
    body += "return lazy.VERSION, model.layers.VERSION"
    env = {"MUSTER_COORDINATOR": "", "XDG_STATE_HOME": os.devnull}
    with call(pool, pool.dir / "project", body, **env) as caller:
        assert caller.communicate(timeout=100)[0] == "(22, 22)\n"
