"""One node of `muster torchrun`: its flags, its Python, its signals and its console."""

import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from pool import MUSTER, PATIENCE, is_alive, until
from torchrun_support import (
    PLACE,
    UNTIL_STOPPED,
    c10d,
    free_port,
    local_endpoint,
    node,
    rank_pid,
    stop_ranks,
)

NAP = "while :; do sleep 0.05; done"
REFUSALS = {
    "--numa-binding near": "'near' is not node, socket, exclusive or core-complex",
    "--logs_specs mine": "--logs-specs is not supported",
    "--event-log-handler console": "--event-log-handler is not supported",
    "--print-completion bash": "--print-completion is not supported",
    "--rdzv-backend mine": "--rdzv-backend mine is not supported",
    "--rdzv-backend c10d --rdzv-conf store_type=file": "store_type=file is not supported",
    "--nproc-per-node xpu": "--nproc-per-node xpu is not supported",
    "--nproc-per-node gpu": "no NVIDIA GPU is visible",
    "--nproc-per-node 0": "--nproc-per-node 0",
    "--nnodes 3:2": "--nnodes takes N or MIN:MAX",
    "--nnodes=": "--nnodes takes N or MIN:MAX",
    "--nnodes 2 --standalone": "drop --standalone",
    "--nnodes 2 --node-rank 2": "--node-rank 2 needs --nnodes 3",
    "--nnodes 2 --rdzv-endpoint 127.0.0.1": "needs a port",
    "--master-port 70000": "--master-port: '70000'",
    "--rdzv-conf join_timeout": "'join_timeout' is not KEY=VALUE",
    "--rdzv-conf 'is_host=never'": "is_host: 'never' is",
    "--rdzv-conf is_host=perhaps": "is_host: 'perhaps'",
    "--rdzv 1": "--rdzv could be --rdzv-backend or",
    "--pre torch": "--pre is not a flag",
    "--standalone=1": "--standalone takes no value",
    "--tee 4": "--tee: '4'",
    "--local-ranks-filter a": "--local-ranks-filter: 'a'",
    "--max-restarts -1": "--max-restarts: '-1'",
    "--backoff soon": "--backoff: 'soon'",
    "--stragglers kill": "'kill' is not report or replace",
    "--stragglers replace --nnodes 2 --max-restarts 1": "a static rendezvous cannot have",
    "--stragglers replace --rdzv-backend c10d": "needs a job that may restart",
    "--shutdown-timeout soon": "--shutdown-timeout: 'soon'",
    "--signals-to-handle SIGKILL": "cannot have SIGKILL",
    "--virtual-local-rank --nproc-per-node 2": "needs 2 devices",
    "--no-python -m": "exclude each other",
    "--no-python": "'train.py' is not a program",
}


def test_what_cannot_be_honoured_is_refused_by_name(pool):
    for flags, reason in REFUSALS.items():
        result = pool.muster("torchrun", *flags.split(), "train.py")
        assert (result.returncode, result.stderr.count("\n")) == (2, 1), flags
        assert reason in result.stderr


def fake_python(folder, name="python"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text('#!/bin/sh\necho "$0" "$@"\n')
    (folder / name).chmod(0o755)
    return folder / name


def test_which_python_runs_the_script(pool):
    chosen, on_path = fake_python(pool.dir / "chosen"), fake_python(pool.dir / "path", "python3")
    of_torchrun, of_venv = fake_python(pool.dir / "torch"), fake_python(pool.dir / "venv/bin")
    (pool.dir / "venv/pyvenv.cfg").touch()
    installed = shutil.copy(MUSTER, pool.dir / "venv/bin")
    env = {**pool.env, "PATH": str(on_path.parent)}
    for name in "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHON_EXEC":
        env.pop(name, None)

    def runs(muster, **more):
        command = [muster, "torchrun", "train.py"]
        return subprocess.check_output(command, env=env | more, timeout=PATIENCE, text=True)

    assert runs(MUSTER) == f"{on_path} -u train.py\n"
    fake_python(on_path.parent, "torchrun").write_text(f"#!{of_torchrun}\n")
    assert runs(MUSTER) == f"{of_torchrun} -u train.py\n"
    assert runs(installed) == f"{of_venv} -u train.py\n"
    assert runs(installed, PYTHON_EXEC=str(chosen)) == f"{chosen} -u train.py\n"
    (pool.dir / "venv/pipx_metadata.json").touch()
    assert runs(installed) == f"{of_torchrun} -u train.py\n"


@pytest.mark.parametrize("flags", ["--run-path", "--preload decimal"])
def test_other_ways_to_start_python_get_their_own_arguments(pool, flags):
    (pool.dir / "show.py").write_text(
        "import sys; print(__name__, *sys.argv, 'decimal' in sys.modules)"
    )
    words = [*flags.split(), "--nproc-per-node", 2, "show.py", "r${local_rank}", "z"]

    lines = pool.do("torchrun", *words, env={"PYTHON_EXEC": sys.executable}).splitlines()

    assert sorted(lines) == [f"__main__ show.py r{i} z {'preload' in flags}" for i in (0, 1)]


def test_ranks_are_counted_by_gpus_or_else_by_cpus(pool):
    def places(visible):
        words = ["--nproc-per-node=auto", "--no-python", "printenv", "CUDA_VISIBLE_DEVICES"]
        return pool.do("torchrun", *words, env={"CUDA_VISIBLE_DEVICES": visible}).splitlines()

    assert places("4,2,9") == ["4,2,9"] * 3
    assert places("") == [""] * len(os.sched_getaffinity(0))


def test_twenty_jobs_at_once_need_no_port(pool):
    script = f'echo "store $MASTER_PORT $TORCHELASTIC_RUN_ID"; {UNTIL_STOPPED}'
    jobs = [node(pool, "", script) for _ in range(19)]
    stores = [job.says(r"^store (\d+) (\S+)$").groups() for job in jobs]
    assert node(pool, "", "true").wait() == 0

    stop_ranks(pool)

    assert [job.wait() for job in jobs] == [0] * 19
    assert [len(set(column)) for column in zip(*stores, strict=True)] == [19, 19]
    assert not any("warning" in job.output() or "reset" in job.output() for job in jobs)


@pytest.mark.parametrize("second", ["none", "another"])
def test_lone_nodes_with_one_endpoint_do_not_collide(pool, second):
    endpoint = local_endpoint()
    first = node(pool, c10d(endpoint, 1, "none"))
    rank_pid(first, "0/1")

    assert node(pool, c10d(endpoint, 1, second), "exit 9").wait() == 9
    stop_ranks(pool)
    assert first.wait() == 0


def test_a_master_port_in_use_is_named(pool):
    with socket.create_server(("127.0.0.1", port := free_port())):
        launcher = node(pool, f"--master-port {port}")
        assert launcher.wait() == 1
    assert f"--master-port: cannot listen on 127.0.0.1:{port}" in launcher.output()


def test_a_failure_past_the_limit_gives_its_code_and_an_error_file(pool):
    env = {"TORCHELASTIC_ERROR_FILE": str(pool.dir / "own/error.json")}
    launcher = node(
        pool,
        "--max-restarts 2 --backoff 0",
        "echo try $TORCHELASTIC_RESTART_COUNT; exit 7",
        env=env,
    )

    assert launcher.wait() == 7
    assert [f"try {i}\n" in launcher.output() for i in range(4)] == [True, True, True, False]
    error = json.loads((pool.dir / "own/error.json").read_text())["message"]
    assert error["errorCode"] == 7
    assert "--max-restarts is 2" in error["message"]


@pytest.mark.parametrize("limit", [999999999, sys.maxsize])
def test_a_huge_number_of_restarts_is_taken(pool, limit):
    script = 'echo "of $TORCHELASTIC_MAX_RESTARTS"; [ "$TORCHELASTIC_RESTART_COUNT" = 1 ]'
    launcher = node(pool, f"--max-restarts {limit}", script)
    assert launcher.wait() == 0
    assert launcher.output().count(f"of {min(limit, 2**31 - 1)}\n") == 2


def test_static_flags_beside_c10d_get_a_warning(pool):
    def warnings(flags):
        words = f"torchrun --rdzv-backend c10d --master-addr 127.0.0.1 {flags} --no-python true"
        return re.findall(r"(\S+) has no effect", pool.muster(*words.split()).stderr)

    assert warnings("--rdzv-endpoint localhost:0") == []
    # The bad --tee ends it before it would take the usual port.
    assert warnings("--node-rank 1 --tee 4") == ["--master-addr", "--node-rank"]


def test_a_ranks_own_words_are_quoted_as_they_are(pool):
    launcher = node(pool, "", "echo no flag --max-failures >&2; exit 2")
    assert launcher.wait() == 2
    assert "(no flag --max-failures); that is failure 1, and --max-restarts" in launcher.output()


def test_a_hung_rank_is_restarted_and_a_fatal_code_is_not(pool):
    (pool.dir / "hang.py").write_text(
        "import muster, os, sys, time\n"
        "if os.environ['MUSTER_GENERATION'] != '0': sys.exit(42)\n"
        "muster.heartbeat(1); time.sleep(600)"
    )
    env = {"PYTHON_EXEC": sys.executable, "MUSTER_HANG_TIMEOUT": "300ms"}

    result = pool.muster("torchrun", "--max-restarts=9", "--fatal-exit-code=42", "hang.py", env=env)

    assert (result.returncode, result.stderr.count(": starting 1 rank")) == (42, 2), result.stderr


@pytest.mark.parametrize("name", ["INT", "QUIT", "USR2"])
def test_a_handled_signal_is_passed_on_and_ends_the_node(pool, name):
    script = f"trap 'echo saved; exit 0' {name}; {PLACE}; {UNTIL_STOPPED}"
    launcher = node(pool, "--max-restarts 3 --signals-to-handle SIGINT,SIGQUIT,SIGUSR2", script)
    rank_pid(launcher, "0/1")

    launcher.signal(signal.Signals[f"SIG{name}"])

    assert launcher.wait() == 1
    assert launcher.output().count("saved\n") == launcher.output().count("place ") == 1


def test_usr1_only_reaches_the_ranks_and_a_stubborn_rank_is_killed(pool):
    script = f"trap 'echo heard' USR1; trap '' TERM; {PLACE}; {UNTIL_STOPPED}"
    launcher = node(pool, "--shutdown-timeout 1", script)
    pid = rank_pid(launcher, "0/1")

    launcher.signal(signal.SIGUSR1)
    launcher.says("^heard$")
    assert is_alive(pid)
    launcher.signal(signal.SIGTERM)

    assert launcher.wait() == 1
    assert not is_alive(pid)


SAVES_ON_REQUEST = (
    f"trap 'echo saving; {UNTIL_STOPPED}; touch saved; exit' INT TERM; {PLACE}; {NAP}"
)


def test_signals_that_come_together_count_as_one(pool):
    """timeout(1) signals its child, and then its whole group."""
    launcher = node(pool, "--shutdown-timeout 600", SAVES_ON_REQUEST)
    rank_pid(launcher, "0/1")

    launcher.signal(signal.SIGSTOP)
    until(lambda: psutil.Process(launcher.pid).status() == psutil.STATUS_STOPPED)
    for signo in signal.SIGINT, signal.SIGTERM, signal.SIGCONT:
        launcher.signal(signo)
    launcher.says("^saving$|killing the ranks")
    stop_ranks(pool)

    assert launcher.wait() == 1
    assert (pool.dir / "saved").exists()


def test_a_later_signal_ends_the_time_to_save(pool):
    launcher = node(pool, "--shutdown-timeout 600", SAVES_ON_REQUEST)
    pid = rank_pid(launcher, "0/1")

    until(lambda: launcher.signal(signal.SIGTERM) or not is_alive(pid))

    assert launcher.wait() == 1
    assert "a second signal: killing the ranks" in launcher.output()


def test_a_killed_keeper_takes_along_no_child_that_the_launcher_was_born_with(pool):
    """Such as a `tee`, or its own coordinator when it is a container's first process."""
    wrapper = ["sh", "-c", f'{{ {UNTIL_STOPPED}; touch spared; }} & exec "$@"', "sh"]
    script = '[ "$TORCHELASTIC_RESTART_COUNT" = 1 ] || { kill -9 $PPID; exec sleep 600; }'

    assert node(pool, "--max-restarts 1", script, prefix=wrapper).wait() == 0

    stop_ranks(pool)
    until((pool.dir / "spared").exists)


def test_a_launcher_leaves_no_file_and_a_killed_one_no_rank(pool):
    (scratch := pool.dir / "tmp").mkdir()
    assert node(pool, "", "true", env={"TMPDIR": str(scratch)}).wait() == 0
    until(lambda: not list(scratch.iterdir()))

    launcher = node(pool, "", env={"TMPDIR": str(scratch)})
    pid = rank_pid(launcher, "0/1")
    launcher.kill()
    until(lambda: not is_alive(pid))


def open_node(pool, flags, script, **streams):
    command = [MUSTER, "torchrun", *flags.split(), "--no-python", "sh", "-c", script]
    return subprocess.Popen(command, env=pool.env, cwd=pool.dir, stdout=subprocess.PIPE, **streams)


def test_a_rank_can_prompt_and_read_the_answer(pool):
    script = 'printf "name? "; read name; echo "hello $name"'
    with open_node(pool, "", script, stdin=subprocess.PIPE) as launcher:
        assert launcher.stdout.read(6) == b"name? "
        assert launcher.communicate(b"you\n", PATIENCE)[0] == b"hello you\n"


def test_a_teed_prompt_or_progress_bar_is_shown_before_its_line_ends(pool):
    script = r'printf "name? "; read name; printf "\r\n1%%"; read more; printf "\r2%%"'
    with open_node(pool, "--tee 1 --log-dir logs", script, stdin=subprocess.PIPE) as launcher:
        for shown in b"[default0]:name? \n", b"[default0]:1%\n":
            assert select.select([launcher.stdout], [], [], PATIENCE)[0]
            assert launcher.stdout.readline() == shown
            os.write(launcher.stdin.fileno(), b"\n")
        assert launcher.stdout.read() == b"[default0]:2%\n"
    (kept,) = pool.dir.glob("logs/*/attempt_0/0/stdout.log")
    assert kept.read_bytes() == b"name? \r\n1%\r2%"


def test_a_console_that_is_not_read_holds_up_ranks_but_not_the_node(pool):
    pool.start("--host-timeout", "1s")
    flags = f"{c10d(pool.address, 1)} --token-file {pool.token_file}"
    script = "touch began; head -c 6000000 /dev/zero | fold -b; touch wrote"
    with open_node(pool, flags, script, stderr=subprocess.STDOUT) as launcher:
        until((pool.dir / "began").exists)
        # It takes the coordinator a time-out to give up on this one.
        pool.agent("clock").signal(signal.SIGSTOP)
        pool.host_becomes("clock", "lost")
        assert not (pool.dir / "wrote").exists()
        until(lambda: "ready" in [host["state"] for host in pool.status()["hosts"]])

        assert launcher.communicate(timeout=PATIENCE)[0].count(b"\0") == 6000000
    assert launcher.returncode == 0


def test_a_closed_stdout_ends_the_node(pool):
    with open_node(pool, "", "yes") as launcher:
        launcher.stdout.readline()
        launcher.stdout.close()
        assert launcher.wait(PATIENCE) == 1


def test_ctrl_c_that_also_ends_the_reader_of_stdout_leaves_time_to_save(pool):
    flags = "--shutdown-timeout 600"
    with open_node(pool, flags, SAVES_ON_REQUEST, stderr=subprocess.PIPE) as launcher:
        launcher.stdout.readline()
        launcher.stdout.close()
        launcher.send_signal(signal.SIGINT)
        assert any(b"cannot write to stdout" in line for line in launcher.stderr)
        stop_ranks(pool)
        assert b"killing" not in launcher.stderr.read()
    assert (pool.dir / "saved").exists()
