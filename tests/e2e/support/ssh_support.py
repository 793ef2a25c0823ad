"""A real sshd on loopback."""

import contextlib
import getpass
import os
import shlex
import subprocess

import psutil
from hosts_support import free_port
from pool import MUSTER, Process, until

SSHD = os.environ.get("MUSTER_TEST_SSHD", "/usr/sbin/sshd")


def remote_agents(pool):
    """Whatever sshd started for this pool, which is known by its folder."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if (words := process.info["cmdline"] or [])[:2] == [MUSTER, "agent"]
        and any(word.startswith(f"{pool.dir}/") for word in words)
    ]


@contextlib.contextmanager
def own_sshd(pool):
    """Yields the command that logs in to the test's own sshd, whatever host it is given."""
    for name in "host_key", "user_key":
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", pool.dir / name], check=True
        )
    port = free_port()
    (pool.dir / "sshd_config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {pool.dir}/host_key
        AuthorizedKeysFile {pool.dir}/user_key.pub
        AuthenticationMethods publickey
        StrictModes no
        PidFile none
        SetEnv CUDA_VISIBLE_DEVICES=
    """)
    (pool.dir / "known_hosts").write_text("sshd " + (pool.dir / "host_key.pub").read_text())
    (pool.dir / "ssh_config").write_text(f"""
        HostName 127.0.0.1
        Port {port}
        User {getpass.getuser()}
        HostKeyAlias sshd
        UserKnownHostsFile {pool.dir}/known_hosts
        IdentityFile {pool.dir}/user_key
        IdentitiesOnly yes
        IdentityAgent none
        BatchMode yes
    """)
    argv = [SSHD, "-D", "-e", "-f", pool.dir / "sshd_config"]
    sshd = Process(argv, pool.env, pool.dir / "sshd.log", pool.dir)
    try:
        sshd.says("Server listening")
        yield f"ssh -F {shlex.quote(str(pool.dir))}/ssh_config"
        pool.coordinator.stop()
    finally:
        sshd.stop()
        for agent in remote_agents(pool):
            with contextlib.suppress(psutil.NoSuchProcess):
                agent.terminate()
        until(lambda: not remote_agents(pool))
