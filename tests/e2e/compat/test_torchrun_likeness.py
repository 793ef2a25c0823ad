"""The same commands under PyTorch's torchrun and under muster's leave the same behind."""

import ast
import importlib.util
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pool import MUSTER, PATIENCE, clean_environment
from torchrun_support import free_port

PROBE = Path(__file__).with_name("torchrun_probe.py")
TORCHRUN = Path(sys.executable).with_name("torchrun")
# The differences that docs/torchrun.md lists.
ADDED = {
    *("NODE_RANK", "PYTHONUNBUFFERED", "GLOO_SOCKET_IFNAME", "GLOO_ENABLE_STORE_V2_API"),
    *("MUSTER_JOB", "MUSTER_HOST", "MUSTER_GENERATION", "MUSTER_NOTICE_FILE", "MUSTER_SOCKET"),
}
# Importing torch sets this: in torchrun itself, and here if an earlier test did.
LEFT_BY_IMPORT = "TORCHINDUCTOR_CACHE_DIR"
ADDRESS = ("MASTER_ADDR", "MASTER_PORT")
UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def steady(text):
    """Without what is random in the name of a run."""
    return re.sub(r"(?<=^logs/)([^/]+?)_\w{6,8}(?=/|$)", r"\1_RANDOM", re.sub(UUID, "UUID", text))


def launch(launcher, folder, commands, env):
    """Runs a node for each command, and returns the ranks' lines on each one's two streams."""
    folder.mkdir()
    shutil.copy(PROBE, folder / "probe.py")
    own_folders = {"TMPDIR": str(folder.parent), "XDG_CONFIG_HOME": str(folder.parent)}
    env = {**clean_environment(), **own_folders, **env}
    for name in "OMP_NUM_THREADS", LEFT_BY_IMPORT, *ADDED:
        env.pop(name, None)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    nodes = [
        subprocess.Popen([*launcher, *words], cwd=folder, env=env, **pipes) for words in commands
    ]
    try:
        streams = [node.communicate(timeout=PATIENCE) for node in nodes]
    finally:
        for node in nodes:
            node.kill()
    assert [node.returncode for node in nodes] == [0] * len(nodes), streams
    return [
        [sorted(re.findall(rb"^.*(?:out|err): .*$", text, re.M)) for text in pair]
        for pair in streams
    ]


def read_rank(path, unlike):
    facts = json.loads(path.read_text())
    env = {name: steady(value) for name, value in facts["env"].items() if name not in unlike}
    return {**facts, "env": env}


def read_log(path):
    if path.is_dir():
        return None
    lines = path.read_bytes().splitlines(keepends=True)
    return sorted(lines) if path.name.startswith("filtered") else lines


def observe(launcher, folder, commands, env, unlike):
    consoles = launch(launcher, folder, commands, env)
    ranks = {path.name: read_rank(path, unlike) for path in folder.glob("rank-*")}
    files = [(steady(str(p.relative_to(folder))), read_log(p)) for p in folder.glob("logs/**/*")]
    return {"consoles": consoles, "ranks": ranks, "files": sorted(files, key=repr)}


def compare(tmp_path, *commands, env=None, unlike=ADDRESS):
    """Returns what was seen, for a test to check that there was something to compare."""
    commands = [command.split() for command in commands]
    theirs = observe([TORCHRUN], tmp_path / "theirs", commands, env or {}, unlike)
    ours = observe([MUSTER, "torchrun"], tmp_path / "ours", commands, env or {}, unlike)
    for facts in ours["ranks"].values():
        for name in ADDED:
            del facts["env"][name]
    for facts in theirs["ranks"].values():
        facts["env"].pop(LEFT_BY_IMPORT, None)
    for part in theirs:
        assert ours[part] == theirs[part]
    return ours


@pytest.mark.torch
def test_arguments_variables_and_every_route_of_output(tmp_path):
    seen = compare(
        tmp_path,
        "--standalone --nproc_per_node=4 --log_dir logs -r 0:1,2:2 -t0:2,1:3,2:1 --ro learner "
        "--local-ranks-filter 0,1 --duplicate_stdout_filters apple,,,20 --duplicate-stderr plum "
        "--monitor-interval 0.01 --signals-to SIGTERM,SIGUSR1 probe.py -- --nnodes 9 -m "
        "gpu${local_rank} $local_rank/$local_ranks $$HOME ${rank} $ --",
        env={"PET_MAX_RESTARTS": "5", "PET_ROLE": "overridden", "PET_MODULE": "0"},
    )

    assert seen["ranks"]["rank-3-0.json"]["argv"][5:8] == ["gpu3", "3/$local_ranks", "$HOME"]
    assert b"[learner1]:out: 20%" in seen["consoles"][0][0]
    assert dict(seen["files"])["logs/UUID_RANDOM/attempt_0/filtered_stdout.log"] == [
        b"[learner1]:out: 20%\n",
        b"[learner1]:out: apple, 1\n",
    ]


@pytest.mark.torch
def test_a_restart_of_a_module_on_a_given_port_with_virtual_ranks(tmp_path):
    seen = compare(
        tmp_path,
        f"--nproc-per-node 2 --master_port {free_port()} --max_restarts 1 --virtual-l --tee 3 "
        "--log-line-prefix-template ${hostname}/${rank}/${role_name}: -m probe --fail-once "
        "${local_rank}",
        env={"PET_LOG_DIR": "logs", "CUDA_VISIBLE_DEVICES": "5, 7"},
        unlike=["MUSTER_DEVICE"],
    )

    assert seen["ranks"]["rank-1-1.json"]["env"]["CUDA_VISIBLE_DEVICES"] == "7"
    assert "logs/none_RANDOM/attempt_0/0/error.json" in dict(seen["files"])


@pytest.mark.torch
def test_static_nodes_of_unlike_sizes_and_roles(tmp_path):
    common = f"--nnodes 2 --master-addr 127.0.0.1 --master-port {free_port()} --log-dir logs"
    seen = compare(
        tmp_path,
        f"{common} --node_rank 1 --nproc-per-node cpu --role reader probe.py",
        f"{common} --node-rank 0 -r 3 --no_python {sys.executable} probe.py",
        unlike=["MASTER_PORT"],
    )

    env = seen["ranks"]["rank-1-0.json"]["env"]
    assert (env["GROUP_RANK"], env["ROLE_NAME"], env["ROLE_RANK"]) == ("1", "reader", "0")


@pytest.mark.torch
def test_elastic_nodes(tmp_path):
    command = (
        f"--nnodes 2:3 --rdzv_backend c10d --rdzv_endpoint 127.0.0.1:{free_port()} --rdzv_id 42 "
        "--rdzv_conf last_call_timeout=1,join_timeout=90 --local-addr 127.0.0.1 --log-dir logs "
        "--local-ranks-filter 7 probe.py"
    )
    seen = compare(tmp_path, command, command, unlike=["MASTER_PORT"])

    assert sorted(seen["ranks"]) == ["rank-0-0.json", "rank-1-0.json"]


def test_each_of_torchruns_flags_is_known(pool):
    source = Path(importlib.util.find_spec("torch").origin).parent / "distributed/run.py"
    flags = [
        word.value
        for call in ast.walk(ast.parse(source.read_text()))
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "add_argument"
        for word in call.args
        if word.value.startswith("-")
    ]
    assert {"--rdzv_id", "-t"} < set(flags)

    for flag in flags:
        assert re.search("needs a value|name the script", pool.muster("torchrun", flag).stderr), (
            flag
        )
