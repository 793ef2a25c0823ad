"""Slurm and munge on loopback, with their configuration, keys and sockets in one folder."""

import getpass
import os
import secrets
import socket
import subprocess
from pathlib import Path

from hosts_support import free_port, publish
from pool import MUSTER, PATIENCE, Process, until

UNPACKED = Path(os.environ["MUSTER_TEST_SLURM"])
NODES = ["n1", "n2", "n3"]

CONFIGURATION = """
ClusterName=test
SlurmctldHost={machine}(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={dir}/munge.socket
PluginDir={plugins}
PlugStackConfig={dir}/plugstack.conf
MailProg=/bin/true
StateSaveLocation={dir}/state
SlurmdSpoolDir={dir}/spool-%n
SlurmctldPidFile={dir}/slurmctld.pid
SlurmdPidFile={dir}/%n.pid
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
MessageTimeout=60
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
KillWait=120
{nodes}
PartitionName=spot Nodes=ALL PriorityTier=1 GraceTime=300 Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def program(name):
    """Debian gives some of them a suffix."""
    return next(path for suffix in ("", "-wlm") for path in UNPACKED.glob(f"usr/*/{name}{suffix}"))


class Slurm:
    def __init__(self, folder, env):
        self.dir = folder
        self.daemons = []
        self.plugins = next(UNPACKED.glob("usr/lib/*/slurm-wlm"))
        libraries = [self.plugins, self.plugins.parent, *UNPACKED.glob("lib/*-linux-gnu")]
        self.reach = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": f"{UNPACKED}/usr/bin:{Path(MUSTER).parent}:{env['PATH']}",
            "LD_LIBRARY_PATH": ":".join([*map(str, libraries), env.get("LD_LIBRARY_PATH", "")]),
        }
        # Without what would tie its commands to a Slurm that the tests themselves run in.
        theirs = ("SLURM", "SBATCH", "SRUN", "SQUEUE", "SCANCEL")
        self.env = {k: v for k, v in env.items() if not k.startswith(theirs)} | self.reach

    def spawn(self, name, *flags):
        log = self.dir / f"{len(self.daemons)}-{name}.log"
        self.daemons.append(Process([program(name), *flags], self.env, log, self.dir))

    def start_munge(self):
        key = self.dir / "munge.key"
        key.touch(mode=0o600)
        key.write_bytes(secrets.token_bytes(64))
        files = [f"--{kind}-file={self.dir}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.spawn("munged", "--foreground", "--force", f"--socket={self.dir}/munge.socket", *files)
        until((self.dir / "munge.socket").exists, "munged did not start")

    def start(self):
        self.start_munge()
        machine = socket.gethostname().partition(".")[0]
        node = f"NodeHostname={machine} NodeAddr=127.0.0.1 CPUs=2"
        text = CONFIGURATION.format(
            dir=self.dir,
            machine=machine,
            port=free_port(),
            user=getpass.getuser(),
            plugins=self.plugins,
            nodes="\n".join(f"NodeName={name} {node} Port={free_port()}" for name in NODES),
        )
        self.configuration = text
        (self.dir / "slurm.conf").write_text(text)
        self.spawn("slurmctld", "-D")
        for name in NODES:
            self.spawn("slurmd", "-D", "-N", name, "-d", program("slurmstepd"))
        self.wait_until_idle()

    def reconfigure(self, extra):
        publish(self.dir / "slurm.conf", f"{self.configuration}{extra}\n")
        self.do("scontrol", "reconfigure")

    def do(self, *words, env=None, cwd=None):
        return subprocess.check_output(
            words, env=self.env | (env or {}), cwd=cwd or self.dir, text=True, timeout=PATIENCE
        ).strip()

    def wait_until_idle(self):
        until(lambda: self.do("sinfo", "--noheader", "--format=%t") == "idle", self.logs)

    def state(self, job):
        return self.do("squeue", "--noheader", "--states=all", "--format=%T", "--job", job)

    def clear(self):
        for job in self.do("squeue", "--noheader", "--format=%i").split():
            # It fails for a job that is already on its way out.
            subprocess.run(["scancel", "--quiet", job], env=self.env, timeout=PATIENCE)
        self.wait_until_idle()

    def logs(self):
        return "".join(f"--- {d.log.name}\n{d.output()[-3000:]}" for d in self.daemons)

    def stop(self):
        for daemon in reversed(self.daemons):
            daemon.stop()
