"""--launch-agent, through a real sshd on loopback."""

import contextlib

import psutil
import pytest
from hosts_support import free_port, publish
from pool import MUSTER, until
from ssh_support import remote_agents


def start_launching(pool, ssh, hosts):
    publish(pool.dir / "hosts", hosts)
    address = f"127.0.0.1:{free_port()}"
    template = (
        f"{ssh} {{host}} exec {MUSTER} agent --coordinator {address} --name {{host}} --slots 1 "
        f"--state-dir {pool.dir}/agent-{{host}} --token-file -"
    )
    flags = "--discovery", "file:hosts", "--discovery-interval", "50ms"
    pool.start(*flags, "--launch-agent", template, listen=address)


def test_agents_are_started_on_listed_hosts_and_again_when_they_die(pool, ssh):
    start_launching(pool, ssh, "a\n")
    job = pool.submit("--min 1 --max 2 --settle 0", "echo via $SSH_CONNECTION; exec sleep 600")
    job.says("via 127.0.0.1")
    publish(pool.dir / "hosts", "a\nb\n")
    job.running(world=2)

    (agent,) = (agent for agent in remote_agents(pool) if "b" in agent.cmdline())
    agent.kill()
    job.until(lambda status: status["last_failure"])
    job.running(world=2)


def test_the_token_is_on_no_command_line_and_in_no_environment(pool, ssh):
    start_launching(pool, ssh, "a\n")
    job = pool.submit("--min 1")
    job.running()
    token = pool.token_file.read_text().strip()

    (agent,) = remote_agents(pool)
    launchers = psutil.Process(pool.coordinator.pid).children(recursive=True)
    processes = [agent, *agent.children(recursive=True), *launchers]
    assert {"ssh", "sleep"} <= {process.name() for process in processes}
    for process in processes:
        assert token not in " ".join(process.cmdline())
        # ssh keeps its environment from other processes of its user.
        with contextlib.suppress(psutil.AccessDenied):
            assert token not in str(process.environ())


def test_a_refused_login_shows_in_the_status_and_is_tried_again(pool, ssh):
    allowed = pool.dir / "user_key.pub"
    key = allowed.read_text()
    allowed.write_text("")
    start_launching(pool, ssh, "a\n")

    until(lambda: "Permission denied" in (pool.host("a") or {}).get("reason", ""))
    assert pool.host("a")["state"] == "absent"
    allowed.write_text(key)
    pool.host_becomes("a", "ready")


@pytest.mark.parametrize("name", ["-v", "a;b", "$(a)", "a'b"])
def test_a_name_that_could_be_read_as_an_option_or_as_shell_is_refused(pool, name):
    publish(pool.dir / "hosts", name + "\n")
    flags = "--discovery", "file:hosts", "--launch-agent", "touch launched-{host}"
    result = pool.muster("coordinator", "--listen", "127.0.0.1:0", *flags)

    assert result.returncode == 1
    assert f"line 1: '{name}'" in result.stderr
    assert not list(pool.dir.glob("launched*"))
