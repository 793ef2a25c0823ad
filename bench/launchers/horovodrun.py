"""Horovod's launcher or muster's, with the same flags. Each host is an address of loopback's."""

import subprocess
import sys
from collections.abc import Sequence

from cluster import Cluster, Word
from isolation import is_isolated
from programs import Program

from launchers.base import Launcher, Size

ADDRESSES = "127.0.0.1", "127.0.0.2", "127.0.0.3", "127.0.0.4"


class Horovodrun(Launcher):
    def __init__(self, cluster: Cluster, program: Program, command: Sequence[Word]) -> None:
        super().__init__(cluster, program)
        self.command, self.hosts = command, 0
        if not is_isolated():
            sys.exit("the hvd rows add addresses to loopback, so they need a network namespace")
        # horovodrun goes by ssh to an address that no interface had at its start.
        for address in ADDRESSES[1:]:
            subprocess.run(["ip", "address", "replace", f"{address}/8", "dev", "lo"], check=True)

    def list_hosts(self, count: int) -> None:
        self.hosts = count
        draft = self.cluster.dir / "hosts.new"
        draft.write_text("".join(f"{address}:1\n" for address in ADDRESSES[:count]))
        draft.replace(self.cluster.dir / "hosts")

    def start(self, size: Size) -> None:
        self.list_hosts(size.hosts)
        flags: tuple[Word, ...] = "-np", size.hosts, "--min-np", 1, "--network-interface", "lo"
        discovery = "--host-discovery-script", "cat hosts"
        self.cluster.spawn("horovodrun", *self.command, *flags, *discovery, *self.program.argv)

    def add_host(self) -> None:
        self.list_hosts(self.hosts + 1)

    def remove_host(self) -> None:
        self.list_hosts(self.hosts - 1)
